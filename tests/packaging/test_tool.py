"""What a user installs is whole, and runs far from the checkout with only its declared dependencies."""

import tarfile
import zipfile

import pytest

from tests.demo.running import ANY_PORT, launch
from tests.packaging.building import ROOT, build, files, new_environment, run
from unstale.cli import COMMANDS


def test_both_ways_to_build_the_wheel_give_every_source_file(tmp_path):
    expected = files(ROOT / "worker") | {f"unstale/sql/{name}" for name in files(ROOT / "sql")}
    for wheel in (build(tmp_path / "direct", "--wheel"), build(tmp_path / "through-sdist")):
        names = zipfile.ZipFile(wheel).namelist()
        assert {name for name in names if ".dist-info/" not in name} == expected
        assert any(name.endswith("/licenses/LICENSE") for name in names)
    with tarfile.open(next(tmp_path.glob("through-sdist/*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if "/.venv/" in name or "/.tools/" in name]


@pytest.mark.timeout(900)
def test_the_installed_wheel_refreshes_a_page_after_a_commit(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python, pip = new_environment(tmp_path / "venv")
    unstale = python.with_name("unstale")
    run(*pip, "install", "--constraint", ROOT / "requirements.lock", build(tmp_path / "dist"))
    assert str(tmp_path) in run(python, "-c", "import unstale; print(unstale.__file__)", cwd=tmp_path)

    usage = run(unstale, "--help", cwd=tmp_path)  # it imports every command
    assert all(f"\n  {name} " in usage for name in COMMANDS)
    with launch(*ANY_PORT, unstale=[unstale]) as demo:
        demo.wait_until_ready().warm("/posts/stale-bread", "/posts/rye")
        demo.paste(demo.psql_line)
        assert "Fresh at " in demo.get("/posts/stale-bread").text
        assert demo.hit("/posts/rye")
