"""The worker's render queue, against each kind of reader."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager, suppress
from threading import Event, Thread

import pytest

from tests.reader.rig import HOST, page
from tests.waiting import eventually
from unstale.daemon import origin, render
from unstale.demo.servers import Redis
from unstale.reader.key import stored_key
from unstale.store import pages, queue, survey
from unstale.store.keys import Address
from unstale.store.operation import SHARDS, Call
from unstale.store.scripts import MAX_UNREAD


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setattr(render, "MAX_BACKOFF_SECONDS", 0.1)
    monkeypatch.setattr(render, "CLAIM_SECONDS", 60)  # so that a pause does not get a job done twice


@contextmanager
def worker(rig):
    """Yields the list of its outcomes."""
    outcomes, stop = [], Event()

    async def work():
        task = asyncio.create_task(
            render.render_queue(rig.config, rig.redis_url, lambda _, outcome: outcomes.append(outcome))
        )
        await asyncio.to_thread(stop.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    thread = Thread(target=asyncio.run, args=(work(),))
    thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        thread.join()


def drain(rig):
    jobs = rig.link.run(queue.length())
    with worker(rig) as outcomes:
        # A job leaves the queue before its outcome is told.
        eventually(lambda: len(outcomes) >= jobs and not rig.link.run(queue.length()))
    return outcomes


def test_each_cached_variant_is_rendered_again_as_it_first_was(rig):
    rig.restart('trusted_proxies = ["127.0.0.1"]')

    def shown(seen):
        headers = map(seen.headers.get, ("host", "cookie", "accept-language"))
        return seen.query, *headers, seen.headers.get("x-forwarded-proto") == "https"

    rig.site.respond = lambda seen: page(
        f"{shown(seen)} v{rig.site.version}",
        vary="Accept-Language",
    )
    variants = [{}, {"cookie": "theme=dark"}, {"accept_language": "he"}, {"x_forwarded_proto": "https"}]
    before = [rig.warm("/warm/a?x=1", **headers).text for headers in variants]
    rig.warm("/posts/a")
    rig.change("a")
    assert drain(rig) == ["stored"] * 4
    after = [rig.get("/warm/a?x=1", **headers) for headers in variants]
    assert [(r.cache, r.text) for r in after] == [("hit", text.replace(" v1", " v2")) for text in before]
    assert rig.get("/posts/a").cache == "miss"
    assert rig.link.run(survey.secret()).decode() not in repr(rig.site.seen)


def test_a_burst_of_edits_costs_one_render(rig):
    rig.warm("/warm/a")
    for _ in range(20):
        rig.change("a")
    assert drain(rig) == ["stored"]
    assert (rig.get("/warm/a").text, len(rig.site.seen)) == ("/warm/a v21", 3)


def test_a_render_that_fails_or_hangs_leaves_no_old_page_and_stops_no_other(rig, monkeypatch):
    def store_within_limit(self, key, unread):
        monkeypatch.setattr(origin, "MAX_RENDER_SECONDS", 1 if key.url.endswith("hangs") else 60)
        return store(self, key, unread)

    hang, store = Event(), origin.Origin.store
    monkeypatch.setattr(origin.Origin, "store", store_within_limit)
    answers = {
        "hangs": lambda: hang.wait(60) and page(status=500),
        "fails": lambda: page(status=500),
        "moved": lambda: page(status=302, location="/warm/elsewhere"),
        "gone": lambda: page("gone", 404),
        "fine": lambda: page("new"),
    }
    for slug in answers:
        rig.warm(f"/warm/{slug}")
    rig.site.seen.clear()
    rig.site.respond = lambda seen: answers[seen.path.removeprefix("/warm/")]()
    for slug in answers:
        rig.change(slug)
    assert sorted(drain(rig)) == ["failed", "failed", "refused", "stored", "stored"]
    hang.set()
    assert rig.stored() == [f"{HOST}/warm/fine", f"{HOST}/warm/gone"]
    assert rig.get("/warm/gone").status == 404
    paths = [seen.path for seen in rig.site.seen]
    assert (paths.count("/warm/fails"), paths.count("/warm/elsewhere")) == (render.ATTEMPTS, 0)


def test_a_render_that_is_overtaken_is_tried_again(rig):
    def respond(_):
        version = rig.site.version
        if version == 2:
            rig.change("a")
        return page(f"v{version}")

    rig.site.respond = respond
    rig.warm("/warm/a")
    rig.change("a")
    assert drain(rig) == ["stored"]
    assert rig.get("/warm/a").text == "v3"


def test_a_page_that_writes_on_get_or_that_no_one_reads_settles(make_rig):
    rig = make_rig("asgi")
    rig.warm("/warm/a")
    with worker(rig) as outcomes:
        for count, read in enumerate([False, True, *[False] * MAX_UNREAD], 1):
            rig.change("a")
            eventually(lambda count=count: len(outcomes) == count)
            assert not read or rig.get("/warm/a").cache == "hit"
        assert rig.change("a")
        assert rig.link.run(queue.length()) == 0


def test_renders_are_bounded_and_a_stopped_worker_gives_its_jobs_back(make_rig):
    rig, gate = make_rig("asgi"), Event()
    slugs = [str(number) for number in range(render.CONCURRENCY + 2)]
    for slug in slugs:
        rig.warm(f"/warm/{slug}")
        rig.change(slug)
    rig.site.seen.clear()
    rig.site.respond = lambda _: gate.wait(60) and page()
    with worker(rig):
        eventually(lambda: len(rig.site.seen) >= render.CONCURRENCY)
    assert len(rig.site.seen) == render.CONCURRENCY
    assert len(rig.link.run(queue.claim(100, 60))) == len(slugs)
    gate.set()


def test_a_worker_holds_a_slow_job_while_it_lives_and_the_next_one_takes_it_over(make_rig):
    def due():
        return rig.link.perform(Call(("ZRANGE", rig.link.perform(SHARDS)[0].queue, 0, 0, "WITHSCORES")))

    rig, gate = make_rig("proxy"), Event()
    rig.warm("/warm/a")
    rig.change("a")
    rig.site.respond = lambda _: gate.wait(60) and page("new")
    program = (
        "import asyncio, sys; from unstale import config; from unstale.daemon import render;"
        "asyncio.run(render.render_queue(config.parse_map(sys.argv[1]), sys.argv[2], print))"
    )
    with subprocess.Popen([sys.executable, "-c", program, rig.map_text, rig.redis_url]) as first:
        try:
            eventually(lambda: len(rig.site.seen) == 3)
            claimed = due()
            eventually(lambda: due() != claimed)
        finally:
            first.kill()
            gate.set()
    eventually(lambda: not rig.link.perform(Call(("KEYS", "*lease:*"))))  # its lock on the page runs out too
    assert drain(rig) == ["stored"]
    assert rig.get("/warm/a").text == "new"


def test_the_queue_goes_on_after_redis_was_away(make_rig):
    with Redis() as server:
        rig = make_rig("asgi", server.url())
        server.stop()
        with worker(rig) as outcomes:
            server.start()
            rig = make_rig("asgi", server.url())
            rig.warm("/warm/a")
            rig.change("a")
            assert eventually(lambda: outcomes) == ["stored"]


def test_a_fresh_render_comes_from_the_site_and_leaves_the_cache_alone(rig):
    async def fresh():
        async with origin.Origin(rig.config, rig.redis_url) as site:
            return await site.fresh(stored_key(rig.config, address.name, stored.request))

    rig.warm("/posts/a")
    address = Address(rig.config.match("/posts/a")[0], HOST, "/posts/a")
    stored = rig.link.run(pages.get(address))
    rig.site.version = 2
    report = asyncio.run(fresh())
    assert (report.name, report.refusal, report.page.body) == (address.name, None, b"/posts/a v2")
    assert rig.get("/posts/a").text == "/posts/a v1"


def test_the_queue_stops_at_whatever_moment_it_is_cancelled(make_rig, monkeypatch):
    monkeypatch.setattr(render, "POLL_SECONDS", 0)  # so that it is nearly always talking to Redis
    rig = make_rig("asgi")

    async def stops(turns):
        task = asyncio.create_task(render.render_queue(rig.config, rig.redis_url, print))
        await asyncio.sleep(0.05)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        stopped, _ = await asyncio.wait([task], timeout=10)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.01)
        return stopped

    assert all(asyncio.run(stops(turns)) for turns in range(12))
