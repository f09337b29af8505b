"""The key holds what the render read, so each visitor gets what the site would have sent them.

These sites have a render log. Those that hide what they read are in test_no_log.py.
"""

import itertools

import pytest
from flask import Flask
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

from tests.reader.rig import ANDROID, BROWSER, CRAWLER, IPHONE, page
from tests.reader.visits import greeting, outdate, visit, warm
from unstale import asgi, wsgi
from unstale.reader.key import CLIENT

LANGUAGES = [first + second for first in "def" for second in "aeru"]


# Headers


def test_a_page_that_reads_nothing_has_one_copy_for_all(watched):
    for language, agent in itertools.product(LANGUAGES, (IPHONE, CRAWLER)):
        headers = {"accept_language": language, "user_agent": agent, "referer": language, "cookie": "any=1"}
        assert visit(watched, f"/posts/a?gclid={language}", **headers).text == "/posts/a v1"
    assert (len(watched.site.seen), len(watched.stored())) == (2, 1)


@pytest.mark.parametrize("kind", ["wsgi", "asgi"])
def test_a_frameworks_own_parsing_splits_no_page(make_rig, kind):
    rig, renders, flask = make_rig(kind), [], Flask(__name__)
    flask.get("/posts/a")(lambda: renders.append(1) or "a page")
    starlette = Starlette(routes=[Route("/posts/a", lambda _: renders.append(1) or HTMLResponse("a page"))])
    driver, site = (wsgi, flask) if kind == "wsgi" else (asgi, starlette)
    rig.front.app = driver.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    for language, agent in itertools.product(LANGUAGES, (IPHONE, CRAWLER)):
        assert visit(rig, accept_language=language, user_agent=agent, cookie="anything=1").text == "a page"
    assert len(renders) == 2


def test_a_page_has_a_copy_for_each_value_of_a_header_that_was_looked_up(watched):
    watched.site.respond = lambda asked: page(f"for {asked.header('x-theme')}")
    for value in ("dark", "light"):
        assert warm(watched, x_theme=value) == {f"for {value}"}
    response = visit(watched, user_agent=IPHONE, x_theme="dark")
    assert (response.text, response.cache, len(watched.site.seen)) == ("for dark", "hit", 4)


def test_a_header_that_was_looked_up_and_absent_counts_too(watched):
    watched.site.respond = lambda asked: page("part" if asked.header("hx-request") else "whole")
    assert [warm(watched), warm(watched, hx_request="true"), warm(watched)] == [
        {"whole"},
        {"part"},
        {"whole"},
    ]


def test_a_header_that_is_looked_up_only_for_some_visitors_is_right_for_all(watched):
    def respond(asked):
        return greeting(asked) if asked.header("cf-ipcountry") == "CH" else page("abroad")

    watched.site.respond = respond
    visitors = [("GB", "en"), ("CH", "fr"), ("CH", "de"), ("GB", "de"), ("CH", "fr")]
    texts = [warm(watched, cf_ipcountry=country, accept_language=language) for country, language in visitors]
    assert texts == [{"abroad"}, {"Bonjour"}, {"Hallo"}, {"abroad"}, {"Bonjour"}]


def test_one_crawler_is_refused_and_another_admitted(rig):
    rig.site.reads_all_headers = False
    rig.site.respond = lambda asked: page(
        status=403 if "GPTBot" in (asked.header("user-agent") or "") else 200
    )
    for _ in range(3):
        assert [visit(rig, user_agent=agent).status for agent in (CRAWLER, "GPTBot/1.2")] == [200, 403]
    assert visit(rig, user_agent=CRAWLER).cache == "hit"


def test_each_operating_system_is_offered_its_own_download(rig):
    def respond(asked):
        agent = asked.header("user-agent") or ""
        return page(next((system for system in ("iPhone", "Android", "X11") if system in agent), "none"))

    rig.site.reads_all_headers, rig.site.respond = False, respond
    for _ in ("at first", "after a change"):
        texts = [warm(rig, user_agent=agent) for agent in (IPHONE, ANDROID, BROWSER["user_agent"], "curl/8")]
        assert texts == [{"iPhone"}, {"Android"}, {"X11"}, {"none"}]
        rig.change("a")


def test_a_browser_that_takes_webp_gets_it_though_one_without_came_first(rig):
    rig.site.reads_all_headers = False
    rig.site.respond = lambda asked: page("WebP" if "webp" in (asked.header("accept") or "") else "JPEG")
    assert [warm(rig, accept="text/html,*/*"), warm(rig)] == [{"JPEG"}, {"WebP"}]


def test_a_page_that_gains_its_first_translation_is_shown_in_it_though_it_sends_no_vary(rig):
    rig.site.reads_all_headers = False
    rig.site.respond = lambda asked: greeting(asked) if rig.site.version > 1 else page("Hello")
    assert [warm(rig, accept_language=language) for language in ("en", "fr")] == [{"Hello"}, {"Hello"}]
    rig.change("a")
    assert [warm(rig, accept_language=language) for language in ("fr", "en")] == [{"Bonjour"}, {"Hello"}]


def test_a_stream_that_only_moves_its_selected_option_is_right_for_each_country(rig):
    def options(asked):
        yield b"<select>"
        for country in ("DE", "FR"):
            selected = " selected" * (asked.header("cf-ipcountry") == country)
            yield f"<option{selected}>{country}</option>".encode()

    rig.site.reads_all_headers, rig.site.respond = False, lambda asked: page(options(asked))
    assert warm(rig, cf_ipcountry="DE") == {"<select><option selected>DE</option><option>FR</option>"}
    assert warm(rig, cf_ipcountry="FR") == {"<select><option>DE</option><option selected>FR</option>"}


def test_a_redirect_for_one_country_is_for_that_country_alone(watched):
    def respond(asked):
        return page("", 302, location="/fr") if asked.header("cf-ipcountry") == "FR" else page()

    watched.site.respond = respond
    warm(watched, cf_ipcountry="GB")
    assert [visit(watched, cf_ipcountry="FR").status for _ in range(3)] == [302] * 3
    assert visit(watched, cf_ipcountry="GB").cache == "hit"


def test_a_new_lookup_costs_one_extra_render_once(watched):
    outdate(watched)
    watched.site.respond = greeting
    costs = []
    for language, text in [("fr", "Bonjour"), ("fr", "Bonjour"), ("de", "Hallo"), ("de", "Hallo")]:
        watched.site.seen.clear()
        assert visit(watched, accept_language=language).text == text
        costs.append(len(watched.site.seen))
    assert costs == [2, 1, 1, 1]


def test_a_new_process_learns_the_lookups_from_redis(watched):
    watched.site.respond = greeting
    warm(watched, accept_language="fr")
    watched.restart()
    response = visit(watched, accept_language="fr")
    assert (response.text, response.cache) == ("Bonjour", "hit")


def test_two_releases_side_by_side_do_not_undo_what_the_other_has_learnt(rig, monkeypatch):
    readers = []
    rig.site.reads_all_headers = False
    for release, respond, text in (("old", greeting, "Bonjour"), ("new", lambda _: page("Hi"), "Hi")):
        monkeypatch.setenv("UNSTALE_RELEASE", release)
        rig.restart()
        rig.site.respond = respond
        readers.append((rig.front.app, respond, text))
        assert warm(rig, accept_language="fr") == {text}
    for rig.front.app, rig.site.respond, text in readers * 2:
        assert warm(rig, accept_language="fr") == {text}
    for rig.front.app, _, text in readers:
        response = visit(rig, accept_language="fr")
        assert (response.text, response.cache) == (text, "hit")


# Headers as a whole


def test_a_page_that_read_the_headers_as_a_whole_has_a_copy_for_each_kind_of_visitor(rig):
    rig.site.respond = lambda asked: page(f"for {asked.headers.get('referer')}")
    assert [warm(rig, referer=value) for value in ("a", "b", "a")] == [{"for a"}, {"for b"}, {"for a"}]


def test_an_answer_for_another_origin_is_for_that_origin_alone(rig):
    def respond(asked):
        origin = asked.header("origin")
        return page(access_control_allow_origin=origin, vary="Origin") if origin else page()

    rig.site.reads_all_headers, rig.site.respond = False, respond
    warm(rig)
    responses = [visit(rig, origin="https://friend.test") for _ in range(3)]
    assert {r.headers["access-control-allow-origin"] for r in responses} == {"https://friend.test"}
    assert (responses[-1].cache, visit(rig).headers["access-control-allow-origin"]) == ("hit", None)


def test_a_header_that_the_proxy_would_drop_spoils_no_one_elses_page(rig):
    rig.site.respond = greeting
    for _ in range(3):
        visit(rig, accept_language="fr", connection="accept-language")
    assert warm(rig, accept_language="fr") == {"Bonjour"}


# Cookies


@pytest.mark.parametrize("first", ["", "session=ann"], ids=["a guest first", "a member first"])
def test_the_holders_of_a_cookie_that_was_looked_up_go_to_the_site_and_others_hit(watched, first):
    watched.site.respond = lambda asked: page(f"hello {asked.cookie('session')}")
    visit(watched, cookie=first)
    assert warm(watched, cookie="basket=1") == {"hello None"}
    watched.site.seen.clear()
    response = visit(watched, cookie="basket=1; session=bob")
    assert (response.text, response.cache, len(watched.site.seen)) == ("hello bob", "cookie", 1)


def test_a_cookie_that_was_looked_up_counts_though_the_map_ignores_it(watched):
    watched.site.respond = lambda asked: page(f"client {asked.cookie('_ga')}")
    warm(watched)
    assert visit(watched, cookie="_ga=7").text == "client 7"


def test_a_cookie_of_vary_cookies_has_a_copy_for_each_value(watched):
    watched.site.respond = lambda asked: page(f"in {asked.cookie('theme')}")
    for theme in ("dark", "light", "dark"):
        assert warm(watched, "/themed/a", cookie=f"theme={theme}") == {f"in {theme}"}
    assert len(watched.stored()) == 2


# The query


def test_a_click_id_reaches_the_page_that_looks_it_up(watched):
    watched.site.respond = lambda asked: page(f"<input value={asked.parameter('utm_source')}>")
    for source in ("mail", "feed"):  # before the page is stored, and after
        watched.site.seen.clear()
        response = visit(watched, f"/posts/a?utm_source={source}")
        assert (response.text, response.cache) == (f"<input value={source}>", "query")
        assert len(watched.site.seen) == 1
        assert warm(watched) == {"<input value=None>"}


def test_a_click_id_that_the_site_keeps_in_a_cookie_is_kept(watched):
    def respond(asked):
        click = asked.parameter("gclid")
        return page(set_cookie=f"gclid={click}") if click else page()

    watched.site.respond = respond
    warm(watched)
    cookies = [visit(watched, f"/posts/a?gclid={click}").headers["set-cookie"] for click in "abc"]
    assert (cookies, visit(watched).cache) == (["gclid=a", "gclid=b", "gclid=c"], "hit")


def test_a_page_that_looks_up_only_other_parameters_hits_for_those_with_a_click_id(watched):
    watched.site.respond = lambda asked: page(f"page {asked.parameter('page')}")
    assert warm(watched, "/posts/a?page=2&gclid=a") == {"page 2"}
    assert visit(watched, "/posts/a?utm_source=mail&page=2").cache == "hit"
    assert watched.site.seen[-1].query == "page=2"


def test_a_page_that_uses_the_query_as_a_whole_is_rendered_for_those_with_a_click_id(watched):
    watched.site.respond = lambda asked: page(f"next={asked.query}")
    warm(watched)
    response = visit(watched, "/posts/a?fbclid=9")
    assert (response.text, response.cache, visit(watched).cache) == ("next=fbclid=9", "query", "hit")


# The client's address


def address(asked):
    return asked.header("x-forwarded-for") or asked.client


def test_a_page_that_reads_the_address_is_never_stored_or_rendered_from_its_key(watched):
    watched.site.respond = lambda asked: page("the office" if address(asked) == "127.0.0.9" else "outside")
    responses = [visit(watched, source=f"127.0.0.{source}") for source in (2, 2, 9, 2)]
    assert [response.text for response in responses] == ["outside", "outside", "the office", "outside"]
    assert ({response.cache for response in responses}, watched.stored()) == ({"address"}, [])
    assert len(watched.site.seen) == 4


def test_a_page_that_begins_to_read_the_address_never_shows_ours(watched):
    outdate(watched)
    watched.site.respond = lambda asked: page(f"you are {address(asked)}")
    assert [visit(watched, source="127.0.0.9").text for _ in range(2)] == ["you are 127.0.0.9"] * 2
    assert [seen.headers.get("x-forwarded-for") == CLIENT for seen in watched.site.seen] == [
        True,
        False,
        False,
    ]
    assert watched.stored() == []


def test_a_page_that_is_hidden_from_all_but_one_address_is_shown_to_it(watched):
    def respond(asked):
        return page("the office") if address(asked) == "127.0.0.9" else page("not found", 404)

    watched.site.respond = respond
    for target, sources in (("/posts/a", (2, 2, 2, 3, 9, 9, 2, 9)), ("/posts/b", (9, 9, 9, 2, 2, 9, 2))):
        responses = [visit(watched, target, source=f"127.0.0.{source}") for source in sources]
        assert [response.status for response in responses] == [
            200 if source == 9 else 404 for source in sources
        ]
        assert {response.cache for response in responses} == {"address"}


@pytest.mark.parametrize("status", [404, 410])
def test_a_missing_page_is_stored_when_its_log_rules_out_the_address(watched, status):
    watched.site.respond = lambda _: page("gone", status)
    assert (warm(watched), visit(watched, source="127.0.0.9").cache) == ({"gone"}, "hit")
