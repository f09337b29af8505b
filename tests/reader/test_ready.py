"""A real worker keeps a real Django site's pages ready, with no line in the map for that but `origin`."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import HOST, patient
from tests.reader.rig import BROWSER, fetch
from tests.waiting import eventually
from unstale.demo.servers import free_port
from unstale.store import pages

SCHEMA = """
create table posts (slug text primary key, title text);
create table views (id serial);
insert into posts values ('a', 'First'), ('b', 'Second'), ('counted', 'Counted')
"""
MAP = """
origin = "http://127.0.0.1:{port}"
{settings}
routes."/{{rest:path}}".record = true
record.ignore = ["views"]
"""


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def make_site(deploy, redis_url, port):
    def make_site(settings="", origin=port):
        return deploy(SCHEMA, MAP.format(port=origin, settings=settings), redis_url=patient(redis_url))

    return make_site


@contextmanager
def serving(site, port, **env):
    def answers():
        try:
            return fetch(port, "/", "POST", b"").status == 404
        except OSError:
            return False

    options = ["--threads=4", "--no-control-socket", f"--bind=127.0.0.1:{port}"]
    command = [sys.executable, "-m", "gunicorn", *options, "translated_site:application"]
    environment = site.environment(**{"UNSTALE_RELEASE": "first"} | env)
    with subprocess.Popen(command, cwd=Path(__file__).with_name("python_sites"), env=environment) as process:
        try:
            eventually(answers, 60)
            yield
        finally:
            process.terminate()


def browse(port, target, language="en-US,en;q=0.9"):
    response = fetch(port, target, **BROWSER | {"accept_language": language})
    return response.cache, response.text


def read_often(port, target, language="en-US,en;q=0.9"):
    """Each hit pays for a refresh."""
    eventually(lambda: [browse(port, target, language)[0] for _ in range(10)] == ["hit"] * 10)


def refreshed(site, cause, outcome="stored"):
    return site.metric("refreshes_total", route="/{rest:path}", cause=cause, outcome=outcome)


def test_no_visitor_waits_for_an_edit_or_a_deploy(make_site, port):
    site = make_site('max_staleness = "10m"')
    with serving(site, port):
        read_often(port, "/posts/a")
        read_often(port, "/posts/a", "fr-CH")
        site.write("update posts set title = 'New' where slug = 'a'")
        eventually(lambda: refreshed(site, "drop") == 2)
        assert [browse(port, "/posts/a"), browse(port, "/posts/a", "fr")] == [
            ("hit", "en: New"),
            ("hit", "fr: New"),
        ]
    with serving(site, port, UNSTALE_RELEASE="second"):
        browse(port, "/posts/b")
        eventually(lambda: refreshed(site, "release") == 2)
        assert [browse(port, "/posts/a", language)[0] for language in ("en", "fr")] == ["hit", "hit"]


def test_a_page_whose_render_writes_is_never_rendered_in_the_background(make_site, port):
    site = make_site('max_staleness = "10m"')
    with serving(site, port):
        read_often(port, "/posts/counted")
        read_often(port, "/posts/a")
        views = site.execute("select count(*) from views")
        site.write("update posts set title = 'New' where slug = 'counted'")
        site.write("update posts set title = 'New' where slug = 'a'")
        eventually(lambda: refreshed(site, "drop") and not site.metric("refresh_queue_pages"))
        assert (site.cached("/posts/counted"), site.execute("select count(*) from views")) == ([], views)


def test_a_restart_keeps_the_pages_and_one_with_a_setting_that_closes_the_site_closes_them(make_site, port):
    def lives():
        copies = [site.link.run(pages.get(copy)) for target in targets for copy in site.copies(target)]
        return [copy.life for copy in copies if copy]

    site, targets = make_site('max_staleness = "5s"\naudit_every = "1s"'), ["/posts/a", "/posts/b"]
    with serving(site, port):
        for target in targets * 5:
            read_often(port, target)
        eventually(lambda: min(lives()) >= 320, 60)
    with serving(site, port):
        eventually(lambda: [browse(port, target)[0] for target in targets] == ["hit", "hit"])
        assert min(lives()) >= 320
    with serving(site, port, CLOSED="1"):
        eventually(lambda: [browse(port, target)[1] for target in targets] == ["closed", "closed"], 60)
    assert refreshed(site, "audit", "refused") + refreshed(site, "sample", "refused") >= 1


def test_status_says_what_to_write_when_origin_is_wrong(make_site, port):
    wrong = free_port()
    site = make_site(origin=wrong)
    with serving(site, port):
        read_often(port, "/posts/a")
        site.write("update posts set title = 'New'")
        eventually(lambda: refreshed(site, "drop", "failed") >= 2)
        assert browse(port, "/posts/a") == ("miss", "en: New")
        done = site.command("status")
    said = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert f"cannot refresh pages at http://127.0.0.1:{wrong}" in said
    assert 'origin = "http://web:8000"' in said


def test_warm_fills_the_copies_that_browsers_get(make_site, port):
    site = make_site('max_staleness = "10m"')
    via = "--via", f"http://127.0.0.1:{port}"
    with serving(site, port):
        assert site.command("warm", f"http://{HOST}/posts/a", *via).stdout.startswith("1 rendered")
        assert site.command("warm", f"http://{HOST}/posts/b", *via, "--language", "fr").returncode == 0
        assert [browse(port, "/posts/a", language) for language in ("en-GB,en;q=0.9", "de-AT", "ja")] == [
            ("hit", "en: First"),
            ("hit", "de: First"),
            ("hit", "de: First"),
        ]
        assert browse(port, "/posts/b", "fr-FR,fr;q=0.9") == ("hit", "fr: Second")
