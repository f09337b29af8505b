"""A visitor gets what the site would have sent them, though the site tells the cache nothing."""

import gzip
import itertools
import random

import pytest

from tests.reader.rig import ANDROID, BROWSER, CRAWLER, HOST, IPHONE, page
from tests.reader.visits import greeting, told, visit, warm
from tests.waiting import eventually
from unstale import asgi, wsgi
from unstale.fragments import Fragments
from unstale.reader.key import CLIENT

LANGUAGES = [first + second for first in "defhr" for second in "aeru"]
DAY = 86_400


# A new URL


@pytest.mark.parametrize(
    "welcome",
    [page("welcome", 302, location="/", set_cookie="session=1"), page("welcome")],
    ids=["302", "200"],
)
def test_a_link_that_works_once_works_for_its_owner(rig, welcome):
    unused = [welcome]
    rig.site.respond = lambda _: unused.pop() if unused else page("Link invalid")
    assert [visit(rig).text for _ in range(3)] == ["welcome", "Link invalid", "Link invalid"]


def test_a_mail_scanner_that_sends_head_does_not_use_a_link_up(rig):
    assert [rig.get("/posts/a", "HEAD").cache for _ in range(3)] == ["head"] * 3
    assert {seen.method for seen in rig.site.seen} == {"HEAD"}


def test_a_click_tracker_sees_each_visitor_once_and_no_one_else(rig):
    rig.site.respond = lambda _: page(status=302, location="https://elsewhere.test/")
    for number in (2, 3, 4):
        visit(rig, f"/posts/go?utm_source={number}", user_agent=f"agent {number}", source=f"127.0.0.{number}")
    clicks = [
        (s.headers.get("x-forwarded-for", s.client), s.headers["user-agent"], s.query) for s in rig.site.seen
    ]
    assert clicks == [(f"127.0.0.{n}", f"agent {n}", f"utm_source={n}") for n in (2, 3, 4)]


def test_a_page_that_counts_views_and_sets_a_cookie_is_each_visitors_own(rig):
    def respond(seen):
        token = seen.headers.get("cookie", "csrftoken=new")
        return page(seen.headers.get("accept-language", "en"), set_cookie=token)

    rig.restart('ignore_cookies = ["csrftoken"]', publish=True)
    rig.site.respond = respond
    for _ in range(3):
        response = visit(rig, accept_language="de", cookie="csrftoken=mine")
        assert (response.text, response.headers["set-cookie"]) == ("de", "csrftoken=mine")
    assert len(rig.site.seen) == 3


def test_a_url_that_is_asked_for_once_is_never_stored(rig):
    for number in range(20):
        visit(rig, f"/posts/a?junk={number}")
    assert (rig.stored(), len(rig.site.seen)) == ([], 20)


def test_a_url_is_not_new_again_after_a_change_or_a_release(rig, monkeypatch):
    warm(rig)
    rig.change("a")
    assert [visit(rig).cache for _ in range(2)] == ["miss", "hit"]
    monkeypatch.setenv("UNSTALE_RELEASE", "the next")
    rig.restart()
    rig.site.seen.clear()
    warm(rig)
    assert rig.site.seen[0].headers["x-forwarded-for"] == CLIENT


def test_a_url_that_stops_being_storable_is_new_again(rig, monkeypatch):
    monkeypatch.setattr("unstale.reader.response.SKIP_SECONDS", 0.001)
    warm(rig)
    rig.change("a")
    rig.site.respond = lambda _: page(status=403)
    rig.site.seen.clear()
    assert [visit(rig).status for _ in range(4)] == [403] * 4
    assert sum("user-agent" not in seen.headers for seen in rig.site.seen) == 1


def test_an_outage_that_meets_a_render_from_the_key_is_not_asked_again(rig):
    warm(rig)
    rig.change("a")
    rig.site.seen.clear()
    rig.site.respond = lambda _: page("busy", 503, retry_after="5")
    response = visit(rig)
    assert (response.status, response.text, response.headers["retry-after"]) == (503, "busy", "5")
    assert (response.cache, len(rig.site.seen)) == ("error", 1)


def test_a_site_that_is_closed_to_all_but_its_staff_is_open_to_them(make_rig):
    def site(environ, start_response):
        start_response("200 OK" if not closed or environ["REMOTE_ADDR"] == "127.0.0.1" else "503 Closed", [])
        return [b"a page"]

    rig, closed = make_rig("wsgi"), False
    rig.front.app = wsgi.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    warm(rig)
    rig.change("a")
    closed = True
    assert visit(rig).status == 200


def test_a_nonce_is_never_shared(rig):
    nonces = itertools.count()
    rig.site.respond = lambda _: page(content_security_policy=f"script-src 'nonce-{next(nonces)}'")
    assert [visit(rig).cache for _ in range(3)] == ["nonce"] * 3
    rig.site.respond = lambda _: page(
        """<meta http-equiv="Content-Security-Policy" content="script-src 'nonce-1'">"""
    )
    assert visit(rig, "/posts/b").cache == "nonce"


# Headers


def test_a_header_that_we_do_not_know_reaches_the_site_and_has_its_own_copy(rig):
    def respond(seen):
        cors = (
            {"access_control_allow_origin": seen.headers["origin"], "vary": "Origin"}
            if "origin" in seen.headers
            else {}
        )
        return page(
            repr(
                [seen.headers.get(name) for name in ("hx-request", "x-new")]
                + ["json" in seen.headers.get("accept", "")]
            ),
            **cors,
        )

    rig.site.respond = respond
    assert warm(rig) == {"[None, None, False]"}
    assert warm(rig, hx_request="true") == {"['true', None, False]"}
    assert warm(rig, x_new="1") == {"[None, '1', False]"}
    assert warm(rig, accept="application/json") == {"[None, None, True]"}
    responses = [visit(rig, origin="https://friend.test") for _ in range(3)]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {
        "https://friend.test"
    }
    assert (responses[-1].cache, visit(rig).headers["access-control-allow-origin"]) == ("hit", None)


def test_what_proxies_and_tracers_add_splits_nothing(rig):
    warm(rig)
    names = [
        "referer",
        "traceparent",
        "x_request_id",
        "x_amzn_trace_id",
        "cf_ray",
        "via",
        "x_real_ip",
        "baggage",
    ]
    assert visit(rig, **dict.fromkeys(names, "1")).cache == "hit"


def test_a_header_that_splits_pages_too_finely_is_named_and_can_be_ignored(rig, notices):
    warm(rig)
    for number in range(20):
        visit(rig, x_edge_ray=str(number))
    assert (told(notices, "too-many-variants"), len(rig.stored())) == ([["x-edge-ray"]], 1)
    rig.restart('ignore_headers = ["X-Edge-*", "Accept-Language"]')
    warm(rig)
    assert visit(rig, x_edge_ray="new", accept_language="th").cache == "hit"


def test_a_get_that_stands_for_another_method_goes_to_the_site(rig):
    warm(rig)
    assert visit(rig, x_http_method_override="DELETE").cache == "method"


# Kinds of visitor


@pytest.mark.parametrize("order", [("en", "fr", "de"), ("fr", "en", "de")])
def test_a_site_that_reads_the_language_and_sends_no_vary_is_served_rightly(rig, notices, order):
    rig.site.respond = greeting
    for _ in ("at first", "after a change"):
        assert {language: warm(rig, accept_language=language) for language in order} == {
            "en": {"Hello"}, "fr": {"Bonjour"}, "de": {"Hallo"}
        }  # fmt: skip
        rig.change("a")
    warm(rig, accept_language="fr")
    copies = rig.stored()
    assert warm(rig, accept_language="fr", user_agent=IPHONE) == {"Bonjour"}
    assert (rig.stored(), notices) == (copies, [])  # the device was not blamed


def test_a_header_that_the_proxy_would_drop_clears_no_kind(rig, notices):
    rig.site.respond = greeting
    warm(rig, accept_language="en")
    visit(rig, accept_language="fr", connection="accept-language")
    assert warm(rig, accept_language="fr") == {"Bonjour"}


def test_a_site_that_reads_the_device_keeps_a_copy_for_each_class(rig, notices):
    rig.site.respond = lambda seen: page("small" if "Mobile" in seen.headers.get("user-agent", "") else "big")
    assert [warm(rig, user_agent=agent) for agent in (CRAWLER, IPHONE)] == [{"big"}, {"small"}]
    copies = rig.stored()
    assert warm(rig, user_agent=ANDROID, accept_language="th") == {"small"}
    assert rig.stored() == copies


def test_a_site_that_tells_phones_apart_is_served_rightly(rig, notices):
    def respond(seen):
        agent = seen.headers.get("user-agent", "")
        return page(next((store for store in ("iPhone", "Android") if store in agent), "none"))

    rig.site.respond = respond
    for _ in range(2):
        assert [warm(rig, user_agent=agent) for agent in (IPHONE, ANDROID, CRAWLER)] == [
            {"iPhone"},
            {"Android"},
            {"none"},
        ]


def test_a_site_that_answers_curl_in_its_own_way_is_served_rightly(rig, notices):
    rig.site.respond = lambda seen: page("plain" if "curl" in seen.headers.get("user-agent", "") else "html")
    for _ in range(2):
        assert {rig.get("/posts/a", user_agent="curl/8").text for _ in range(5)} == {"plain"}
        rig.settle()
        assert rig.warm("/posts/a", user_agent="curl/8").text == "plain"
        assert warm(rig) == {"html"}


def test_a_redirect_for_one_country_is_for_that_country_alone(rig, notices):
    rig.site.respond = lambda seen: (
        page("", 302, location="/fr") if seen.headers.get("cf-ipcountry") == "FR" else page()
    )
    warm(rig, cf_ipcountry="GB")
    assert [visit(rig, cf_ipcountry="FR").status for _ in range(3)] == [302] * 3
    assert warm(rig, cf_ipcountry="GB") == {"a page"}


def test_a_site_that_ignores_its_visitors_keeps_one_copy_and_costs_one_check_a_kind(rig, notices):
    for language in LANGUAGES * 3:
        visit(rig, accept_language=f"{language},en;q=0.5")
    assert (len(rig.stored()), len(rig.site.seen)) == (1, 1 + len(LANGUAGES))
    rig.change("a")
    assert [visit(rig, accept_language=f"{language},en;q=0.5").cache for language in LANGUAGES] == [
        "miss"
    ] + ["hit"] * 19
    for language in LANGUAGES:
        visit(rig, accept_language=language)
    assert told(notices, "needless-checks") == [["accept-language"]]


@pytest.mark.parametrize("kind", ["wsgi", "asgi"])
def test_under_a_middleware_what_the_site_never_reads_costs_no_check(make_rig, kind):
    from flask import Flask
    from starlette.applications import Starlette
    from starlette.responses import HTMLResponse
    from starlette.routing import Route

    rig, renders, flask = make_rig(kind), [], Flask(__name__)
    flask.get("/posts/a")(lambda: renders.append(1) or "a page")
    starlette = Starlette(routes=[Route("/posts/a", lambda _: renders.append(1) or HTMLResponse("a page"))])
    driver, site = (wsgi, flask) if kind == "wsgi" else (asgi, starlette)
    rig.front.app = driver.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    for language, agent in itertools.product(LANGUAGES, (IPHONE, CRAWLER)):
        assert visit(rig, accept_language=language, user_agent=agent, cookie="anything=1").text == "a page"
    assert len(renders) == 2


def test_under_a_middleware_a_page_that_reads_the_referer_is_right_for_each(make_rig, clock):
    def site(environ, start_response):
        start_response("200 OK", [])
        return [b"back to search" if "search" in environ.get("HTTP_REFERER", "") else b"a page"]

    rig = make_rig("wsgi")
    rig.listen()
    rig.front.app = wsgi.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    assert [warm(rig, referer=place) for place in ("/", "/search", "/")] == [
        {"a page"},
        {"back to search"},
        {"a page"},
    ]


def test_a_page_that_is_hidden_from_all_but_one_address_is_shown_to_it(rig, notices):
    def respond(seen):
        address = seen.headers["x-forwarded-for"] if rig.kind == "proxy" else seen.client
        return page("the office") if address == "127.0.0.9" else page("not found", 404)

    rig.site.respond = respond
    for target, sources in (("/posts/a", (2, 2, 2, 3, 9, 9, 2, 9)), ("/posts/b", (9, 9, 9, 2, 2, 9, 2))):
        statuses = [visit(rig, target, source=f"127.0.0.{source}").status for source in sources]
        assert statuses == [200 if source == 9 else 404 for source in sources]


def test_a_page_that_depends_on_what_no_key_can_hold_is_not_stored(rig, notices):
    rig.site.respond = lambda seen: page(f"back to {seen.headers.get('referer')}")
    assert [visit(rig, referer=str(number)).text for number in range(12)] == [
        f"back to {n}" for n in range(12)
    ]
    assert visit(rig).cache == "request-matters"
    assert told(notices, "request-matters") == [[f"http://{HOST}/posts/a"]]


def test_neither_a_release_nor_a_lucky_check_gives_such_a_page_a_long_life(rig, clock, notices, monkeypatch):
    rig.site.respond = lambda seen: page(f"back to {seen.headers.get('referer')}")
    while visit(rig, referer=str(len(rig.site.seen))).cache != "request-matters":
        assert len(rig.site.seen) < 50
    assert rig.stored() == []
    monkeypatch.setenv("UNSTALE_RELEASE", "the next")
    rig.restart()
    assert visit(rig).cache == "request-matters"


def test_a_click_id_that_a_page_repeats_does_not_get_the_page_barred(rig, notices):
    rig.site.respond = lambda seen: page(f"next={seen.query}")
    warm(rig)
    assert visit(rig, "/posts/a?utm_source=mail", accept_language="th").cache == "new-url"
    assert visit(rig, accept_language="th").cache == "hit"


# Pages that are due


def test_a_steady_page_costs_six_renders_in_its_first_day(rig, clock, notices):
    elapsed = 0
    while elapsed < DAY:
        assert visit(rig).text == "/posts/a v1"
        clock.skip(step := max(1, elapsed // 5))
        elapsed += step
    assert (len(rig.site.seen), notices) == (6, [])


def test_a_forgotten_input_heals_within_the_bound_and_is_reported(rig, clock, notices):
    warm(rig)
    rig.site.version = 2
    assert visit(rig).text == "/posts/a v1"
    clock.skip(30)
    responses = [visit(rig), visit(rig)]
    assert [(r.text, r.cache) for r in responses] == [("/posts/a v2", "new-url"), ("/posts/a v2", "hit")]
    assert told(notices, "missed-input") == [[f"http://{HOST}/posts/a", "- /posts/a v1", "+ /posts/a v2"]]
    rig.site.version = 3
    clock.skip(30)  # its life has begun again
    assert visit(rig).text == "/posts/a v3"


def test_a_change_that_a_commit_explains_is_not_reported(rig, clock, notices):
    warm(rig)
    clock.skip(30)
    rig.site.respond = lambda _: (rig.site.version == 1 and rig.change("a"), page("new"))[1]
    assert warm(rig) == {"new"}
    assert notices == []


@pytest.mark.parametrize("status", [403, 410])
def test_a_link_that_has_expired_is_refused_within_the_bound(rig, clock, notices, status):
    warm(rig)
    rig.site.respond = lambda _: page("expired", status)
    clock.skip(30)
    assert [visit(rig).status for _ in range(3)] == [status] * 3
    assert told(notices, "missed-input")


def test_an_error_inside_a_200_is_gone_within_the_bound(rig, clock, notices):
    rig.site.respond = lambda _: page(iter([b"<h1>", b"Something went wrong"]))
    warm(rig)
    rig.site.respond = lambda _: page(iter([b"<h1>", b"Fine"]))
    clock.skip(30)
    assert warm(rig) == {"<h1>Fine"}


def test_one_stale_page_that_had_earned_a_long_life_makes_its_route_due(rig, clock, notices):
    for target, rest in (("/posts/a", 100), ("/posts/b", 1000)):
        warm(rig, target)
        clock.skip(rest)
        assert visit(rig, target).cache == "new-url"
    rig.site.version = 2
    assert [visit(rig, f"/posts/{slug}").text for slug in "bab"] == [
        "/posts/b v1",
        "/posts/a v2",
        "/posts/b v2",
    ]


def test_others_get_hits_during_a_check(rig, clock, notices, pool):
    warm(rig)
    clock.skip(30)
    others = []
    rig.site.respond = lambda _: (others.append(rig.get("/posts/a", **BROWSER).cache), page("/posts/a v1"))[1]
    assert (visit(rig).cache, others) == ("new-url", ["hit"])


def test_one_visitor_whose_cookie_the_site_renews_does_not_get_the_page_barred(rig, clock, notices):
    rig.site.respond = lambda seen: page(**{"set_cookie": "_ga=good"} if "cookie" in seen.headers else {})
    rig.warm("/posts/a")
    clock.skip(30)
    assert rig.get("/posts/a", cookie="_ga=bad").headers["set-cookie"] == "_ga=good"
    rig.settle()
    assert [rig.get("/posts/a").cache for _ in range(2)] == ["new-url", "hit"]


def test_a_site_that_fails_during_a_check_loses_no_page(rig, clock, notices):
    warm(rig)
    clock.skip(30)
    for status in (429, 503):
        rig.site.respond = lambda _, status=status: page(status=status)
        assert visit(rig).status == status
    assert (len(rig.stored()), notices) == (1, [])


def test_a_page_that_differs_every_time_stays_on_the_short_life_and_is_keyed_by_kind(rig, clock, notices):
    counter = itertools.count()
    rig.site.respond = lambda seen: page(greeting(seen)[2].decode() + f"<i>{next(counter)}</i>")
    for language, word in (("en", "Hello"), ("fr", "Bonjour")):
        assert {text.partition("<")[0] for text in warm(rig, accept_language=language)} == {word}
    for _ in range(3):
        shown = visit(rig, accept_language="fr").text
        clock.skip(30)
        assert shown not in warm(rig, accept_language="fr")
    assert {notice.reason for notice in eventually(lambda: notices)} == {"unsteady"}


def test_a_route_that_accepts_the_unseen_is_never_due(rig, clock, notices):
    counter = itertools.count()
    rig.site.respond = lambda _: page(str(next(counter)))
    warm(rig, "/kept/a")
    clock.skip(3000)
    assert (visit(rig, "/kept/a").cache, notices) == ("hit", [])


def test_nothing_of_a_visitors_own_response_is_kept_or_reported(rig, clock, notices):
    rig.site.respond = lambda seen: page(f"v{rig.site.version} {seen.headers.get('referer', '')}")
    warm(rig)
    rig.site.version = 2
    clock.skip(30)
    assert visit(rig, referer="a secret").text == "v2 a secret"
    assert "secret" not in repr(eventually(lambda: notices))


def test_compression_is_no_difference(rig, clock, notices):
    def respond(seen):
        if "gzip" not in seen.headers.get("accept-encoding", ""):
            return page("a page")
        return page(iter([gzip.compress(b"a page", mtime=len(rig.site.seen))]), content_encoding="gzip")

    rig.site.respond = respond
    assert warm(rig) == {"a page"}
    clock.skip(30)
    assert ([visit(rig).cache for _ in range(2)], len(rig.site.seen), notices) == (
        ["new-url", "hit"],
        3,
        [],
    )


def test_the_order_of_a_streams_parts_raises_no_alarm_and_that_of_a_list_heals(rig, clock, notices):
    parts, shuffle = [b"<p>%d</p>" % number for number in range(8)], random.Random(1).sample
    rig.site.respond = lambda _: page(iter(shuffle(parts, 8)))
    warm(rig)
    clock.skip(30)
    assert visit(rig).cache == "new-url"
    clock.skip(100)
    assert visit(rig).cache == "hit"
    rig.site.respond = lambda _: page(iter(parts))
    clock.skip(200)
    assert (warm(rig), notices) == ({b"".join(parts).decode()}, [])


def test_a_fragment_heals_too(make_rig, clock):
    rig = make_rig("wsgi")
    notices, fragments = rig.listen(), Fragments(config=rig.config, redis_url=rig.redis_url)
    assert [fragments.get_or_render("/posts/a", text.strip) for text in ("old", "new")] == ["old", "old"]
    clock.skip(30)
    assert [fragments.get_or_render("/posts/a", text.strip) for text in ("new", "newer")] == ["new", "new"]
    assert told(notices, "missed-input")[0][1:] == ["- old", "+ new"]
