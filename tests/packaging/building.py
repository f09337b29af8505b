import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, *options, project=ROOT):
    """With no options, it builds the sdist, and then the wheel from that."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, *options, project)
    return next(folder.glob("*.whl"))


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)) for path in paths}


def new_environment(folder):
    """Returns its Python, and the command that runs pip on it."""
    venv.create(folder, symlinks=True)
    return folder / "bin/python", (sys.executable, "-m", "pip", "--python", folder / "bin/python")
