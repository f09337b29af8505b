"""Many visitors at once, and a Redis that fails."""

import asyncio
import itertools
import signal
import subprocess
import sys
import time
from functools import cache
from threading import Lock

import httpx
import pytest
import redis

from tests.reader.rig import HOST, page
from tests.waiting import eventually
from unstale.asgi import CacheMiddleware
from unstale.demo.servers import Redis
from unstale.reader import machine, serve
from unstale.reader.context import Context
from unstale.reader.reader import Reader
from unstale.store import pages, scripts
from unstale.store.link import AsyncLink
from unstale.store.operation import SHARDS, Call, Unavailable
from unstale.store.pages import LOCK_SECONDS


@pytest.fixture(autouse=True)
def no_waiter_gives_up(monkeypatch):
    monkeypatch.setattr(machine, "MAX_WAIT_SECONDS", 600)


@pytest.fixture
def arrivals(monkeypatch):
    """The visitors who have looked for a page. Redis cannot count them, since they may share a command."""
    found, read = [], Reader.visitor
    monkeypatch.setattr(Reader, "visitor", lambda *call: found.append(call) or read(*call))
    return found


@pytest.fixture
def waiters(monkeypatch):
    """The visitors who have been told to wait."""

    def step(visitor, state, event):
        if isinstance(state, machine.Wait):
            found[id(visitor)] = visitor  # kept, so that no other gets its id
        return machine.step(visitor, state, event)

    found = {}
    monkeypatch.setattr(serve, "step", step)
    return found


def test_a_hundred_concurrent_misses_cause_one_render(rig, pool, arrivals, lasting_locks):
    def respond(_):
        eventually(lambda: len(arrivals) >= 100)
        return page()

    rig.site.respond = respond
    for renders in (2, 1):  # a new URL's first request is its visitor's own
        responses = list(pool.map(rig.get, ["/posts/a"] * 100))
        assert {response.text for response in responses} == {"a page"}
        assert len(rig.site.seen) == renders
        rig.change("a")
        arrivals.clear()
        rig.site.seen.clear()


def test_a_lease_for_a_url_that_has_just_become_known_serves_for_its_render(make_rig, monkeypatch):
    def late(*args, **options):
        asked.append(args)
        if len(asked) == 1:
            assert rig.get("/posts/a").cache == "new-url"
            eventually(lambda: len(rig.front.busy) == 1)
        return lease(*args, **options)

    rig, lease, asked = make_rig("wsgi"), pages.lease, []
    monkeypatch.setattr(pages, "lease", late)
    assert (rig.get("/posts/a").cache, len(asked), len(rig.site.seen)) == ("miss", 2, 2)
    assert rig.get("/posts/a").cache == "hit"


def test_a_lease_is_kept_while_its_render_is_being_prepared(make_rig, pool, monkeypatch):
    rig, prepare = make_rig("wsgi"), Context.new_recording
    rig.introduce("/posts/a")
    # As when the hooks of a library that has just been imported go in, on a busy machine.
    pause = LOCK_SECONDS * 1.25
    monkeypatch.setattr(Context, "new_recording", lambda *call: time.sleep(pause) or prepare(*call))
    assert sorted(response.cache for response in pool.map(rig.get, ["/posts/a"] * 2)) == ["hit", "miss"]


def test_a_render_that_was_overtaken_reaches_its_visitor_but_is_not_stored(rig):
    def respond(_):
        rig.change("a")
        return page("old")

    rig.warm("/posts/a")
    rig.change("a")
    rig.site.respond = respond
    response = rig.get("/posts/a")
    assert (response.text, response.cache, rig.stored()) == ("old", "overtaken", [])


def test_a_dead_renderers_waiters_go_on(make_rig):
    rig = make_rig("wsgi")
    rig.introduce("/posts/a")
    rig.link.run(pages.lease(rig.address("/posts/a")))
    assert [rig.get("/posts/a").cache for _ in range(2)] == ["miss", "hit"]


def test_a_render_that_blocks_its_event_loop_keeps_its_lease(make_rig):
    rig = make_rig("asgi")
    found = []

    async def blocking(scope, receive, send):
        time.sleep(LOCK_SECONDS * 1.25)
        found.append(rig.link.run(pages.lease(rig.address("/posts/a"))))
        await rig.site.asgi(scope, receive, send)

    rig.introduce("/posts/a")
    rig.front.app = CacheMiddleware(blocking, config=rig.config, redis_url=rig.redis_url)
    assert [rig.get("/posts/a").cache for _ in range(2)] == ["miss", "hit"]
    assert found[0].reason == "busy"


@pytest.mark.parametrize("met", [True, False], ids=["known", "hot-from-the-start"])
def test_a_hot_page_costs_one_render_at_a_time_and_no_one_waits_for_more_than_two(
    rig, pool, waiters, lasting_locks, monkeypatch, met
):
    # So that a waiter whom a busy machine holds up still finds the shared render.
    monkeypatch.setitem(scripts._CONSTANTS, "SHARED_MILLISECONDS", 600_000)
    monkeypatch.setattr(scripts, "_load", cache(scripts._load.__wrapped__))
    alone, overlaps = Lock(), []

    def respond(_):
        version = rig.site.version
        overlaps.append(alone.locked())
        with alone:
            eventually(lambda: len(waiters) >= 19)
            if len(rig.site.seen) == 2:  # it is shared only once Redis knows that someone waits for a render
                eventually(lambda: rig.link.perform(Call(("KEYS", "*waiting:*"))))
            rig.change("a")
        return page(str(version))

    if met:
        rig.warm("/posts/a")
        rig.change("a")
    rig.site.seen.clear()
    rig.site.respond, before = respond, rig.site.version
    responses = list(pool.map(rig.get, ["/posts/a"] * 20))
    # Only the first visitor gets the render that was under way when the others asked.
    assert sorted(int(response.text) for response in responses) == [before] + [before + 1] * 19
    assert (overlaps, rig.stored()) == ([False, False], [])


def test_redis_failing_just_after_it_granted_a_lease_leaves_no_lock_held(make_rig, monkeypatch):
    def read_history(key):
        if next(reads) == 0:
            raise Unavailable("a blip")
        return original(key)

    rig, reads, original = make_rig("wsgi"), itertools.count(), serve.read_history
    monkeypatch.setattr(serve, "read_history", read_history)
    monkeypatch.setattr(serve, "MAX_RENDER_SECONDS", 600)
    assert [rig.get("/posts/a").cache for _ in range(2)] == ["unavailable", "new-url"]


def test_waiters_behind_a_private_page_each_get_their_own(rig, pool, arrivals):
    def respond(seen):
        eventually(lambda: len(arrivals) >= 10)
        return page(seen.headers.get("x-who", ""), set_cookie="session=1")

    rig.site.respond = respond
    visitors = [str(number) for number in range(10)]
    responses = list(pool.map(lambda who: rig.get("/posts/a", x_who=who), visitors))
    assert [(r.text, r.cache) for r in responses] == [(who, "set-cookie") for who in visitors]


def test_with_redis_frozen_or_down_the_site_answers_and_nothing_stale_returns(make_rig):
    def hits():
        rig.session.confirm(rig.session.now(), 600)  # a reader that lost Redis waits for a confirmation
        return rig.get("/posts/a").cache == "hit"

    for kind in ("asgi", "wsgi", "proxy"):
        with Redis() as server:
            rig = make_rig(kind, server.url())
            rig.restart(redis_url=server.url())  # with the usual short time-out
            eventually(hits)
            rig.session.confirm(rig.session.now(), 0.25)  # as by a worker whose confirmations then stop
            server.process.send_signal(signal.SIGSTOP)
            rig.site.version = 2
            for method in ("GET", "GET", "POST"):
                assert rig.get("/posts/a" if method == "GET" else "/posts/b", method).text.endswith("v2")
            server.process.send_signal(signal.SIGCONT)
            assert rig.get("/posts/a").cache in ("unconfirmed", "unavailable")
            rig.change("a")
            rig.session.confirm(rig.session.now(), 600)
            rig.listen()  # a reader that lost Redis asks for a confirmation
            eventually(lambda rig=rig: rig.get("/posts/a").cache == "hit")
            assert rig.get("/posts/a").text == "/posts/a v3"
            server.stop()
            assert rig.get("/posts/a").cache == "unavailable"


def test_redis_dying_during_a_render_costs_the_visitor_nothing(make_rig):
    with Redis() as server:
        rig = make_rig("asgi", server.url())
        rig.warm("/posts/a")
        rig.change("a")
        rig.site.respond = lambda _: (server.stop(), page())[1]
        response = rig.get("/posts/a")
        assert (response.text, response.cache) == ("a page", "unavailable")


def test_a_reader_serves_one_event_loop_after_another_and_closes_their_connections(make_rig, redis_url):
    rig = make_rig("asgi")

    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(rig.front.app)) as client:
            return (await client.get(f"http://{HOST}/posts/a")).headers["cache-status"]

    rig.front.app._reader.link.perform(SHARDS)  # it belongs to no loop, and a slow render would open it
    with redis.Redis.from_url(redis_url) as client:
        before = {connection["id"] for connection in client.client_list()}
        assert [asyncio.run(get()) for _ in range(5)][2:] == ["unstale; hit"] * 3
        eventually(lambda: {connection["id"] for connection in client.client_list()} <= before)


def test_importing_a_reader_loads_nothing_of_the_worker():
    script = "import sys, unstale.asgi, unstale.wsgi, unstale.fragments; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"psycopg", "sqlglot", "aiohttp", "click", "rich", "uvicorn", "unstale.cli", "unstale.daemon"}
    assert heavy & set(modules) == set()


def test_a_blocked_event_loop_is_not_taken_for_a_dead_redis(make_rig, redis_url):
    rig = make_rig("asgi")

    async def get_while_blocked():
        link = AsyncLink(redis_url, "unstale", timeout=2)
        await link.run(pages.get(rig.address("/posts/a")))
        calls = []
        for _ in range(10):  # so that each is caught at another step
            calls.append(asyncio.create_task(link.run(pages.get(rig.address("/posts/a")))))
            await asyncio.sleep(0)
        time.sleep(2.5)
        try:
            return all(await asyncio.gather(*calls))
        finally:
            await link.close()

    rig.warm("/posts/a")
    assert asyncio.run(get_while_blocked())
