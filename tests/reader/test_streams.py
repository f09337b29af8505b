"""Bodies that come in parts, late, too long or not whole."""

from contextlib import suppress
from http.client import IncompleteRead
from itertools import count, repeat
from threading import Event
from time import sleep

import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from tests.reader.rig import opened, page
from tests.waiting import eventually
from unstale import wsgi
from unstale.asgi import CacheMiddleware
from unstale.reader import machine, render
from unstale.reader.page import MAX_BODY


def gated(gate):
    yield b"first\n"
    assert gate.wait(60)
    yield b"second\n"


def endless():
    for number in count():
        yield b"%d\n" % number
        sleep(0.01)


def test_a_streamed_page_reaches_its_visitor_at_once_and_is_stored_when_it_ends(rig):
    def read_in_step():
        gate.clear()
        with opened(rig.port, "/posts/a") as response:
            assert response.readline() == b"first\n"
            gate.set()
            assert response.read() == b"second\n"
            return response.headers["cache-status"]

    gate = Event()
    rig.site.respond = lambda _: page(gated(gate))
    assert read_in_step() == "unstale; fwd=miss; detail=new-url"
    rig.warm("/posts/a")
    rig.change("a")
    assert read_in_step() == "unstale; fwd=miss"  # too early to say "stored"
    response = rig.get("/posts/a")
    assert (response.cache, response.text) == ("hit", "first\nsecond\n")


def test_a_stream_that_looks_for_a_session_late_is_not_sent_to_its_holder(make_rig):
    def site(environ, start_response):
        start_response("200 OK", [])
        yield b"Hello "
        yield environ.get("HTTP_COOKIE", "stranger").encode() if greets else b"all"

    rig, greets = make_rig("wsgi"), False
    rig.front.app = wsgi.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    rig.warm("/posts/a")
    rig.change("a")
    greets = True
    assert rig.get("/posts/a", cookie="session=ann").text == "Hello session=ann"


@pytest.mark.parametrize("accept", ["text/event-stream", "*/*"])
def test_an_event_stream_flows_for_the_visitors_own_request(rig, accept):
    rig.site.respond = lambda _: page(endless(), content_type="text/event-stream")
    with opened(rig.port, "/posts/a", accept=accept) as response:
        assert [response.readline(), response.readline()] == [b"0\n", b"1\n"]
        assert response.headers["cache-status"].endswith("detail=stream")
    assert rig.site.seen[-1].headers["accept"] == accept


def test_a_body_that_trickles_for_ever_keeps_flowing_and_holds_no_one_up(rig, lasting_locks, monkeypatch):
    monkeypatch.setattr(render, "MAX_STREAM_SECONDS", 0.1)
    rig.site.respond = lambda _: page(endless())
    with opened(rig.port, "/posts/a") as first:
        assert [first.readline() for _ in range(30)] == [b"%d\n" % number for number in range(30)]
        with opened(rig.port, "/posts/a") as second:
            assert second.headers["cache-status"].endswith("detail=too-slow")


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit_arrives_whole_from_one_render(rig, lasting_locks, declared):
    parts = [bytes([number]) * (MAX_BODY // 4) for number in range(6)]
    length = {"content_length": str(sum(map(len, parts)))} if declared else {}
    rig.site.respond = lambda _: page(iter(parts), **length)
    assert rig.get("/posts/a").content == b"".join(parts)
    assert len(rig.site.seen) == 1
    assert rig.get("/posts/a").cache == "too-large"


@pytest.mark.parametrize("known", [False, True])
def test_a_stream_that_breaks_off_is_not_stored_and_does_not_pass_for_whole(rig, known):
    gate = Event()

    def breaking():
        yield b"half\n"
        assert gate.wait(60)
        raise RuntimeError("the database went away")

    if known:
        rig.warm("/posts/a")
        rig.change("a")
    rig.site.respond = lambda _: page(breaking())
    with opened(rig.port, "/posts/a") as response:
        response.readline()
        gate.set()
        with pytest.raises(IncompleteRead):
            response.read()
    assert rig.stored() == []


def test_a_broken_stream_that_starlette_ends_neatly_is_not_stored(make_rig):
    rig, site = make_rig("asgi"), FastAPI()

    @site.middleware("http")
    async def wrap(request, call_next):
        return await call_next(request)

    @site.get("/posts/{divisor}")
    def post(divisor: int):
        return StreamingResponse(str(1 // number) for number in (1, divisor))

    rig.front.app = CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    assert rig.warm("/posts/1").text == "11"
    for _ in range(4):
        with suppress(IncompleteRead):
            assert rig.get("/posts/0").cache != "hit"
    assert rig.stored() == ["site.test/posts/1"]


def test_a_wsgi_body_is_closed_and_may_come_through_write(make_rig):
    rig, closed = make_rig("wsgi"), []

    class Body(list):
        def close(self):
            closed.append(self)

    def site(environ, start_response):
        private = [("Cache-Control", "private")] * environ["PATH_INFO"].endswith("private")
        write = start_response("200 OK", private)
        if not private:
            write(b"written, ")
        return Body([b"returned"])

    rig.front.app = wsgi.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    assert rig.get("/posts/a").text == rig.warm("/posts/a").text == "written, returned"
    assert rig.get("/posts/private").text == "returned"
    eventually(lambda: len(closed) == 3)


def test_head_of_a_stream_has_no_body_and_stores_the_page(rig):
    rig.site.respond = lambda _: page(iter([b"one, ", b"two"]))
    rig.introduce("/posts/a")
    assert rig.get("/posts/a", "HEAD").headers["content-length"] == "8"
    assert (rig.get("/posts/a").text, len(rig.site.seen)) == ("one, two", 1)


def test_a_body_shorter_than_it_said_is_not_stored_and_does_not_pass_for_whole(rig):
    rig.introduce("/posts/a")
    rig.site.respond = lambda _: page("half", content_length="8")
    with suppress(IncompleteRead):
        assert rig.get("/posts/a").status == 502
    rig.settle()
    assert (rig.stored(), len(rig.site.seen)) == ([], 1)


def test_a_visitor_who_leaves_does_not_get_half_a_page_stored(rig):
    gate = Event()
    rig.warm("/posts/a")
    rig.change("a")
    rig.site.respond = lambda _: page(part for _ in range(3) for part in gated(gate))
    with opened(rig.port, "/posts/a") as response:
        response.readline()
    sleep(0.05)  # for the server to notice
    gate.set()
    assert rig.get("/posts/a").text == "first\nsecond\n" * 3


def test_a_visitor_who_stops_reading_holds_no_one_up(rig, monkeypatch):
    monkeypatch.setattr(render, "MAX_STREAM_SECONDS", 600)
    monkeypatch.setattr(render, "MAX_BODY", 10**9)
    monkeypatch.setattr(machine, "MAX_WAIT_SECONDS", 600)
    rig.site.respond = lambda _: page(repeat(b"x" * 100_000, 500)) if len(rig.site.seen) == 1 else page()
    with opened(rig.port, "/posts/a"):
        response = rig.get("/posts/a")
    assert (response.text, response.cache) == ("a page", "new-url")


def test_ranges_and_uploads_go_to_the_site(rig):
    rig.warm("/posts/a")
    assert rig.get("/posts/a", range="bytes=0-1").cache == "special-request"
    assert rig.get("/posts/a", "GET", b"fat").cache == "special-request"
    upload = bytes(range(256)) * 20_000
    rig.get("/posts/a", "PUT", upload)
    assert [seen.body for seen in rig.site.seen[3:]] == [b"fat", upload]
    assert rig.site.seen[2].headers["range"] == "bytes=0-1"
