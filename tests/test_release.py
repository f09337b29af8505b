"""With no UNSTALE_RELEASE, a deploy is told by the platform's commit, or else by the site's files."""

import os
import re
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from unstale import release
from unstale.release import find_release, named_release

FILES = {
    "site/shop/views.py": "code",
    "site/shop/templates/shop/feed.xml": "template",
    "site/shop/templates/media/player.html": "a template, in a folder that is named like data",
    "site/logs/__init__.py": "an app that is named like data",
    "site/themes/base.html": "template",
    "site/locale/he/LC_MESSAGES/django.mo": "words",
    "site/static/staticfiles.json": "manifest",
    "site/dist/.vite/manifest.json": "manifest",
    "site-packages/blog-1.0.dist-info/RECORD": "blog/views.py,sha256=a,1",
}
LITTER = (
    "site/site.log",
    "site/db.sqlite3",
    "site/media/page.html",
    "site/uploads/script.py",
    "site/photos/cat.jpg",
    "site/static/CACHE/page.html",
    "site/shop/__pycache__/views.cpython-311.pyc",
    "site/shop/templates/.feed.xml.swp",
    "site/.git/hooks/check.py",
    "site/node_modules/left/index.html",
    "site/env/pyvenv.cfg",
    "site/env/bin/activate.py",
)


@pytest.fixture(autouse=True)
def unnamed(monkeypatch):
    for name in ("UNSTALE_RELEASE", *release.COMMIT_VARIABLES):
        monkeypatch.delenv(name, raising=False)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Puts the site in a new place, with these files changed, and returns its release."""
    numbers = count()

    def deployed(changes=(), prepare=lambda _: None):
        host = tmp_path / str(next(numbers))
        write(host, FILES | dict(changes))
        prepare(host / "site")
        with monkeypatch.context() as patch:
            patch.chdir(host / "site")
            patch.setattr(sys, "path", [str(Path(sys.prefix, "bin")), "", str(host / "site-packages")])
            patch.delitem(sys.modules, "django.conf", raising=False)
            return find_release()

    return deployed


def test_a_change_to_code_a_template_a_manifest_or_a_package_is_a_new_release(deploy):
    releases = [deploy(), *(deploy({name: "changed"}) for name in FILES)]
    releases.append(deploy({"site-packages/new-1.0.dist-info/RECORD": ""}))
    releases.append(deploy(prepare=lambda site: (site / "themes").rename(site / "old")))
    assert len(set(releases)) == len(releases)


def test_what_differs_between_hosts_is_no_new_release(deploy):
    def age(site):
        os.utime(site / "shop/views.py", (0, 0))
        os.mkfifo(site / "pipe.py")
        (site / "loop").symlink_to(site)
        (site / "broken.py").symlink_to("nowhere")

    record = "site-packages/blog-1.0.dist-info/RECORD"
    local = (
        "../../bin/blog,sha256=b,2\nblog/__pycache__/views.pyc,,\nblog-1.0.dist-info/INSTALLER,sha256=c,3\n"
    )
    assert deploy() == deploy(dict.fromkeys(LITTER, "litter") | {record: local + FILES[record]}, age)


def test_a_site_may_lie_in_a_folder_called_templates(tmp_path, monkeypatch):
    def found(host, files):
        write(tmp_path / host, files)
        monkeypatch.chdir(tmp_path / host / "site")
        monkeypatch.setattr(sys, "path", [""])
        return find_release()

    assert found("a", FILES) == found("templates", FILES | dict.fromkeys(LITTER, "litter"))


def test_a_package_that_is_installed_editable_counts(deploy, tmp_path, monkeypatch):
    def found(code):
        write(tmp_path / code, {"views.py": code})
        finder = SimpleNamespace(MAPPING={"shop": str(tmp_path / code)})  # as setuptools writes it
        monkeypatch.setitem(sys.modules, "__editable___shop_1_0_finder", finder)
        return deploy()

    assert found("old") != found("new")


def test_the_walk_is_bounded_and_says_so(deploy, monkeypatch, caplog):
    monkeypatch.setattr(release, "MAX_FOLDER", 10)
    assert deploy() == deploy({f"site/exports/{n}.html": "" for n in range(11)})
    assert not caplog.text
    for limit in ("MAX_ENTRIES", "MAX_BYTES"):
        caplog.clear()
        with monkeypatch.context() as patch:
            patch.setattr(release, limit, 8)
            assert deploy() == deploy({"site/locale/he/LC_MESSAGES/django.mo": "too deep"})
        assert "Set UNSTALE_RELEASE" in caplog.text


def test_the_environment_wins(deploy, monkeypatch):
    monkeypatch.setenv("UNSTALE_RELEASE", "")
    monkeypatch.setenv("SOURCE_COMMIT", "HEAD")
    assert named_release() == "" != deploy()
    monkeypatch.setenv("RENDER_GIT_COMMIT", "0123456789abcdef")
    assert named_release() == deploy() == "0123456789ab"
    monkeypatch.setenv("UNSTALE_RELEASE", "v2")
    assert named_release() == deploy() == "v2"


def test_django_says_where_its_templates_and_uploads_are(tmp_path):
    code = """
from django.conf import settings
from unstale.release import find_release
settings.configure(TEMPLATES=[{"DIRS": ["../skin"]}], MEDIA_ROOT="files")
print(find_release())
"""

    def found(host):
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / host / "site")

    write(tmp_path / "a", {"site/wsgi.py": "", "skin/base.html": "old"})
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    write(tmp_path / "b", {"site/files/upload.html": ""})
    assert found("a") == found("b")
    write(tmp_path / "b", {"skin/base.html": "new"})
    assert found("a") != found("b")


def test_the_node_agent_knows_the_same_commit_variables():
    agent = (Path(__file__).parents[1] / "sdk/node/lib/release.js").read_text()
    (listed,) = re.findall(r"COMMIT_VARIABLES = \[(.*?)\]", agent, re.DOTALL)
    assert tuple(re.findall(r"\w+", listed)) == release.COMMIT_VARIABLES
