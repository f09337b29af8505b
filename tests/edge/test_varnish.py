"""The VCL that `unstale edge` prints, in a real Varnish."""

import secrets
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.edge.maps import TRUSTED, edge_line
from tests.edge.servers import TOKEN, Varnish, is_from_varnish
from tests.reader.rig import BROWSER, fetch, page
from tests.waiting import eventually
from unstale.daemon.edge import varnish
from unstale.daemon.edge.service import PurgeFailed
from unstale.reader.edge_rules import page_key

ANALYTICS = "_ga=GA1.1.5; _ga_X1=GS2; OptanonConsent=a=1&b=2"


class Front:
    def __init__(self, rig, server):
        self.rig, self.site, self.server = rig, rig.site, server

    def get(self, target, method="GET", body=None, **headers):
        return fetch(self.server.port, target, method, body, **headers)

    def is_kept(self, target, **headers):
        return is_from_varnish(self.get(target, **headers).headers)

    def warm(self, target, **headers):
        eventually(lambda: self.is_kept(target, **headers))

    def stays_with_the_reader(self, target, **headers):
        return not any(self.is_kept(target, **headers) for _ in range(6))


@pytest.fixture
def make_front(make_rig, varnish_for):
    def make_front(cookies=""):
        rig = make_rig("asgi")
        rig.site.reads_all_headers = False
        rig.restart(TRUSTED + edge_line(more=cookies))
        return Front(rig, varnish_for(rig.config, rig.port))

    return make_front


@pytest.fixture
def front(make_front):
    return make_front()


def test_browsers_share_a_copy_and_keep_nothing(front):
    front.site.respond = lambda asked: page(f"{asked.cookie('sessionid')} " * 200, vary="Cookie")
    front.warm("/kept/a", **BROWSER)
    hit = front.get("/kept/a", **BROWSER | {"user_agent": "another", "cookie": ANALYTICS})
    assert is_from_varnish(hit.headers) and hit.text == "None " * 200
    assert hit.headers["cache-control"] == "no-cache"
    assert not {"surrogate-control", "surrogate-key", "xkey"} & set(map(str.lower, hit.headers))
    assert front.get("/kept/a", if_none_match=hit.headers["etag"], **BROWSER).status == 304
    assert front.get("/kept/a").content.decode() == hit.text  # for a client with no gzip


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Basic YTpi"},
        {"x_api_key": "k"},  # though a route has it in `vary`
        {"x_envoy_auth_user": "ann"},
        {"x_never_heard_of": "a: b"},
        {"unstale_unknown": "Authorization: Basic YTpi"},
        {"cookie": f"{ANALYTICS}; sessionid=ann"},
        {"cookie": "nameless"},
        {"accept": "text/event-stream"},
        {"range": "bytes=0-1"},
    ],
)
def test_credentials_and_all_that_is_unknown_are_passed_on_as_they_came(front, headers):
    front.warm("/kept/a")
    passed = front.get("/kept/a", **headers).headers
    assert not is_from_varnish(passed) and "surrogate-control" not in passed
    front.get("/no-route", **headers)
    seen = front.site.seen[-1].headers
    assert {name: seen.get(name.replace("_", "-")) for name in headers} == headers
    assert "authorization" in headers or "authorization" not in seen


def test_as_many_harmless_cookies_as_fit_in_a_header_are_no_obstacle(front):
    front.warm("/kept/a")
    assert front.is_kept("/kept/a", cookie="_ga=1;" * 1300)
    assert not front.is_kept("/kept/a", cookie="_ga=1;" * 1300 + "id=1")


def test_with_a_list_of_cookies_only_those_are_passed_on(make_front):
    front = make_front('cookies = ["sessionid", "wp_*"]')
    front.site.respond = lambda asked: page(f"{asked.cookie(asked.path.rpartition('/')[2])}")
    front.warm("/kept/sessionid")
    assert front.is_kept("/kept/sessionid", cookie="cart=1; my_sessionid=1")
    assert not front.is_kept("/kept/sessionid", cookie="cart=1; wp_user=1")
    assert front.get("/kept/sessionid", cookie="cart=1;sessionid=ann").text == "ann"
    assert front.stays_with_the_reader("/kept/cart")
    assert front.get("/kept/cart", cookie="cart=full").text == "full"


def raw(front, *lines):
    with socket.create_connection(("127.0.0.1", front.server.port), timeout=60) as connection:
        connection.sendall("\r\n".join(["GET /kept/a HTTP/1.0", "Host: site.test", *lines, "", ""]).encode())
        return connection.makefile("rb").read().decode().partition("\r\n\r\n")[2]


def test_a_page_with_a_nonce_is_never_kept(front):
    def respond(_):
        nonce = secrets.token_urlsafe(16)
        return page(
            f'<script nonce="{nonce}"></script>', content_security_policy=f"script-src 'nonce-{nonce}'"
        )

    front.site.respond = respond
    front.rig.warm("/kept/a")
    assert "surrogate-key" not in front.rig.get("/kept/a").headers
    assert len({front.get("/kept/a").text for _ in range(5)}) == 5


def test_a_header_on_two_lines_gives_no_one_else_its_page(front):
    front.site.respond = lambda asked: page(f"{asked.header('accept-language')} {asked.cookie('id')}")
    for _ in range(5):
        assert raw(front, "Accept-Language: en", "Accept-Language: fr") == "en, fr None"
    front.warm("/kept/a", accept_language="en")
    assert front.get("/kept/a", accept_language="en").text == "en None"
    assert raw(front, "Accept-Language: en", "Cookie: _ga=1", "Cookie: id=ann") == "en ann"


def test_each_scheme_and_host_has_its_own_copy(front):
    front.site.respond = lambda asked: page(f"{asked.scheme} {asked.header('host')}")
    sites = [{}, {"x_forwarded_proto": "https"}, {"x_forwarded_host": "other.test"}, {"host": "third.test"}]
    for headers in sites:
        front.warm("/kept/a", **headers)
    texts = [front.get("/kept/a", **headers).text for headers in sites]
    assert texts == ["http site.test", "https site.test", "http other.test", "http third.test"]


def test_a_sites_own_lifetime_counts_only_for_what_is_public_and_has_no_route(front):
    own = {"cache_control": "public, max-age=600", "surrogate_control": "max-age=600"}
    front.site.respond = lambda asked: page(f"{asked.parameter('gclid')}", **own)
    front.warm("/style.css")
    assert front.stays_with_the_reader("/posts/a?gclid=1")
    front.site.respond = lambda _: page()
    assert front.stays_with_the_reader("/no-route")


@pytest.mark.parametrize("header", [(b"set-cookie", b"id=ann"), (b"cache-control", b"private")])
def test_a_hit_that_something_around_the_reader_made_personal_is_not_kept(front, header):
    front.rig.warm("/kept/a")
    reader = front.rig.front.app

    async def outer_middleware(scope, receive, send):
        async def add_header(message):
            await send(
                message | {"headers": [*message["headers"], header]} if "headers" in message else message
            )

        await reader(scope, receive, add_header)

    front.rig.front.app = outer_middleware
    assert front.stays_with_the_reader("/kept/a")


def test_a_websocket_passes_through(front):
    async def echo(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "hello"})
        await receive()

    front.rig.front.app = echo
    lines = ["GET /kept/a HTTP/1.1", "Host: site.test", "Connection: Upgrade", "Upgrade: websocket"]
    lines += ["Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", "", ""]
    with socket.create_connection(("127.0.0.1", front.server.port), timeout=60) as connection:
        connection.sendall("\r\n".join(lines).encode())
        with connection.makefile("rb") as answer:
            assert b" 101 " in answer.readline()
            while answer.readline().strip():
                pass
            assert answer.read(7) == b"\x81\x05hello"


def test_a_head_reaches_the_site_as_a_head(front):
    front.get("/kept/once", "HEAD")
    assert [seen.method for seen in front.site.seen] == ["HEAD"]


def test_a_post_reaches_the_site_with_its_body(front):
    front.warm("/kept/a")
    front.get("/kept/a", "POST", b"a comment")
    assert front.site.seen[-1].body == b"a comment"


def test_a_purge_takes_every_copy_of_its_urls_and_no_other(front):
    front.site.respond = lambda asked: page(f"{asked.header('accept-language')}")
    copies = [("/kept/a", "en"), ("/kept/a", "fr"), ("/kept/a?utm_source=mail", "en"), ("/kept/b", "en")]
    for target, language in copies:
        front.warm(target, accept_language=language)
    others = (page_key(f"site.test/{number}") for number in range(varnish.VARNISH.most_keys - 1))
    front.server.purge(*others, page_key("site.test/kept/a#variant"))
    kept = [front.is_kept(target, accept_language=language) for target, language in copies]
    assert kept == [False, False, False, True]


@pytest.mark.parametrize("authorization", [None, "", "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", TOKEN])
def test_only_the_tokens_holder_can_purge_even_from_this_machine(front, authorization):
    front.warm("/kept/a")
    headers = {} if authorization is None else {"authorization": authorization}
    assert front.get("/", "PURGE", surrogate_key="unstale", **headers).status == 403
    assert front.is_kept("/kept/a")


def test_a_varnish_with_no_token_lets_no_one_purge(front):
    with Varnish(varnish.configuration(front.rig.config, ("127.0.0.1", front.rig.port)), token="") as server:
        for authorization in ("Bearer", "Bearer "):
            assert fetch(server.port, "/", "PURGE", authorization=authorization).status == 403


def test_an_answer_from_anything_but_our_vcl_is_no_purge(front):
    with pytest.raises(PurgeFailed, match="Load the VCL"):
        varnish.purge(f"http://127.0.0.1:{front.rig.port}", TOKEN, ["unstale"])


def test_a_page_that_took_too_long_to_arrive_is_not_kept(front):
    """Both purges of a drop may have come and gone meanwhile."""
    front.rig.warm("/kept/a")
    reader, has_read, may_send = front.rig.front.app, threading.Event(), threading.Event()

    async def slow_reader(scope, receive, send):
        async def send_late(message):
            has_read.set()
            may_send.wait(60)
            await send(message)

        await reader(scope, receive, send_late)

    front.rig.front.app = slow_reader
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(front.get, "/kept/a")
        has_read.wait(60)
        front.rig.change("a")
        time.sleep(varnish.SLOWEST_FILL_SECONDS)
        may_send.set()
        assert late.result().text == "/kept/a v1"
    assert front.get("/kept/a").text == "/kept/a v2"


def test_with_no_purge_at_all_a_copy_ends_with_the_confirmation(front):
    front.rig.warm("/kept/a")

    def is_kept_briefly():
        front.rig.session.confirm(front.rig.session.now(), 2.5)
        return front.is_kept("/kept/a")

    eventually(is_kept_briefly)
    front.rig.change("a")
    time.sleep(2.5)
    assert front.get("/kept/a").text == "/kept/a v2"
