"""What a render looked for and did not find may be there later, so it is an input too."""

import gettext
import glob
import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from os import listdir
from os.path import exists
from pathlib import Path

import jinja2
import pytest

from tests.recording.reading import recorded

LOOKS = {
    "exists": lambda folder: os.path.exists(folder / "closed"),
    "exists, imported by name": lambda folder: exists(folder / "closed"),
    "lexists": lambda folder: os.path.lexists(folder / "closed"),
    "isfile": lambda folder: os.path.isfile(folder / "closed"),
    "an upload that is named like code": lambda folder: os.path.exists(folder / "media/manifest.json"),
    "isdir": lambda folder: os.path.isdir(folder / "closed"),
    "access": lambda folder: os.access(folder / "closed", os.F_OK),
    "Path.exists": lambda folder: (folder / "closed").exists(),
    "Path.is_file": lambda folder: (folder / "closed.html").is_file(),
    "stat": lambda folder: os.stat(path=folder / "closed"),
    "getmtime": os.path.getmtime,
    "open": lambda folder: (folder / "closed").read_text(),
    "os.open": lambda folder: os.open(folder / "closed", os.O_RDONLY),
    "listdir": lambda folder: os.listdir(folder),
    "listdir, imported by name": lambda folder: listdir(folder),
    "scandir": lambda folder: list(os.scandir(folder)),
    "walk": lambda folder: list(os.walk(folder)),
    "glob": lambda folder: glob.glob(f"{folder}/*.md"),
    "Path.glob": lambda folder: list(folder.glob("*.md")),
}


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
def test_a_look_for_a_file_gives_the_short_life(tmp_path, look):
    def render():
        with suppress(FileNotFoundError):
            look(tmp_path)

    log = recorded(render)[1]
    assert (list(log.doubts), log.refusals) == (["file"], {})


def test_a_look_for_code_a_template_or_a_translation_costs_nothing(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "templates").mkdir()
    (tmp_path / "page.txt").write_text("")
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(tmp_path))

    def render():
        for _ in range(2):  # the second time, it asks whether the file has changed
            templates.select_template(["missing.txt", "page.txt"])
        find_spec("no_such_module")
        gettext.find("site", tmp_path, ["fr"])
        os.listdir(tmp_path / "templates")
        os.listdir(Path(jinja2.__file__).parent)
        os.path.exists(tmp_path / "local_settings.py")
        os.path.exists(tmp_path / "staticfiles.json")
        Path(__file__).parent.resolve()

    log = recorded(render)[1]
    assert log.doubts == log.refusals == {}


def test_making_a_folder_and_writing_there_costs_nothing(tmp_path):
    def render():
        os.makedirs(tmp_path / "a" / "b", exist_ok=True)
        (tmp_path / "a").mkdir(exist_ok=True)
        (tmp_path / "a" / "note").write_text("")

    assert recorded(render)[1].doubts == {}


def test_stat_is_as_it_was(tmp_path):
    recorded(lambda: None)

    class Holder:
        stat = os.stat

    assert Holder().stat(tmp_path) == os.stat(tmp_path)
    assert pickle.loads(pickle.dumps(os.stat)) is os.stat
    assert os.stat in os.supports_fd & os.supports_dir_fd & os.supports_follow_symlinks
    (tmp_path / "link").symlink_to("nowhere")
    shutil.copy2(tmp_path / "link", tmp_path / "copy", follow_symlinks=False)


def test_a_page_that_found_no_file_is_stored_briefly_and_explain_says_why(site, tmp_path):
    site.view = lambda _: (site.execute("select title from posts"), (tmp_path / "closed").exists())
    site.warm("/page")
    assert site.seconds_left("/page") <= 30
    assert site.explain("/page")["short_lived"] == "file"


def test_a_key_that_djangos_cache_lacks_gives_the_short_life_unless_the_render_sets_it(
    redis_url, tmp_path, pytestconfig
):
    command = [sys.executable, "-m", "tests.recording.django_absences", redis_url, tmp_path]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True)
    for backend, (short, whole) in json.loads(done.stdout).items():
        assert short == {name: [] if backend == "dummy" else ["framework-cache"] for name in short}, backend
        assert whole == {name: [] for name in whole}, backend
