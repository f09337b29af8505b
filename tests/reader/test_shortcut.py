"""A hit that the proxy's connection answers itself is the one that ASGI would have given."""

import asyncio
import json
import re
import signal
import socket
from contextlib import closing, contextmanager
from http.client import HTTPResponse

import pytest
import uvicorn
from uvicorn.server import ServerState

from tests.harness import HOST
from tests.reader.rig import page
from tests.waiting import eventually
from unstale.proxy.agent import GREETING
from unstale.proxy.limits import MAX_HEADERS, Timeouts
from unstale.proxy.plain import read_plain, response_head
from unstale.proxy.shortcut import ShortcutConnection


class Front:
    """The proxy's own connections, on the rig's loop. It notes the requests that reach ASGI."""

    def __init__(self, rig, idle=600):
        self.asgi, self.state, proxy = [], ServerState(), rig.front.app

        async def app(scope, receive, send):
            self.asgi.append(scope["path"])
            await proxy(scope, receive, send)

        def connection():
            return ShortcutConnection(proxy, Timeouts(600, 600, idle), **uvicorns)

        async def start():
            return await asyncio.get_running_loop().create_server(connection, "127.0.0.1", 0)

        config = uvicorn.Config(app, lifespan="off", proxy_headers=False, log_config=None, ws="none")
        uvicorns = {"config": config, "server_state": self.state, "app_state": {}}
        self.state.default_headers = [(b"date", b"today")]
        self.rig, self.server = rig, rig.front.run(start())
        self.visitor = socket.create_connection(self.server.sockets[0].getsockname(), timeout=60)

    def call(self, function):
        async def on_the_loop():
            return function()

        return self.rig.front.run(on_the_loop())

    def close(self):
        self.visitor.close()
        self.call(self.server.close)
        eventually(lambda: not self.state.connections)

    def is_looking_up(self):
        return any(connection._kept for connection in self.state.connections)

    def send(self, target, *fields):
        lines = [f"GET {target} HTTP/1.1", f"Host: {HOST}", *fields, "", ""]
        self.visitor.sendall("\r\n".join(lines).encode("latin-1"))

    def get(self, target, *fields):
        self.send(target, *fields)
        with HTTPResponse(self.visitor) as response:
            response.begin()
            headers = sorted(header for header in response.getheaders() if header[0] != "age")
            return response.status, headers, response.read()

    def until_closed(self):
        return b"".join(iter(lambda: self.visitor.recv(1 << 20), b""))


@pytest.fixture
def rig(make_rig):
    rig = make_rig("proxy")
    for slug in "ab":
        rig.warm(f"/posts/{slug}")
    return rig


@pytest.fixture
def front(rig, request):
    with closing(Front(rig, *getattr(request, "param", ()))) as front:
        yield front


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("field", ["accept-encoding: gzip", "If-None-Match:\t* ", "cookie: _ga=\xe9"])
def test_a_hit_is_the_same_either_way(rig, front, field):
    rig.site.respond = lambda _: page("long " * 500, x_name="Jos\xe9")
    rig.warm("/posts/%C3%A9?q=1")
    direct = front.get("/posts/%c3%a9?q=1", field)
    assert ("cache-status", "unstale; hit") in direct[1] and not front.asgi
    assert front.get("/posts/%c3%a9?q=1", field, "content-length: 0") == direct
    assert front.asgi


def test_all_else_reaches_the_site_once_and_the_connection_goes_on(rig, front):
    rig.site.seen.clear()
    rig.change("a")
    asked = [("/posts/a",), ("/posts/a",), ("/posts/b", "cookie: session=1"), ("/account",), ("/posts/b",)]
    bodies = [front.get(*request)[2].decode() for request in asked]
    assert bodies == ["/posts/a v2", "/posts/a v2", "/posts/b v2", "/account v2", "/posts/b v1"]
    assert [seen.path for seen in rig.site.seen] == front.asgi == ["/posts/a", "/posts/b", "/account"]


def test_a_request_sent_during_a_look_up_is_answered_after_it(front, redis_server):
    with frozen(redis_server):
        front.send("/posts/a")
        eventually(lambda: front.call(front.is_looking_up))
        front.send("/posts/b")
        front.send("/posts/a", "connection: close")
        eventually(lambda: not front.call(front.is_looking_up))
    assert re.findall(rb"/posts/(.) v1", front.until_closed()) == [b"a", b"b", b"a"]


def test_a_request_that_is_being_looked_up_outlives_a_shutdown(front, redis_server):
    def stop():
        return front.is_looking_up() and [connection.shutdown() for connection in front.state.connections]

    with frozen(redis_server):
        front.send("/posts/a")
        eventually(lambda: front.call(stop))
    assert front.until_closed().count(b"/posts/a v1") == 1


def test_a_request_asks_for_no_log_on_behalf_of_the_one_before_it(make_rig, monkeypatch):
    def respond(seen):
        asked = seen.headers.get("unstale-agent")
        if seen.path == GREETING:
            return page("", unstale_agent=json.dumps({"nonce": asked.split()[2], "release": "r"}))
        return page(f"asked={bool(asked)}")

    monkeypatch.setenv("UNSTALE_AGENT_SECRET", "s" * 32)
    rig = make_rig("proxy")
    rig.site.respond = respond
    eventually(lambda: rig.get(f"/posts/{len(rig.site.seen)}").text == "asked=True")
    with closing(Front(rig)) as front:
        front.send("/posts/new", "", "GET /account HTTP/1.1", f"Host: {HOST}", "Connection: close")
        assert re.findall(rb"asked=(True|False)", front.until_closed()) == [b"True", b"False"]


def test_a_body_that_looks_like_a_request_is_a_body(rig, front):
    body = f"GET /posts/a HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()
    front.visitor.sendall(
        b"POST /account HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
    )
    eventually(lambda: front.asgi)
    front.visitor.sendall(body)
    assert re.findall(rb"(/\S+) v1", front.until_closed()) == [b"/account"]
    assert rig.site.seen[-1].body == body


@pytest.mark.parametrize("front", [[1]], indirect=True)
def test_a_connection_is_idle_after_a_hit(front):
    assert front.get("/posts/a")[0] == 200
    assert front.until_closed() == b""


def test_a_visitor_who_reads_nothing_is_not_sent_ever_more(rig, front):
    rig.site.respond = lambda _: page("a" * 1_900_000, content_type="image/png")
    rig.warm("/posts/large")
    for _ in range(20):
        front.send("/posts/large")
        eventually(lambda: not front.call(front.is_looking_up))
        rig.get("/posts/a")
    [connection] = front.state.connections
    assert 0 < front.call(connection.transport.get_write_buffer_size) < 4_000_000


@pytest.mark.parametrize(
    "head",
    [
        *(
            f"GET / HTTP/1.1\r\n{line}"
            for line in ("a: 1\r\nA: 2", "a : 1", "a: 1\r\n b", "a: 1\nb: 2", "a: \0")
        ),
        *(
            f"GET / HTTP/1.1\r\n{name}: 1"
            for name in ("Content-Length", "Transfer-Encoding", "Upgrade", "Expect")
        ),
        *(f"GET / HTTP/1.1\r\n{line}" for line in ("Connection: close", "X_Real_IP: 1", "a: " + "a" * 9000)),
        *(
            "GET / HTTP/1.0",
            "HEAD / HTTP/1.1",
            "GET http://a/ HTTP/1.1",
            "GET /#a HTTP/1.1",
            "GET /é HTTP/1.1",
        ),
        *("GET / HTTP/1.1\n", "GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1", "\r\nGET / HTTP/1.1"),
        "GET / HTTP/1.1" + "".join(f"\r\nx{n}: 1" for n in range(MAX_HEADERS + 1)),
    ],
    ids=lambda head: repr(head[:40]),
)
def test_an_unusual_head_is_left_to_the_parser(head):
    assert read_plain(b"GET / HTTP/1.1\r\nConnection: Keep-Alive\r\nHost: a\r\n\r\n", "", False)
    assert read_plain(f"{head}\r\nHost: a\r\n\r\n".encode(), "", False) is None


def test_only_a_trusted_proxy_is_believed():
    head = b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-Host: other\r\n\r\n"
    assert read_plain(head, "", True).headers == {"host": "a", "x-forwarded-host": "other"}
    assert read_plain(head, "", False) is None


def test_a_stored_header_cannot_add_a_line():
    assert response_head(200, ("a", "1")) == b"HTTP/1.1 200 OK\r\na: 1\r\n"
    assert response_head(200, ("a", "1\r\nb: 2")) is None
