"""A front end that runs no SQL, over an API that does."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
import redis
from click.testing import CliRunner

from tests.agent.running import NEXT, RECORDED, ROWS, build, node, recorded
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.cli import main
from unstale.demo.servers import free_port

HEADLESS = ("headless.js",)
TOKEN = "a-token-of-the-front-end"
SCHEMA = f"{ROWS} create table tokens (token text primary key); insert into tokens values ('{TOKEN}');"
CHECKED = RECORDED.replace(', accept = ["unseen"]', "")


class Api:
    """It follows itself, which stands for an API that calls another, and for a circle of them."""

    def __init__(self, database_url):
        self._port, self._database_url, self._running = free_port(), database_url, ExitStack()
        self.origin = f"http://127.0.0.1:{self._port}"
        self.env = {"API": self.origin, "UNSTALE_FOLLOW": self.origin}

    def start(self, **env):
        self.stop()
        env = {"DATABASE_URL": self._database_url, "UNSTALE_RELEASE": "one"} | self.env | env
        self._running.enter_context(node(HEADLESS, self._port, **env))

    def stop(self):
        self._running.close()


@pytest.fixture
def api(database_url):
    yield (api := Api(database_url))
    api.stop()


def explained(site, target, words):
    """What `explain` says, once that has these words. The proxy reports to it only once a second."""

    def told():
        site.get(target)
        result = CliRunner().invoke(
            main, ["explain", f"http://site.test{target}"], env=site.site.environment()
        )
        text = " ".join(result.stdout.split())
        return words in text and text

    return eventually(told, 60)


def test_a_page_depends_on_what_its_api_read_and_on_its_release(behind_proxy, api, redis_url):
    site = behind_proxy(SCHEMA, "background_renders = 0" + RECORDED)
    api.start()
    site.start(HEADLESS, **api.env)
    changing = [f"/page/{call}/1" for call in ("fetch", "http", "post", "moved", "onward")]
    others = ["/page/fetch/2", "/page/onward/2"]
    site.warm(*changing, *others)
    assert {site.get(page, cookie="a=1").text for page in changing} == {"head1"}
    assert site.get(others[0], cookie="a=1").cache == "hit"

    site.write("update heads set text = 'new' where id = 1")
    assert site.cached(*changing, *others) == others
    assert {site.warm(page).text for page in changing} == {"new"}

    with redis.Redis.from_url(redis_url) as client:
        client.config_set("rdbcompression", "no")
        assert not any(TOKEN.encode() in key + (client.dump(key) or b"") for key in client.scan_iter())
    assert TOKEN not in explained(site, changing[0], "from tokens")

    api.stop()
    site.until("/page/fetch/3", "error")
    time.sleep(2.1)  # so that the next request waits for a greeting, which finds the API down
    assert site.get(others[0]).cache == "hit"

    # Nothing but the release can drop a page for this.
    site.site.execute(
        "set session_replication_role = replica; update heads set text = 'deployed' where id = 2"
    )
    api.start(UNSTALE_RELEASE="two")
    eventually(lambda: site.get(others[0]).text == "deployed")

    site.warm(*others)
    site.write("delete from tokens")
    assert {site.get(page).text for page in others} == {"refused"}


def test_next_js_hides_no_call_in_its_caches_or_among_requests_at_once(behind_proxy, api):
    build()
    site = behind_proxy(SCHEMA, "background_renders = 0" + RECORDED)
    api.start()
    site.start(NEXT, **api.env)
    # With a query, these are six pages to us, and two to Next.js.
    changing = [f"/fetched/{kind}/1?copy={number}" for kind in ("dynamic", "static") for number in range(3)]
    others = ["/fetched/dynamic/2", "/fetched/static/2"]
    for page in changing:
        assert "<h1>" in fetch(site.origin, page).text  # which fills Next.js's caches
    with ThreadPoolExecutor(8) as visitors:
        list(visitors.map(site.warm, changing + others))

    site.write("update heads set text = 'edited' where id = 1")
    assert site.cached(*changing, *others) == others
    assert all("<h1>edited</h1>" in site.warm(page).text for page in changing)


def test_a_call_that_shows_too_little_is_named(behind_proxy, api, postgres, db):
    site = behind_proxy(SCHEMA, CHECKED)
    api.start()
    site.start(HEADLESS, **api.env)

    assert site.until("/page/down/1", "error").status == 200
    site.until("/page/elsewhere/1", "unfollowed")
    assert "reads = []" not in explained(site, "/page/elsewhere/1", "UNSTALE_FOLLOW")
    crawled = site.site.command("doctor", f"http://127.0.0.1:{site.port}/page/elsewhere/1").stdout
    assert "UNSTALE_FOLLOW" in crawled and "reads = []" not in crawled
    site.warm("/page/remembered/1")
    assert explained(site, "/page/remembered/1", "answered with no SQL")

    assert "from a cache" in recorded(site.origin, "/page/aged/1")[1]["doubts"]["framework-cache"]

    api.start(agent=None)
    site.warm("/page/fetch/1")
    assert explained(site, "/page/fetch/1", "sent no log). Run an agent in the API")

    other = f"{db.info.dbname}_other"
    db.execute(f"create database {other}")
    try:
        with psycopg.connect(postgres.url(other)) as connection:
            connection.execute(SCHEMA)
        api.start(DATABASE_URL=postgres.url(other))
        site.until("/page/fetch/2", "other-database")
        assert explained(site, "/page/fetch/2", f"it read {other}, in the API at {api.origin}")
    finally:
        api.stop()
        db.execute(f"drop database {other} with (force)")
