"""`unstale proxy` speaks HTTP as RFC 9110 and RFC 9112 say. Both the visitor and the site are raw sockets."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Event, Thread

import pytest

from tests.harness import HOST, patient
from tests.reader.rig import ROUTES, fetch
from tests.waiting import eventually

PAGE = b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 6\r\n\r\na page"
HANDSHAKE = (
    "connection: upgrade",
    "upgrade: websocket",
    "sec-websocket-version: 13",
    f"sec-websocket-key: {'A' * 22}==",
)


class Handler(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while lines := list(iter(lambda: self.rfile.readline().decode().strip(), "")):
                self.server.heads.append(lines)
                self.server.respond(self.connection)


@pytest.fixture(scope="module")
def server():
    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(server):
    """`respond` writes each answer to the connection, and `heads` has the lines of each request."""
    server.heads, server.respond = [], lambda connection: connection.sendall(PAGE)
    return server


@pytest.fixture(scope="module")
def process(server, redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    settings = f'origin = "http://127.0.0.1:{server.server_address[1]}"\ntrusted_proxies = ["127.0.0.1"]'
    (folder / "unstale.toml").write_text(f"{settings}\n{ROUTES}")
    env = {name: value for name, value in os.environ.items() if not name.startswith("UNSTALE_")}
    env["REDIS_URL"] = patient(redis_server.url())
    command = [sys.executable, "-m", "unstale", "proxy", "--listen=127.0.0.1:0", "--origin-timeout=600"]
    log = folder / "log"
    with log.open("a") as output, subprocess.Popen(command, cwd=folder, env=env, stderr=output) as process:
        try:
            yield int(eventually(lambda: re.search(r" on 127.0.0.1:(\d+)", log.read_text()), 60)[1]), log
        finally:
            process.kill()


@pytest.fixture
def port(process, site, make_rig):
    make_rig("proxy")  # which plays the worker, so that pages can be stored
    port, log = process
    yield port
    text = log.read_text()
    log.write_text("")
    assert "Traceback" not in text, text


@pytest.fixture
def visit(port):
    def visit(*requests):
        visitor = cleanup.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        visitor.sendall(b"".join(requests))
        return visitor

    with ExitStack() as cleanup:
        yield visit


def head(target, *fields, host=HOST, version="1.1"):
    hosts = [] if host is None else [f"host: {host}"]
    return "\r\n".join([f"GET {target} HTTP/{version}", *hosts, *fields, "", ""]).encode()


def until_closed(visitor):
    return b"".join(iter(lambda: visitor.recv(1 << 20), b""))


def until(ending, visitor):
    data = b""
    while not data.endswith(ending):
        byte = visitor.recv(1)
        assert byte, data
        data += byte
    return data


def statuses(data):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+) ", data)]


def warm(port, target, **headers):
    eventually(lambda: fetch(port, target, **headers).cache == "hit")


# Which host is meant


@pytest.mark.parametrize(
    ("target", "path", "host"),
    [
        ("http://right.test/account?a=%7e", "/account?a=%7e", "right.test"),
        ("HTTP://right.test:81?a=1", "/?a=1", "right.test:81"),
        ("https://[2001:db8::1]", "/", "[2001:db8::1]"),
    ],
)
@pytest.mark.parametrize("fields", [(), HANDSHAKE], ids=["plain", "websocket"])
def test_the_site_gets_the_host_of_an_absolute_target(site, visit, target, path, host, fields):
    until(b"a page", visit(head(target, *fields, host="wrong.test")))
    line, *headers = site.heads[0]
    assert line == f"GET {path} HTTP/1.1"
    assert {f"host: {host}", f"x-forwarded-host: {host}", "x-forwarded-proto: http"} <= set(headers)
    assert "wrong.test" not in str(headers)


def test_an_absolute_target_gets_the_stored_page_of_its_own_host(port, visit):
    def is_hit(target, host):
        return b"unstale; hit" in until(
            b"a page", visit(head(target, "accept-encoding: identity", host=host))
        )

    warm(port, "/posts/a")
    assert is_hit(f"http://{HOST}/posts/a", "other.test")
    assert not is_hit("http://other.test/posts/a", HOST)


BAD_HOSTS = {
    "none": {"host": None},
    "two": {"host": f"{HOST}\r\nHost: other.test"},
    "the same twice": {"host": f"{HOST}\r\nhost: {HOST}"},
    "two in HTTP/1.0": {"host": f"{HOST}\r\nhost: other.test", "version": "1.0"},
    **{repr(host): {"host": host} for host in ("", "a, b", "a/b", "ann@a", "a:b", ":80", "[::1", "é")},
}


@pytest.mark.parametrize("bad", BAD_HOSTS.values(), ids=BAD_HOSTS)
def test_a_request_without_one_valid_host_is_refused(site, port, visit, bad):
    warm(port, "/posts/a")
    site.heads.clear()
    for request in (
        head("/account", **bad),
        head(f"http://{HOST}/account", **bad),
        head("/socket", *HANDSHAKE, **bad),
        head("/posts/a", "accept-encoding: identity", f"x-forwarded-host: {HOST}", **bad),  # else a hit
    ):
        assert statuses(until(b"\r\n", visit(request))) == [400], request
    assert site.heads == []


@pytest.mark.parametrize("target", ["http://ann@a.test/", "http:///account", "ftp://a.test/"])
def test_an_absolute_target_that_names_no_website_is_refused(visit, target):
    assert statuses(until(b"\r\n", visit(head(target)))) == [400]


@pytest.mark.parametrize("host", ["my_site", "A.test.:", "192.0.2.1:80", "[::1]:80", "a.test \t"])
def test_an_unusual_host_is_left_to_the_site(visit, host):
    assert statuses(until(b"\r\n", visit(head("/account", host=host)))) == [200]


def test_http_1_0_needs_no_host(site, visit):
    assert until_closed(visit(head("/account", host=None, version="1.0"))).endswith(b"a page")
    assert "x-forwarded-host" not in str(site.heads)


# HTTP/1.0


class Stream:
    """A site that sends the first part of a body, and the rest when it is told to."""

    def __init__(self, rest=b"4\r\nlast\r\n0\r\n\r\n"):
        self.rest, self.go_on = rest, Event()

    def __call__(self, connection):
        connection.sendall(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        connection.sendall(b"6\r\nfirst \r\n")
        self.go_on.wait(60)
        connection.sendall(self.rest)
        connection.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("target", ["/account", "/posts/a"])
def test_http_1_0_gets_a_stream_as_it_comes_and_without_chunks(site, visit, target):
    site.respond = stream = Stream()
    visitor = visit(head(target, "connection: keep-alive", version="1.0"))
    assert b"transfer-encoding" not in until(b"\r\n\r\n", visitor)
    assert until(b"first ", visitor) == b"first "
    stream.go_on.set()
    assert until_closed(visitor) == b"last"


def test_http_1_0_gets_all_of_a_long_stream(site, visit):
    site.respond = stream = Stream(b"10000\r\n%b\r\n" % bytes(0x10000) * 100 + b"0\r\n\r\n")
    stream.go_on.set()
    assert until_closed(visit(head("/account", version="1.0"))).count(0) == 100 * 0x10000


def test_http_1_0_can_tell_that_a_stream_broke_off(site, visit):
    site.respond = stream = Stream(rest=b"")
    visitor = visit(head("/account", version="1.0"))
    until(b"first ", visitor)
    stream.go_on.set()
    with pytest.raises(ConnectionResetError):
        until_closed(visitor)


def test_http_1_0_is_never_told_to_continue(visit):
    assert statuses(until_closed(visit(head("/account", "expect: 100-continue", version="1.0")))) == [200]


# A visitor who closes their half of the connection


def half_closed(visitor):
    visitor.shutdown(socket.SHUT_WR)
    return visitor


def test_a_visitor_who_half_closes_gets_a_hit(port, visit):
    warm(port, "/posts/a")
    for _ in range(20):  # the close may come during the look-up, or after it
        answer = until_closed(half_closed(visit(head("/posts/a", "accept-encoding: identity"))))
        assert b"unstale; hit" in answer and answer.endswith(b"a page")


@pytest.mark.parametrize("rest", [b"", b"GET /unfinished"])
def test_a_visitor_who_half_closes_gets_an_answer_to_each_whole_request(visit, rest):
    visitor = half_closed(visit(head("/posts/a"), head("/account"), head("/account"), rest))
    assert statuses(until_closed(visitor)) == [200, 200, 200]


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_visitor_who_half_closes_gets_a_slow_answer_unchanged(site, visit, version):
    go_on = Event()
    site.respond = lambda connection: go_on.wait(60) and connection.sendall(PAGE)
    visitor = half_closed(visit(head("/account", version=version)))
    start = visitor.recv(100)  # by which the proxy tests whether they are still there
    go_on.set()
    answer = start + until_closed(visitor)
    assert answer.startswith(b"HTTP/1.1 200 OK\r\n") and answer.endswith(b"\r\n\r\na page")


def test_a_visitor_who_half_closes_during_a_stream_gets_the_rest(site, port, visit):
    site.respond = stream = Stream()
    visitor = visit(head("/account"))
    until(b"first \r\n", visitor)
    half_closed(visitor)
    until_closed(half_closed(visit()))  # by now the proxy has seen both closes
    stream.go_on.set()
    assert until_closed(visitor) == b"4\r\nlast\r\n0\r\n\r\n"


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("when", ["before the answer", "in a stream"])
def test_a_visitor_who_has_really_gone_frees_the_site(site, visit, version, when):
    left, freed = Event(), Event()

    def respond(connection):
        if when == "in a stream":
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nfirst")
            left.wait(60)
            connection.sendall(b"second")
        with suppress(ConnectionError):
            connection.recv(1)
        freed.set()

    site.respond = respond
    visitor = visit(head("/account", version=version))
    eventually(lambda: site.heads)
    if when == "in a stream":
        until(b"first" if version == "1.0" else b"first\r\n", visitor)
    visitor.close()
    left.set()
    assert freed.wait(60)


# Interim responses

HINTS = b"HTTP/1.1 103 Early Hints\r\nlink: </a.css>; rel=preload\r\n\r\n"


@pytest.mark.parametrize("target", ["/account", "/posts/a"])
def test_early_hints_reach_the_visitor_before_the_page_is_ready(site, visit, target):
    go_on = Event()

    def respond(connection):
        connection.sendall(HINTS)
        go_on.wait(60)
        connection.sendall(PAGE)

    site.respond = respond
    visitor = visit(head(target))
    assert until(b"\r\n\r\n", visitor) == HINTS
    go_on.set()
    assert statuses(until(b"a page", visitor)) == [200]


def test_each_request_gets_its_own_interim_responses_without_their_hop_by_hop_headers(site, visit):
    processing = b"HTTP/1.1 102 Processing\r\nconnection: x-hop\r\nx-hop: 1\r\n\r\n"
    site.respond = lambda connection: connection.sendall(processing + HINTS + PAGE)
    answers = until_closed(half_closed(visit(head("/account"), head("/account"))))
    assert statuses(answers) == [102, 103, 200] * 2
    assert b"x-hop" not in answers


def test_http_1_0_gets_no_interim_response(site, visit):
    site.respond = lambda connection: connection.sendall(HINTS + PAGE)
    assert statuses(until_closed(visit(head("/account", version="1.0")))) == [200]


def test_an_interim_response_is_no_part_of_the_stored_page(site, visit):
    def hit():
        answer = until(b"a page", visit(head("/posts/a")))
        return answer if b"unstale; hit" in answer else None

    site.respond = lambda connection: connection.sendall(HINTS + PAGE)
    answer = eventually(hit)
    assert statuses(answer) == [200] and b"a.css" not in answer


def test_a_switch_of_protocols_that_no_one_asked_for_is_an_error(site, visit):
    switch = b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"
    site.respond = lambda connection: connection.sendall(switch)
    assert statuses(until(b"\r\n", visit(head("/account")))) == [502]
