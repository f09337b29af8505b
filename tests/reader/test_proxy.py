"""What only the proxy has to get right."""

import asyncio
import socket
from contextlib import suppress
from http.client import HTTPConnection
from threading import Barrier, Event, Thread

import aiohttp
import pytest

from tests.reader.rig import HOST, opened, page
from tests.waiting import eventually
from unstale.demo.servers import free_port


@pytest.fixture
def rig(make_rig):
    return make_rig("proxy")


def point_at(rig, port):
    origin = rig.origin
    rig.origin = type("Elsewhere", (), {"port": port})
    rig.restart()
    rig.origin = origin


def test_a_passed_request_arrives_as_it_was_sent(rig):
    rig.get("//other.test/a%2Fb/../c?x=%7e+1&&y", "DELETE", connection="x-hop", x_hop="1", x_kept="1")
    (seen,) = rig.site.seen
    assert (seen.method, seen.path, seen.query) == ("DELETE", "//other.test/a/b/../c", "x=%7e+1&&y")
    assert (seen.headers["host"], seen.headers["x-kept"]) == (HOST, "1")
    assert not {"x-hop", "user-agent", "accept", "content-type"} & seen.headers.keys()


def test_the_site_hears_forwarded_headers_only_from_trusted_proxies(rig):
    rig.restart('trusted_proxies = ["127.0.0.1"]')
    claims = {"x_forwarded_for": "10.0.0.1", "x_forwarded_proto": "https", "x_real_ip": "10.0.0.1"}
    for source in ("127.0.0.1", "127.0.0.7"):
        rig.get("/account", source=source, **claims)
    assert [[seen.headers.get(name.replace("_", "-")) for name in claims] for seen in rig.site.seen] == [
        ["10.0.0.1", "https", "10.0.0.1"],
        ["127.0.0.7", "http", None],
    ]


def test_one_visitors_cookies_are_not_kept_for_the_next(rig):
    rig.site.respond = lambda _: (200, [("set-cookie", "a=1"), ("set-cookie", "b=2")], b"")
    assert rig.get("/account").headers.get_all("set-cookie") == ["a=1", "b=2"]
    rig.get("/account")
    assert "cookie" not in rig.site.seen[-1].headers


def test_writes_and_credentials_never_share_a_connection_to_the_site(rig):
    ports = []

    async def site(scope, receive, send):
        ports.append(scope["client"][1])
        await rig.site.asgi(scope, receive, send)

    rig.origin.app = site
    for method, headers in [("GET", {}), ("POST", {}), ("GET", {"authorization": "NTLM ann"}), ("GET", {})]:
        rig.get("/account", method, **headers)
    assert [port == ports[0] for port in ports] == [True, False, False, True]


def test_answers_with_no_body_leave_the_connection_usable(rig):
    rig.site.respond = lambda seen: page("", 304) if seen.path == "/same" else page()
    connection = HTTPConnection("127.0.0.1", rig.port, timeout=60)
    for method, target, body in [
        ("GET", "/same", b""),
        ("HEAD", "/account", b""),
        ("GET", "/account", b"a page"),
    ]:
        connection.request(method, target)
        assert connection.getresponse().read() == body
    connection.close()


def test_an_upload_reaches_the_site_before_it_ends(rig):
    arrived = Event()

    async def site(scope, receive, send):
        await receive()
        arrived.set()
        await rig.site.asgi(scope, receive, send)

    def parts():
        yield b"first"
        assert arrived.wait(60)
        yield b"second"

    rig.origin.app = site
    assert rig.get("/upload", "POST", parts()).status == 200
    assert rig.site.seen[0].body == b"second"


def test_a_visitor_who_leaves_a_stream_frees_the_site(rig):
    freed = Event()

    async def site(_, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"hello\n", "more_body": True})
        while (await receive())["type"] != "http.disconnect":
            pass
        freed.set()

    rig.origin.app = site
    with opened(rig.port, "/events") as response:
        response.readline()
    assert freed.wait(60)


def test_a_websocket_goes_both_ways(rig):
    async def site(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept", "subprotocol": scope["subprotocols"][-1]})
        await send({"type": "websocket.send", "text": dict(scope["headers"])[b"cookie"].decode()})
        await send({"type": "websocket.send", "bytes": (await receive())["bytes"][::-1]})
        await send({"type": "websocket.close", "code": 4001})

    async def talk():
        url, options = (
            f"ws://127.0.0.1:{rig.port}/posts/a",
            {"protocols": ["a", "b"], "headers": {"cookie": "s=1"}},
        )
        async with aiohttp.ClientSession() as session, session.ws_connect(url, **options) as socket:
            await socket.send_bytes(b"abc")
            return socket.protocol, [message.data async for message in socket], socket.close_code

    rig.origin.app = site
    assert asyncio.run(talk()) == ("b", ["s=1", b"cba"], 4001)


def test_a_site_that_is_down_or_silent_is_an_error_and_its_pages_are_still_served(rig):
    rig.warm("/posts/a")
    point_at(rig, free_port())
    assert [rig.get(target).status for target in ("/posts/a", "/posts/b", "/account")] == [200, 502, 502]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(rig, silent.getsockname()[1])
        rig.front.app.app.seconds = 0.1
        assert rig.get("/posts/c").status == 504


@pytest.mark.parametrize(("stalls", "status"), [(True, 504), (False, 502)])
def test_a_page_that_stalls_or_breaks_is_asked_for_once(rig, caplog, stalls, status):
    async def site(scope, receive, send):
        asked.append(scope)
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"4")]})
        await send({"type": "http.response.body", "body": b"ha", "more_body": True})
        while stalls and (await receive())["type"] != "http.disconnect":
            pass

    rig.warm("/posts/a")
    rig.change("a")
    rig.origin.app, asked = site, []
    rig.front.app.app.seconds = 1 if stalls else 60
    assert (rig.get("/posts/a").status, len(eventually(lambda: asked))) == (status, 1)
    assert not any(record.exc_info for record in caplog.records if record.name.startswith("unstale"))


def test_an_origin_that_is_the_proxy_does_not_loop(rig):
    point_at(rig, rig.port)
    assert rig.get("/posts/a").status == 508


def test_a_body_that_ends_with_its_connection_is_not_stored(rig):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n<html>perhaps half")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=answer, daemon=True).start()
        point_at(rig, listener.getsockname()[1])
        response = rig.get("/posts/a")
    assert (response.text, response.cache, rig.stored()) == ("<html>perhaps half", "unframed", [])


def test_what_only_a_middleware_or_the_site_can_know_is_not_cached(rig):
    assert rig.get("/recorded/a").cache == "no-agent"
    assert rig.get("/posts/a+b").cache == "ambiguous-url"
    assert rig.get("/posts/%FF").cache == "ambiguous-url"


def test_a_write_that_the_site_drops_is_not_sent_again(rig):
    methods = []

    def drop():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, connection.makefile("rb") as lines:
                    methods.append(lines.readline().split()[0])
                    while lines.readline().strip():
                        pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=drop, daemon=True).start()
        point_at(rig, listener.getsockname()[1])
        assert rig.get("/account", "PUT", b"all of it").status == 502
        assert rig.get("/account", "DELETE").status == 502
    assert methods == [b"PUT", b"DELETE"]


def test_a_read_is_answered_though_the_site_closes_all_its_idle_connections_as_it_comes(rig, pool):
    crowd, asked = Barrier(3, timeout=60), []

    def answer_once(connection):
        with connection:
            asked.append(connection.recv(65536))
            if len(asked) <= crowd.parties:
                crowd.wait()
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nfine")
            connection.recv(65536)

    def accept():
        with suppress(OSError):
            while True:
                Thread(target=answer_once, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=accept, daemon=True).start()
        point_at(rig, listener.getsockname()[1])
        assert {response.text for response in pool.map(rig.get, ["/account?a=%7e"] * 3)} == {"fine"}
        rig.settle()
        assert rig.get("/account?a=%7e").text == "fine"
    assert asked[3].replace(b"Connection: close\r\n", b"") == asked[0]
