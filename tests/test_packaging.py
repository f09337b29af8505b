"""What a user installs is whole, and runs far from the checkout with only its declared dependencies."""

import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

from tests.demo.running import ANY_PORT, launch
from unstale.cli import COMMANDS

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, *options):
    """With no options, it builds the sdist, and then the wheel from that."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, *options, ROOT)
    return next(folder.glob("*.whl"))


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)) for path in paths}


def test_both_ways_to_build_the_wheel_give_every_source_file(tmp_path):
    expected = files(ROOT / "worker") | {f"unstale/sql/{name}" for name in files(ROOT / "sql")}
    for wheel in (build(tmp_path / "direct", "--wheel"), build(tmp_path / "through-sdist")):
        names = zipfile.ZipFile(wheel).namelist()
        assert {name for name in names if ".dist-info/" not in name} == expected
        assert any(name.endswith("/licenses/LICENSE") for name in names)
    with tarfile.open(next(tmp_path.glob("through-sdist/*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if "/.venv/" in name or "/.tools/" in name]


def test_the_installed_wheel_refreshes_a_page_after_a_commit(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python, unstale = tmp_path / "venv/bin/python", tmp_path / "venv/bin/unstale"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--constraint", ROOT / "requirements.lock", build(tmp_path / "dist"))
    assert str(tmp_path) in run(python, "-c", "import unstale; print(unstale.__file__)", cwd=tmp_path)

    usage = run(unstale, "--help", cwd=tmp_path)  # it imports every command
    assert all(f"\n  {name} " in usage for name in COMMANDS)
    with launch(*ANY_PORT, unstale=[unstale]) as demo:
        demo.wait_until_ready().warm("/posts/stale-bread", "/posts/rye")
        demo.paste(demo.psql_line)
        assert "Fresh at " in demo.get("/posts/stale-bread").text
        assert demo.hit("/posts/rye")
