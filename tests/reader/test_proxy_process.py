"""`unstale proxy` itself, with visitors and sites that are slow, silent, gone or unusual.

In each test, only the time-out that it is about is short.
"""

import asyncio
import os
import re
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from http.client import HTTPResponse, IncompleteRead
from threading import Event

import aiohttp
import pytest

from tests.harness import HOST, patient
from tests.reader.rig import ROUTES, fetch, opened, page
from tests.waiting import eventually
from unstale.proxy.limits import (
    MAX_HEAD_BYTES,
    MAX_HEADERS,
    MAX_PIPELINED,
    MAX_WEBSOCKET_MESSAGE_BYTES,
    MIN_UPLOAD_BYTES,
)

START = {"type": "http.response.start", "status": 200}
PART = {"type": "http.response.body", "more_body": True}
FEW_FILES = 100
SHORT = 2  # seconds. A busy machine's pauses must not reach it
STEPS = 50  # of a twentieth of a second, which together outlast it


@pytest.fixture(scope="module")
def processes(servers, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    (folder / "unstale.toml").write_text(f'origin = "http://127.0.0.1:{servers["origin"].port}"\n{ROUTES}')
    env = {name: value for name, value in os.environ.items() if not name.startswith("UNSTALE_")}
    env["REDIS_URL"] = patient(redis_server.url())

    @cache
    def start(short=None):
        log = folder / f"{short}.log"
        command = ["sh", "-c", f'ulimit -Sn {FEW_FILES} && exec "$@"', "sh", sys.executable, "-m", "unstale"]
        command += ["proxy", "--listen", "127.0.0.1:0"]
        command += [
            f"--{name}-timeout={SHORT if name == short else 600}" for name in ("visitor", "origin", "idle")
        ]
        with log.open("a") as output:
            process = cleanup.enter_context(subprocess.Popen(command, cwd=folder, env=env, stderr=output))
        cleanup.callback(process.kill)
        return int(eventually(lambda: re.search(r" on 127.0.0.1:(\d+)", log.read_text()), 60)[1])

    with ExitStack() as cleanup:
        yield start, folder


@pytest.fixture
def rig(make_rig):
    return make_rig("proxy")


@pytest.fixture
def proxy(processes, rig):
    """Gives the port of a process in front of the rig's site. Its argument names the short time-out."""
    start, folder = processes
    yield start
    for log in folder.glob("*.log"):
        text = log.read_text()
        log.write_text("")
        assert not re.search(r" error ++(?!ASGI callable returned without completing response)", text), text


@pytest.fixture
def visit():
    def visit(port, data=b""):
        visitor = cleanup.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        visitor.sendall(data)
        return visitor

    with ExitStack() as cleanup:
        yield visit


def head(target="/account", method="GET", *fields):
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"host: {HOST}", *fields, "", ""]).encode()


def answer(visitor):
    with HTTPResponse(visitor) as response:
        response.begin()
        return response.status, response.read()


def until_closed(visitor):
    parts = []
    with suppress(ConnectionResetError):
        while part := visitor.recv(1 << 20):
            parts.append(part)
    return b"".join(parts)


def is_cut_off_while_trickling(visitor):
    try:
        for _ in range(600):
            visitor.sendall(b"a")
            time.sleep(0.1)
    except ConnectionError:
        return True
    return False


class Stream:
    """A site that sends `part`, again and again if `endless`, and then waits until it is cut off."""

    def __init__(self, part=None, endless=False, headers=()):
        self.part, self.endless, self.headers = part, endless, headers
        self.asked, self.freed, self.received = Event(), Event(), []

    async def __call__(self, _scope, receive, send):
        async def respond():
            await send({**START, "headers": self.headers})
            await send({**PART, "body": self.part})
            while self.endless:
                await send({**PART, "body": self.part})
                await asyncio.sleep(0)

        self.asked.set()
        responding = self.part and asyncio.create_task(respond())
        while (message := await receive())["type"] != "http.disconnect":
            self.received.append(message)
        if responding:
            responding.cancel()
        self.freed.set()


# Limits


def test_a_head_is_taken_up_to_its_limits(proxy, visit):
    def status(*fields):
        return answer(visit(proxy(), head("/account", "GET", *fields)))[0]

    room = MAX_HEAD_BYTES - len(head("/account", "GET", "x: "))
    assert [status("x: " + "a" * size) for size in (room, room + 1, 20_000_000)] == [200, 431, 431]
    assert [status(*["x: a"] * count) for count in (MAX_HEADERS - 1, MAX_HEADERS)] == [200, 431]


@pytest.mark.parametrize("data", [b"\x16\x03\x01\x02\x00", b"GET / HTTP/1.1\n\n", b"nonsense\r\n\r\n"])
def test_what_is_not_http_is_refused_at_once(proxy, visit, data):
    assert until_closed(visit(proxy(), data)).startswith(b"HTTP/1.1 400 ")


def test_trailers_are_limited_and_never_become_headers(rig, proxy, visit):
    request = head("/account", "POST", "transfer-encoding: chunked") + b"2\r\nhi\r\n0\r\nx-late: "
    assert answer(visit(proxy(), request + b"1\r\n\r\n"))[0] == 200
    assert rig.site.seen[0].body == b"hi"
    assert "x-late" not in rig.site.seen[0].headers
    rig.origin.app = Stream()
    assert answer(visit(proxy(), request + b"a" * 3 * MAX_HEAD_BYTES))[0] == 431


def test_pipelined_requests_are_answered_in_order_up_to_a_limit(proxy, visit):
    requests = head("/0", "POST", "content-length: 2") + b"hi" + b"".join(head(f"/{n}") for n in range(1, 99))
    answers = re.findall(rb"/(\d+) v1", until_closed(visit(proxy(), requests)))
    assert list(map(int, answers)) == list(range(MAX_PIPELINED + 1))


def test_a_bad_request_does_not_spoil_the_answer_before_it(proxy, visit):
    assert until_closed(visit(proxy(), head() + b"nonsense\r\n\r\n")).endswith(b"\r\n\r\n/account v1")


# Visitors


def test_silent_visitors_hold_no_one_up(proxy, visit):
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 3 * FEW_FILES
    for _ in range(2 * FEW_FILES):
        visit(proxy(), b"GET /")
    assert fetch(proxy(), "/account").status == 200


def test_a_visitor_who_says_nothing_or_stops_in_a_head_is_ended(proxy, visit):
    silent, stopped, second = (visit(proxy("visitor"), data) for data in (b"", b"GET /", head() + b"GET /"))
    assert until_closed(silent) == b""
    assert until_closed(stopped).startswith(b"HTTP/1.1 408 ")
    assert re.findall(rb"HTTP/1.1 (\d+)", until_closed(second)) == [b"200", b"408"]


def test_a_head_that_trickles_is_ended(proxy, visit):
    assert is_cut_off_while_trickling(visit(proxy("visitor"), b"GET / HTTP/1.1\r\nx: "))


@pytest.mark.parametrize("how", ["stops", "trickles", "leaves"])
def test_an_upload_that_does_not_go_on_frees_the_site_and_never_looks_whole(rig, proxy, visit, how):
    rig.origin.app = site = Stream()
    request = head("/account", "POST", "transfer-encoding: chunked") + b"ffff\r\nhalf"
    visitor = visit(proxy(None if how == "leaves" else "visitor"), request)
    assert site.asked.wait(60)
    if how == "stops":
        assert answer(visitor)[0] == 408
    elif how == "trickles":
        assert is_cut_off_while_trickling(visitor)
    else:
        visitor.close()
    assert site.freed.wait(60)
    assert all(message["more_body"] for message in site.received)


@pytest.mark.parametrize("short", ["visitor", "origin", "idle"])
def test_a_steady_upload_may_outlast_every_time_out(rig, proxy, short):
    def parts():
        for _ in range(STEPS):
            yield b"a" * MIN_UPLOAD_BYTES
            time.sleep(0.05)

    assert fetch(proxy(short), "/account", "POST", parts()).status == 200
    assert len(rig.site.seen[0].body) == STEPS * MIN_UPLOAD_BYTES


def test_a_slow_site_does_not_count_against_the_visitor(rig, proxy):
    async def site(scope, receive, send):
        await asyncio.sleep(SHORT + 0.5)
        await rig.site.asgi(scope, receive, send)

    rig.origin.app, rig.site.respond = site, lambda seen: time.sleep(SHORT + 0.5) or page(str(len(seen.body)))
    assert fetch(proxy("visitor"), "/account", "POST", b"a" * 16_000_000).text == "16000000"


def test_a_visitor_who_stops_reading_frees_the_site(rig, proxy, visit):
    rig.origin.app = site = Stream(b"a" * 65536, endless=True)
    visit(proxy("visitor"), head())
    assert site.freed.wait(60)


def test_a_first_visitor_who_does_not_read_holds_no_one_up(rig, proxy, visit):
    rig.site.respond = lambda _: page(iter([b"a" * 190_000] * 10))
    assert fetch(proxy(), "/posts/long").cache == "new-url"
    visit(proxy(), head("/posts/long"))
    eventually(lambda: len(rig.site.seen) == 2)
    assert len(fetch(proxy(), "/posts/long").content) == 1_900_000
    eventually(lambda: fetch(proxy(), "/posts/long").cache == "hit")
    # The stream goes at its visitor's pace. Unless their socket takes all of it, the next renders their own.
    assert len(rig.site.seen) in (2, 3)


@pytest.mark.parametrize("short", ["visitor", "origin", "idle"])
def test_a_steady_download_may_outlast_every_time_out(rig, proxy, short):
    rig.site.respond = lambda _: page("a" * 16_000_000)
    with opened(proxy(short), "/account") as response:
        for _ in range(STEPS):
            response.read(30_000)
            time.sleep(0.05)
        assert len(response.read()) == 16_000_000 - STEPS * 30_000


@pytest.mark.parametrize("requests", [1, 2])
def test_a_visitor_who_leaves_before_the_answer_frees_the_site(rig, proxy, visit, requests):
    rig.origin.app = site = Stream()
    visitor = visit(proxy(), head() * requests)
    assert site.asked.wait(60)
    visitor.close()
    assert site.freed.wait(60)


@pytest.mark.parametrize("stray", [b"", b"\r\n"])
def test_an_idle_connection_is_closed_without_a_word(proxy, visit, stray):
    visitor = visit(proxy("idle"), head())
    assert answer(visitor)[0] == 200
    visitor.sendall(stray)
    assert until_closed(visitor) == b""


def test_an_idle_connection_is_not_a_silent_visitor(proxy, visit):
    visitor = visit(proxy("visitor"), head())
    assert answer(visitor)[0] == 200
    until_closed(visit(proxy("visitor")))  # by now that time-out has passed
    visitor.sendall(head())
    assert answer(visitor)[0] == 200


# Sites


def test_a_site_that_does_not_answer_is_a_504(rig, proxy):
    rig.origin.app = site = Stream()
    assert fetch(proxy("origin"), "/account").status == 504
    assert site.freed.wait(60)


def test_a_site_that_does_not_take_an_upload_is_a_504(rig, proxy):
    done = Event()

    async def site(*_):
        await asyncio.to_thread(done.wait, 60)

    rig.origin.app = site
    assert fetch(proxy("origin"), "/account", "POST", b"a" * 32_000_000).status == 504
    done.set()


@pytest.mark.parametrize("headers", [[], [(b"content-length", b"99")]], ids=["chunks", "length"])
def test_a_body_that_stalls_is_broken_off(rig, proxy, headers):
    rig.origin.app = site = Stream(b"half", headers=headers)
    with pytest.raises(IncompleteRead):
        fetch(proxy("origin"), "/account")
    assert site.freed.wait(60)


def test_a_page_that_stalls_before_the_visitor_has_any_of_it_is_a_504(rig, proxy):
    rig.origin.app = Stream(b"half", headers=[(b"content-length", b"99")])
    assert fetch(proxy("origin"), "/posts/new").status == 504


def test_a_page_that_stalls_is_never_stored(rig, proxy):
    assert fetch(proxy("origin"), "/posts/stalls").cache == "new-url"
    rig.origin.app = Stream(b"half", headers=[(b"content-length", b"99")])
    assert fetch(proxy("origin"), "/posts/stalls").status == 504
    rig.origin.app = rig.site.asgi
    hit = eventually(
        lambda: (response := fetch(proxy("origin"), "/posts/stalls")).cache == "hit" and response
    )
    assert hit.text == "/posts/stalls v1"


def test_an_event_stream_may_be_silent(rig, proxy):
    later = Event()

    def events():
        yield b"first\n"
        later.wait(60)
        yield b"second\n"

    rig.site.respond = lambda _: page(events(), content_type="text/event-stream")
    with opened(proxy("origin"), "/events") as response:
        assert response.readline() == b"first\n"
        rig.origin.app = Stream()
        assert fetch(proxy("origin"), "/account").status == 504  # by now that time-out has passed
        later.set()
        assert response.read() == b"second\n"


# What passes unchanged


def test_raw_utf8_in_a_url_gets_the_sites_answer(rig, proxy, visit):
    request = head("/é?q=שלום", "GET", "x-name: é")
    visitor = visit(proxy(), request + request + request[:14])
    eventually(lambda: len(rig.site.seen) == 2)
    visitor.sendall(request[14:-2] + b"connection: close\r\n\r\n")
    assert until_closed(visitor).count(b"HTTP/1.1 200 ") == 3
    arrived = {(seen.path, seen.query, seen.headers["x-name"].encode("latin-1")) for seen in rig.site.seen}
    assert arrived == {("/é", "q=%D7%A9%D7%9C%D7%95%D7%9D", "é".encode())}


def test_header_bytes_that_are_not_utf8_go_both_ways(rig, proxy):
    rig.site.respond = lambda seen: page(set_cookie=seen.headers["cookie"])
    assert fetch(proxy(), "/account", cookie="name=Jos\xe9\xff").headers["set-cookie"] == "name=Jos\xe9\xff"


def test_an_offer_of_http2_does_not_lose_the_body(rig, proxy):
    assert fetch(proxy(), "/account", "POST", b"whole", connection="Upgrade", upgrade="h2c").status == 200
    assert rig.site.seen[0].body == b"whole"


HANDSHAKE = {
    "connection": "Upgrade",
    "upgrade": "websocket",
    "sec_websocket_version": "13",
    "sec_websocket_key": "A" * 22 + "==",
}


def test_a_websocket_handshake_carries_the_sites_headers(rig, proxy):
    async def site(_, receive, send):
        await receive()
        await send({"type": "websocket.accept", "headers": [(b"set-cookie", b"node=7")]})
        await receive()

    rig.origin.app = site
    with opened(proxy(), "/socket", **HANDSHAKE) as response:
        assert (response.status, response.headers["set-cookie"]) == (101, "node=7")


@pytest.mark.parametrize("status", [302, 401])
def test_a_declined_websocket_gets_the_sites_answer(rig, proxy, status):
    async def site(scope, _, send):
        paths.append(scope["path"])
        headers = [(b"location", b"/login")]
        await send({"type": "websocket.http.response.start", "status": status, "headers": headers})
        await send({"type": "websocket.http.response.body", "body": b"Sign in"})

    paths, rig.origin.app = [], site
    response = fetch(proxy(), "/socket", **HANDSHAKE)
    assert (response.status, response.headers["location"], response.text) == (status, "/login", "Sign in")
    assert paths == ["/socket"]


def test_a_websocket_may_be_silent_and_has_messages_up_to_a_limit(rig, proxy, visit):
    async def site(_, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send({"type": "websocket.send", "bytes": message["bytes"]})
        closes.append(message["code"])

    async def talk():
        async with aiohttp.ClientSession() as session, session.ws_connect(url, max_msg_size=0) as tunnel:
            until_closed(visit(proxy("visitor")))  # by now that time-out has passed
            await tunnel.send_bytes(bytes(MAX_WEBSOCKET_MESSAGE_BYTES))
            assert len(await tunnel.receive_bytes()) == MAX_WEBSOCKET_MESSAGE_BYTES
            with suppress(ConnectionError):
                await tunnel.send_bytes(bytes(MAX_WEBSOCKET_MESSAGE_BYTES + 1))
            assert (await tunnel.receive()).type is not aiohttp.WSMsgType.BINARY

    closes, url, rig.origin.app = [], f"ws://127.0.0.1:{proxy('visitor')}/socket", site
    asyncio.run(talk())
    assert eventually(lambda: closes) == [1009]


def test_a_time_out_that_makes_no_sense_is_refused(tmp_path):
    (tmp_path / "unstale.toml").write_text(ROUTES)
    command = [sys.executable, "-m", "unstale", "proxy", "--idle-timeout=0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "between 0.1 and 86400" in done.stderr) == (2, True)
