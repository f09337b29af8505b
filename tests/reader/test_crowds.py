"""Many visitors at once, and a Redis that fails."""

import asyncio
import signal
import subprocess
import sys
import time
from threading import Barrier

import httpx
import pytest
import redis

from tests.reader.rig import HOST, page
from tests.waiting import eventually
from unstale.asgi import CacheMiddleware
from unstale.demo.servers import Redis
from unstale.reader import leases
from unstale.store import pages
from unstale.store.keys import Address
from unstale.store.link import AsyncLink
from unstale.store.pages import LOCK_SECONDS


@pytest.fixture(autouse=True)
def no_waiter_gives_up(monkeypatch):
    monkeypatch.setattr(leases, "MAX_WAIT_SECONDS", 600)


def address(rig, target="/posts/a"):
    return Address(rig.config.match(target)[0], HOST, target)


def calls(redis_url, command):
    with redis.Redis.from_url(redis_url) as client:
        return client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


@pytest.fixture
def arrivals(monkeypatch):
    """The visitors who have looked for a page. Redis cannot count them, since they may share a command."""
    found, get = [], pages.get

    def counted(address):
        page = yield from get(address)
        found.append(address)
        return page

    monkeypatch.setattr(pages, "get", counted)
    return found


def test_a_hundred_concurrent_misses_cause_one_render(rig, pool, arrivals):
    def respond(_):
        eventually(lambda: len(arrivals) >= 100)
        return page()

    rig.site.respond = respond
    responses = list(pool.map(rig.get, ["/posts/a"] * 100))
    assert {response.text for response in responses} == {"a page"}
    assert len(rig.site.seen) == 1


def test_a_hit_is_one_command(rig, redis_url):
    rig.site.respond = lambda _: page(vary="Accept-Language, Cookie")
    rig.warm("/posts/a", accept_language="he")
    with redis.Redis.from_url(redis_url) as client:
        client.config_resetstat()
        assert rig.get("/posts/a", accept_language="he").cache == "hit"
        counts = {name: stats["calls"] for name, stats in client.info("commandstats").items()}
    assert counts == {"cmdstat_config|resetstat": 1, "cmdstat_mget": 1}


def test_a_render_that_was_overtaken_reaches_its_visitor_but_is_not_stored(rig):
    def respond(_):
        rig.change("a")
        return page("old")

    rig.site.respond = respond
    response = rig.get("/posts/a")
    assert (response.text, response.cache, rig.stored()) == ("old", "overtaken", [])


def test_a_dead_renderers_waiters_go_on(make_rig):
    rig = make_rig("wsgi")
    rig.link.run(pages.lease(address(rig)))
    assert rig.get("/posts/a").cache == "miss"


def test_a_render_that_blocks_its_event_loop_keeps_its_lease(make_rig):
    rig = make_rig("asgi")
    found = []

    async def blocking(scope, receive, send):
        time.sleep(LOCK_SECONDS * 1.25)
        found.append(rig.link.run(pages.lease(address(rig))))
        await rig.site.asgi(scope, receive, send)

    rig.front.app = CacheMiddleware(blocking, config=rig.config, redis_url=rig.redis_url)
    assert rig.get("/posts/a").cache == "miss"
    assert found[0].reason == "busy"


def test_waiters_do_not_queue_behind_a_page_that_never_settles(rig, pool, redis_url, arrivals):
    together = Barrier(8)

    def respond(_):
        if len(rig.site.seen) <= 2:
            eventually(lambda: len(arrivals) >= 10)
            polls = calls(redis_url, "evalsha")
            eventually(lambda: calls(redis_url, "evalsha") >= polls + 40)
        else:
            together.wait(30)  # which breaks unless the other eight render at the same time
        rig.change("a")
        return page()

    rig.site.respond = respond
    assert [response.cache for response in pool.map(rig.get, ["/posts/a"] * 10)] == ["overtaken"] * 10


def test_waiters_behind_a_private_page_each_get_their_own(rig, pool, arrivals):
    def respond(seen):
        eventually(lambda: len(arrivals) >= 10)
        return page(seen.headers.get("x-who", ""), set_cookie="session=1")

    rig.site.respond = respond
    visitors = [str(number) for number in range(10)]
    assert list(pool.map(lambda who: rig.get("/posts/a", x_who=who).text, visitors)) == visitors


def test_with_redis_frozen_or_down_the_site_answers_and_nothing_stale_returns(make_rig):
    for kind in ("asgi", "wsgi", "proxy"):
        with Redis() as server:
            rig = make_rig(kind, server.url())
            rig.restart(redis_url=server.url())  # with the usual short time-out
            eventually(lambda rig=rig: rig.get("/posts/a").cache == "hit")
            rig.session.confirm(rig.session.now(), 0.25)  # as by a worker whose confirmations then stop
            server.process.send_signal(signal.SIGSTOP)
            rig.site.version = 2
            for method in ("GET", "GET", "POST"):
                assert rig.get("/posts/a" if method == "GET" else "/posts/b", method).text.endswith("v2")
            server.process.send_signal(signal.SIGCONT)
            assert eventually(lambda rig=rig: rig.get("/posts/a").cache == "unconfirmed")
            rig.change("a")
            rig.session.confirm(rig.session.now(), 600)
            eventually(lambda rig=rig: rig.get("/posts/a").cache == "hit")
            assert rig.get("/posts/a").text == "/posts/a v3"
            server.stop()
            assert rig.get("/posts/a").cache == "unavailable"


def test_redis_dying_during_a_render_costs_the_visitor_nothing(make_rig):
    with Redis() as server:
        rig = make_rig("asgi", server.url())
        rig.site.respond = lambda _: (server.stop(), page())[1]
        response = rig.get("/posts/a")
        assert (response.text, response.cache) == ("a page", "unavailable")


def test_a_reader_serves_one_event_loop_after_another_and_closes_their_connections(make_rig, redis_url):
    rig = make_rig("asgi")

    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(rig.front.app)) as client:
            return (await client.get(f"http://{HOST}/posts/a")).headers["cache-status"]

    with redis.Redis.from_url(redis_url) as client:
        before = {connection["id"] for connection in client.client_list()}
        assert [asyncio.run(get()) for _ in range(5)][1:] == ["unstale; hit"] * 4
        eventually(lambda: {connection["id"] for connection in client.client_list()} <= before)


def test_importing_a_reader_loads_nothing_of_the_worker():
    script = "import sys, unstale.asgi, unstale.wsgi, unstale.fragments; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"psycopg", "sqlglot", "aiohttp", "click", "rich", "uvicorn", "unstale.cli", "unstale.daemon"}
    assert heavy & set(modules) == set()


def test_a_blocked_event_loop_is_not_taken_for_a_dead_redis(make_rig, redis_url):
    rig = make_rig("asgi")

    async def get_while_blocked():
        link = AsyncLink(redis_url, "unstale", timeout=0.5)
        await link.run(pages.get(address(rig)))
        calls = []
        for _ in range(10):  # so that each is caught at another step
            calls.append(asyncio.create_task(link.run(pages.get(address(rig)))))
            await asyncio.sleep(0)
        time.sleep(0.7)
        try:
            return all(await asyncio.gather(*calls))
        finally:
            await link.close()

    rig.warm("/posts/a")
    assert asyncio.run(get_while_blocked())
