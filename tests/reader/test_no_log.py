"""The proxy with no agent cannot see what a render read. It is right at once, and the map gives it hits."""

import itertools

import pytest

from tests.reader.rig import ANDROID, BROWSER, IPHONE, page
from tests.reader.visits import greeting, visit, warm

IGNORING = 'ignore_headers = ["user-agent", "accept", "accept-language", "referer", "dnt", "sec-gpc"]'
PLAIN_ACCEPT = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
NOT_CHROME = {name: value for name, value in BROWSER.items() if not name.startswith("sec_ch_")}
BROWSERS = [
    BROWSER,
    BROWSER | {"user_agent": ANDROID, "sec_ch_ua_mobile": "?1", "sec_ch_ua_platform": '"Android"'},
    BROWSER | {"user_agent": f"{BROWSER['user_agent']} Edg/141", "sec_ch_ua": '"Microsoft Edge";v="141"'},
    NOT_CHROME | {"user_agent": IPHONE, "accept": PLAIN_ACCEPT, "referer": "https://search.test/"},
    NOT_CHROME
    | {"user_agent": "Mozilla/5.0 (X11; Linux x86_64; rv:144.0) Gecko/20100101 Firefox/144.0"}
    | {"accept": PLAIN_ACCEPT, "dnt": "1", "sec_gpc": "1", "te": "trailers"},
]
LANGUAGE_LISTS = [f"{first}{second},en;q=0.5" for first in "def" for second in "aeru"]


def test_with_ignore_headers_five_browsers_in_twelve_languages_cost_no_more_than_one_visitor(bare):
    bare.restart(IGNORING)
    warm(bare, "/posts/alone")
    cost_of_one = len(bare.site.seen)
    bare.site.seen.clear()
    for browser, languages in itertools.product(BROWSERS, LANGUAGE_LISTS):
        assert bare.get("/posts/a", **browser | {"accept_language": languages}).text == "/posts/a v1"
    assert len(bare.site.seen) == cost_of_one == 2


def test_the_sites_own_vary_outranks_ignore_headers(bare):
    bare.restart(IGNORING)
    bare.site.respond = lambda asked: page(greeting(asked)[2].decode(), vary="Accept-Language")
    assert [warm(bare, accept_language=language) for language in ("fr", "de")] == [{"Bonjour"}, {"Hallo"}]


def test_an_unknown_cookie_goes_to_the_site_and_an_ignored_one_hits(bare):
    warm(bare)
    assert [visit(bare, cookie=cookie).cache for cookie in ("basket=1", "_ga=1")] == ["cookie", "hit"]


def test_a_click_id_reaches_the_site_until_the_map_sets_ignore_query(bare):
    bare.site.respond = lambda asked: page(f"from {asked.parameter('utm_source')}")
    warm(bare)
    response = visit(bare, "/posts/a?utm_source=mail")
    assert (response.text, response.cache) == ("from mail", "query")
    bare.restart('ignore_query = ["utm_*"]', publish=True)
    warm(bare)
    assert visit(bare, "/posts/a?utm_source=mail").cache == "hit"


def test_a_redirect_keeps_the_click_ids_that_the_map_ignores(bare):
    bare.restart('ignore_query = ["utm_*"]', publish=True)
    bare.site.respond = lambda asked: page("", 301, location=f"/posts/b?{asked.query}")
    warm(bare)
    assert visit(bare, "/posts/a?utm_source=x").headers["location"] == "/posts/b?utm_source=x"


@pytest.mark.parametrize("first", ["", "CookieConsent=all"], ids=["no consent first", "consent first"])
def test_a_consent_cookie_counts_if_the_site_varies_on_cookies(bare, first):
    bare.site.respond = lambda asked: page(f"consent: {asked.cookie('CookieConsent')}", vary="Cookie")
    visit(bare, cookie=first)
    for _ in ("before the page is stored", "after"):
        assert [visit(bare, cookie="CookieConsent=all").text for _ in range(3)] == ["consent: all"] * 3
        assert warm(bare, cookie="_ga=1") == {"consent: None"}


def test_a_consent_cookie_hits_if_the_site_does_not_vary_on_cookies(bare):
    warm(bare)
    assert visit(bare, cookie="CookieConsent=all").cache == "hit"


@pytest.mark.parametrize("status", [404, 410])
def test_a_missing_page_may_be_hidden_from_this_address_alone_and_is_not_stored(bare, status):
    def respond(asked):
        return page("the office") if asked.header("x-forwarded-for") == "127.0.0.9" else page(status=status)

    bare.site.respond = respond
    assert [visit(bare).cache for _ in range(3)] == ["address"] * 3
    assert (visit(bare, source="127.0.0.9").text, bare.stored()) == ("the office", [])


def test_a_page_that_says_private_is_rendered_for_each_address(bare):
    bare.site.respond = lambda asked: page(asked.header("x-forwarded-for"), cache_control="private")
    sources = ["127.0.0.2", "127.0.0.3", "127.0.0.2"]
    assert [visit(bare, source=source).text for source in sources] == sources
