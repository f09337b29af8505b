"""What was rendered for one visitor never reaches another."""

from ipaddress import ip_address

import pytest

from tests.reader.rig import HOST, page
from unstale.reader.key import CLIENT
from unstale.reader.orders import Order, sign

PERSONAL = [
    "User-Agent",
    "Referer",
    "Accept-Language",
    "From",
    "X-Real-IP",
    "X-Forwarded-For",
    "CF-IPCountry",
]


def test_a_page_for_someone_logged_in_is_neither_stored_nor_taken_from_the_cache(rig):
    rig.site.respond = lambda seen: page(f"hello {seen.headers.get('cookie', 'stranger')}")
    for _ in ("before the page is stored", "after"):
        response = rig.get("/posts/a", cookie="_ga=1; session=ann")
        assert (response.text, response.cache) == ("hello _ga=1; session=ann", "cookie")
        assert rig.warm("/posts/a").text == "hello stranger"


def test_a_stored_page_is_rendered_with_nothing_of_whoever_asked_that_it_does_not_read(watched):
    headers = dict.fromkeys(PERSONAL, "ann") | {"cookie": "_ga=ann; session=ann"}
    for outcome in ("new-url", "miss", "hit"):
        assert watched.get("/posts/a?utm_source=ann", source="127.0.0.7", **headers).cache == outcome
    assert "ann" not in repr(watched.site.seen[-1])
    assert watched.site.seen[-1].headers["x-forwarded-for"] == CLIENT
    assert watched.kind == "proxy" or watched.site.seen[-1].client == CLIENT


def test_with_no_log_it_is_rendered_with_no_address_or_cookie_of_theirs(bare):
    headers = dict.fromkeys(("From", "X-Real-IP", "X-Forwarded-For"), "ann") | {"cookie": "_ga=ann"}
    for outcome in ("new-url", "miss", "hit"):
        assert bare.get("/posts/a", source="127.0.0.7", **headers).cache == outcome
    assert "ann" not in repr(bare.site.seen[-1])
    assert bare.site.seen[-1].headers["x-forwarded-for"] == CLIENT


def test_what_a_site_shows_to_its_own_network_is_not_stored_for_everyone(rig):
    def respond(seen):
        address = seen.headers.get("x-forwarded-for", seen.client)
        return page("drafts" if ip_address(address).is_private else "published")

    rig.site.respond = respond
    responses = [rig.get("/posts/a") for _ in range(4)]
    texts, last = [response.text for response in responses], responses[-1].cache
    if rig.kind == "proxy":  # with no log, only `private` could tell it that the address matters
        assert (texts, last) == (["drafts", "published", "published", "published"], "hit")
    else:
        assert (texts, last, rig.stored()) == (["drafts"] * 4, "address", [])


def test_a_request_with_a_credential_goes_to_the_site(rig):
    rig.warm("/posts/a")
    assert rig.get("/posts/a", authorization="ann").cache == "authorization"
    assert rig.get("/posts/a", x_api_key="ann").cache == "header"
    assert rig.site.seen[-1].headers["x-api-key"] == "ann"


def test_a_credential_that_a_route_varies_on_has_a_copy_to_itself(rig):
    rig.site.respond = lambda seen: page(seen.headers.get("x-api-key", "none"))
    assert [rig.warm("/themed/a", x_api_key=key).text for key in ("ann", "bob")] == ["ann", "bob"]
    assert rig.warm("/themed/a").text == "none"
    assert "ann" not in "".join(rig.stored())


def test_a_response_that_is_not_for_sharing_is_rendered_for_the_visitors_own_request(rig):
    responses = [
        ("set-cookie", {"set_cookie": "csrf=1"}),
        ("cache-control", {"cache_control": "max-age=5, Private"}),
        ("status", {"status": 302, "location": "/login"}),
    ]
    for number, (reason, options) in enumerate(responses):
        rig.site.respond = lambda seen, options=options: page(seen.headers.get("x-who", "no one"), **options)
        rig.site.seen.clear()
        for visitor in ("ann", "bob"):
            response = rig.get(f"/posts/{number}", x_who=visitor)
            assert (response.text, response.cache) == (visitor, reason)
        assert len(rig.site.seen) == 2
    assert rig.stored() == []


def test_a_render_from_the_key_that_cannot_be_stored_reaches_no_one(rig):
    rig.introduce("/posts/a", referer="ann")
    rig.site.respond = lambda seen: page(seen.headers.get("referer", "no one"), set_cookie="session=1")
    response = rig.get("/posts/a", referer="ann")
    assert (response.text, response.cache, len(rig.site.seen)) == ("ann", "set-cookie", 2)


def test_a_site_that_fails_without_the_visitors_headers_still_answers(rig):
    rig.site.respond = lambda seen: page(seen.headers["user-agent"])
    assert [rig.get("/posts/a", user_agent="ann").text for _ in range(2)] == ["ann"] * 2
    assert rig.warm("/posts/a", user_agent="ann").text == "ann"


@pytest.mark.parametrize("answer", [page(status=302, location="/", set_cookie="session=1"), page(status=503)])
def test_a_sign_in_link_or_an_overloaded_site_is_not_asked_twice(rig, answer):
    rig.site.respond = lambda _: answer
    response = rig.get("/posts/once")
    assert (response.status, len(rig.site.seen)) == (answer[0], 1)
    assert response.headers["set-cookie"] == dict(answer[1]).get("set-cookie")


def test_a_front_page_that_picks_a_language_picks_the_visitors_own(rig):
    def respond(seen):
        language = seen.headers.get("accept-language", "en")
        return page(status=307, location=f"/{language}", set_cookie=f"language={language}")

    rig.site.respond = respond
    assert rig.get("/", accept_language="he").headers["set-cookie"] == "language=he"


def test_hosts_and_schemes_have_their_own_pages(rig):
    rig.restart('trusted_proxies = ["127.0.0.1"]')

    def respond(seen):
        get = seen.headers.get
        return page(f"{get('x-forwarded-proto', 'http')}://{get('x-forwarded-host', get('host'))}")

    rig.site.respond = respond
    assert rig.warm("/posts/a").text == f"http://{HOST}"
    assert rig.warm("/posts/a", host="b.test:8080").text == "http://b.test:8080"
    assert rig.warm("/posts/a", x_forwarded_proto="https", x_forwarded_host="c.test").text == "https://c.test"
    assert rig.kind == "proxy" or rig.site.seen[-1].scheme == "https"
    assert rig.get("/posts/a", forwarded='for=1.2.3.4;proto=https;host="c.test"').cache == "hit"
    assert len(rig.change("a")) == 3


def test_forwarded_headers_from_a_stranger_shape_no_stored_page(rig):
    rig.restart('trusted_proxies = ["127.0.0.1"]')
    rig.site.respond = lambda seen: page(str(any("evil" in seen.headers.get(name, "") for name in read)))
    read = ("host", "forwarded", "x-forwarded-host", "x-forwarded-prefix")
    claims = {"x_forwarded_host": "evil.test", "forwarded": "host=evil.test", "x_forwarded_prefix": "/evil"}
    for name, value in (claims | {"x_forwarded_proto": "https"}).items():
        for _ in range(3):
            rig.get("/posts/a", source="127.0.0.7", **{name: value})
    assert rig.warm("/posts/a").text == "False"
    assert rig.stored() == [f"{HOST}/posts/a"]


def test_a_forged_order_is_an_ordinary_request_and_never_reaches_the_site(rig):
    forged = sign(Order(f"{HOST}/posts/b", b"", store=True), b"a guess")
    for header in (forged, "é.", ""):
        assert rig.get("/posts/a", unstale_order=header).text == "/posts/a v1"
        rig.get("/posts/a", unstale_order=header, cookie="session=1")
    assert len(rig.site.seen) == 5
    assert not any("unstale-order" in seen.headers for seen in rig.site.seen)


@pytest.mark.parametrize(
    ("kind", "attached"),
    [
        ("asgi", {"user": "ann"}),
        ("asgi", {"session": {}}),
        ("asgi", {"state": {"tenant": "ann"}}),
        ("asgi", {"extensions": {"tls": {"client_cert_chain": ["ann"]}}}),
        ("wsgi", {"REMOTE_USER": "ann"}),
        ("wsgi", {"SSL_CLIENT_S_DN": "ann"}),
        ("wsgi", {"shop.customer": object()}),
    ],
)
def test_what_an_outer_layer_attached_keeps_a_request_out_of_the_cache(make_rig, kind, attached):
    rig = make_rig(kind)
    rig.warm("/posts/a")
    inner = rig.front.app
    rig.front.app = lambda request, *rest: inner(request | attached, *rest)
    assert rig.get("/posts/a").cache == "identity"


@pytest.mark.parametrize(("kind", "name"), [("asgi", "root_path"), ("wsgi", "SCRIPT_NAME")])
def test_a_mounted_site_is_matched_by_its_whole_path_and_keyed_by_its_root(make_rig, kind, name):
    rig = make_rig(kind)
    rig.warm("/posts/a")
    inner = rig.front.app
    mounted = {name: "/posts"} | ({"PATH_INFO": "/a"} if kind == "wsgi" else {})
    rig.front.app = lambda request, *rest: inner(request | mounted, *rest)
    assert [rig.get("/posts/a").cache for _ in range(2)] == ["new-url", "miss"]
    assert rig.site.seen[-1].path == ("/a" if kind == "wsgi" else "/posts/a")
    assert len(rig.change("a")) == 2


@pytest.mark.parametrize(("kind", "name"), [("asgi", "path"), ("wsgi", "PATH_INFO")])
def test_a_path_that_an_outer_layer_rewrote_is_keyed_as_the_site_sees_it(make_rig, kind, name):
    rig = make_rig(kind)
    inner = rig.front.app
    rig.front.app = lambda request, *rest: inner(request | {name: "/posts/b"}, *rest)
    rig.warm("/posts/a")
    assert rig.change("b") == [f"{HOST}/posts/b"]
