"""unstale-reader is whole, installs in every usual way, and changes nothing else in a site."""

import ast
import shutil
import socket
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import resolve_name
from pathlib import Path

import httpx
import pytest

from tests.harness import HOST, patient
from tests.packaging.building import ROOT, build, files, new_environment, run
from tests.waiting import eventually

READER = ROOT / "sdk/python"
OLDER_SITE = ("django==4.2.*", "psycopg2-binary", "celery[redis]==5.4.*", "redis==5.0.0", "gunicorn")
ONLY_THE_TOOLS = {"aiohttp", "click", "rich", "sqlglot", "tenacity", "uvicorn"}


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}


def imports(name, source):
    """Those inside functions too, which importing the module would not run."""
    package = ".".join(Path(name).parent.parts)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(tmp_path_factory.mktemp("reader"), "--wheel", project=READER)


def test_the_wheel_holds_the_middlewares_with_all_that_they_import_and_nothing_else(wheel):
    shipped = contents(wheel)
    imported = {
        part: {
            tuple(module.split(".")[:2])
            for name, source in shipped.items()
            if name.endswith(".py") and Path(name).parts[1].removesuffix(".py") == part
            for module in imports(name, source)
        }
        for part in (path.stem for path in (ROOT / "worker/unstale").iterdir())
    }
    needed = ["asgi", "wsgi", "fragments", "__init__", "py"]  # the last is py.typed
    for part in needed:
        assert not {module[0] for module in imported[part]} & ONLY_THE_TOOLS, part
        needed += ({module[-1] for module in imported[part] if module[0] == "unstale"} & imported.keys()) - {
            *needed
        }
    expected = {name for name in files(ROOT / "worker") if Path(Path(name).parts[1]).stem in needed}
    assert shipped == {name: (ROOT / "worker" / name).read_bytes() for name in expected}


def test_an_sdist_gives_the_same_wheel(wheel, tmp_path):
    assert contents(build(tmp_path, project=READER)) == contents(wheel)


@pytest.mark.parametrize("address", ["{}/sdk/python", "git+file://{}#subdirectory=sdk/python"])
def test_it_installs_from_a_path_and_from_a_git_url(wheel, tmp_path, address):
    clone, target = tmp_path / "clone", tmp_path / "target"
    for folder in ("sdk/python", "worker"):
        # Files come and go in __pycache__, as other processes import.
        shutil.copytree(
            ROOT / folder, clone / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    git = ("git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
        run(*git, *step)
    options = ("--no-deps", "--no-build-isolation", "--no-compile", "--target", target)
    run(sys.executable, "-m", "pip", "install", *options, address.format(clone))
    assert {f"unstale/{name}" for name in files(target / "unstale")} == contents(wheel).keys()


def test_it_has_the_tools_version_and_the_floors_that_are_tested_for_the_tool():
    tool, reader = (tomllib.loads((top / "pyproject.toml").read_text())["project"] for top in (ROOT, READER))
    assert reader["version"] == tool["version"]
    assert set(reader["dependencies"]) <= {line.replace("[hiredis]", "") for line in tool["dependencies"]}


@pytest.mark.timeout(900)
def test_it_caches_an_older_site_and_moves_none_of_its_packages(wheel, deploy, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python, pip = new_environment(tmp_path / "venv")
    run(*pip, "install", "--no-compile", *OLDER_SITE)
    before = set(run(*pip, "list", "--format=freeze").split())
    run(*pip, "install", wheel)
    after = set(run(*pip, "list", "--format=freeze").split())
    assert before <= after
    added = {line.partition("==")[0].replace("_", "-") for line in after - before}
    assert added == {"unstale-reader", "msgspec"}
    run(python, "-c", "import unstale.asgi, unstale.fragments, unstale.wsgi", cwd=tmp_path)

    site = deploy(
        "create table posts (slug text primary key, title text);"
        "insert into posts values ('one', 'One'), ('two', 'Two')",
        'routes."/posts/{slug}".record = true',
    )
    env = site.environment(REDIS_URL=patient(site.redis_url), XDG_RUNTIME_DIR=str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [python, "-m", "gunicorn", "--bind", f"fd://{fd}", "older_site:application"]
        server = subprocess.Popen(command, env=env, cwd=Path(__file__).parent, pass_fds=[fd])
    with (
        server,
        httpx.Client(base_url=address, headers={"host": HOST}, timeout=60, trust_env=False) as client,
    ):
        try:
            site.get = client.get
            eventually(lambda: site.hit("/posts/one") and site.hit("/posts/two"), 60)
            site.write("update posts set title = 'New' where slug = 'one'")
            assert site.cached("/posts/one", "/posts/two") == ["/posts/two"]
            assert site.get("/posts/one").text == "New"
        finally:
            server.terminate()
