"""A page that no commit drops heals when its life ends, and the operator is told what it missed."""

import re
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.blog import SCHEMA, A
from tests.harness import patient, unstale_with
from tests.reader.rig import AsgiServer
from tests.waiting import eventually

POSTS = "/posts/{slug}"
MAP = f'max_staleness = "1s"\nroutes."{POSTS}".reads = ["select title from posts where slug = :slug"]\n'
# A reader reports a missed input only if the worker catches up in time, and a loaded machine may be slow.
SYNC_SECONDS = "reader.life.SYNC_SECONDS"


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def end_pages_with(site, footer):
    render = site._render
    site._render = lambda path, query: (200, f"<h1>{render(path, query)[1]}</h1><p>{footer()}</p>")


def assert_heals(site, get, change, caplog):
    def served(text):
        response = get(A)
        return text in response.text and "; hit" in response.headers["cache-status"]

    eventually(lambda: served("old motto"))
    change()
    eventually(lambda: served("new motto"))
    eventually(lambda: site.metric("notices_total", route=POSTS, reason="missed-input") == 1)
    site.settle()
    status = site.command("status").stdout
    for told in (status, caplog.text):
        assert re.search(rf"{POSTS}. missed-input.*{A}\s+- old motto\s+\+ new motto", told, re.DOTALL), told


def test_under_a_middleware_a_page_that_reads_a_global_heals(deploy, caplog, monkeypatch):
    monkeypatch.setattr(f"unstale.{SYNC_SECONDS}", 20)
    site, remembered = deploy(SCHEMA, MAP), {"motto": "old motto"}
    end_pages_with(site, lambda: remembered["motto"])
    assert_heals(site, site.get, lambda: remembered.update(motto="new motto"), caplog)


def test_under_the_proxy_a_page_whose_map_forgets_a_table_heals(deploy, cleanup, caplog):
    origin = cleanup.enter_context(AsgiServer())
    site = deploy(SCHEMA, f'origin = "http://127.0.0.1:{origin.port}"\naudit_every = "off"\n{MAP}')
    origin.app = site._app
    end_pages_with(site, lambda: site.execute("select motto from settings")[0][0])

    log = site.path.with_name("proxy.log")
    command = [*unstale_with({SYNC_SECONDS: 20}), "proxy", "--listen", "127.0.0.1:0"]
    env = site.environment(REDIS_URL=patient(site.redis_url))
    with log.open("w") as output:
        cleanup.callback(cleanup.enter_context(subprocess.Popen(command, env=env, stderr=output)).kill)
    address = eventually(lambda: re.search(r" on (127.0.0.1:\d+)", log.read_text()), 60)[1]
    client = cleanup.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60))
    assert_heals(site, client.get, lambda: site.write("update settings set motto = 'new motto'"), caplog)
