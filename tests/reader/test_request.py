"""Who goes straight to the site, and what of the others' requests their keys hold."""

import pytest

from tests.reader.offline import key, reason, visitor
from tests.reader.rig import BROWSER, HOST
from unstale.reader.key import MAX_HEADER_BYTES
from unstale.reader.lookups import Lookups
from unstale.recording.log import ALL

TRUSTING = 'trusted_proxies = ["127.0.0.1"]'
ALL_HEADERS = Lookups(headers=frozenset({ALL}))
CREDENTIALS = """Proxy-Authorization X-Api-Key X-Auth-Request-Email Remote-User X-Forwarded-User
    Cf-Access-Jwt-Assertion X-Amzn-Oidc-Data X-CSRF-Token X-Client-Cert"""


@pytest.mark.parametrize("name", CREDENTIALS.split())
def test_a_request_with_a_credential_goes_to_the_site(name):
    found = visitor(settings=TRUSTING, **{name: "ann"})
    assert (reason(found), found.detail) == ("header", name.lower())


@pytest.mark.parametrize(
    ("sent", "why"),
    [
        ({"authorization": "Basic YTpi"}, "authorization"),
        ({"method": "POST"}, "method"),
        ({"x_http_method_override": "DELETE"}, "method"),
        ({"range": "bytes=0-1"}, "special-request"),
        ({"content_length": "5"}, "special-request"),
        ({"accept": "text/event-stream"}, "stream"),
    ],
)
def test_so_does_one_that_asks_for_something_other_than_the_page(sent, why):
    assert reason(visitor(**sent)) == why


def test_a_browsers_own_headers_are_no_credentials_and_split_no_page():
    assert key(**BROWSER, dnt="1", cf_ray="1", cache_control="no-cache", pragma="no-cache") is key()


@pytest.mark.parametrize("name", ["accept-language", "referer", "cf-ipcountry", "x-theme", "sec-fetch-site"])
def test_the_key_holds_the_exact_value_of_a_header_that_was_looked_up_and_no_other(name):
    lookups = Lookups(headers=frozenset({name}))
    keys = [key(lookups=lookups, user_agent="any", **{name: value}) for value in ("fr", "fr-CH", "FR")]
    assert [found.held for found in keys] == [{name: "fr"}, {name: "fr-CH"}, {name: "FR"}]
    assert len({found.address.name for found in keys}) == 3


@pytest.mark.parametrize(
    "name", ["user-agent", "accept", "accept-language", "referer", "cf-ipcountry", "x-new"]
)
def test_after_a_read_of_all_headers_it_holds_each_that_tells_visitors_apart(name):
    assert key(lookups=ALL_HEADERS, **{name: "a"}).held == {name: "a"}


def test_what_proxies_and_tracers_add_splits_nothing():
    names = ["traceparent", "x_request_id", "x_amzn_trace_id", "cf_ray", "via", "x_real_ip", "baggage"]
    assert key(lookups=ALL_HEADERS, x_shop="a", **dict.fromkeys(names, "1")).held == {"x-shop": "a"}


def test_a_header_that_splits_pages_too_finely_can_be_ignored():
    sent = {"x_edge_ray": "1", "accept_language": "th", "x_shop": "a"}
    assert len(key(lookups=ALL_HEADERS, **sent).held) == 3
    ignoring = 'ignore_headers = ["X-Edge-*", "Accept-Language"]'
    assert key(settings=ignoring, lookups=ALL_HEADERS, **sent).held == {"x-shop": "a"}


def test_a_key_holds_headers_up_to_a_limit():
    room = MAX_HEADER_BYTES - len("x-device")
    assert [reason(key("/themed/a", x_device="x" * size)) for size in (room, room + 1)] == [None, "header"]


def test_the_key_holds_a_cookie_of_vary_cookies_and_no_other():
    assert key("/themed/a", cookie="_ga=1; theme=dark; basket=2").held == {"cookie": "theme=dark"}
    assert reason(visitor("/themed/a", cookie="theme=dark; theme=light")) == "cookie"


@pytest.mark.parametrize(
    ("sent", "url"),
    [
        ({"host": "b.test:8080"}, "http://b.test:8080/posts/a"),
        ({"x_forwarded_proto": "https"}, f"https://{HOST}/posts/a"),
        ({"x_forwarded_proto": "https", "x_forwarded_host": "c.test:443"}, "https://c.test/posts/a"),
        ({"forwarded": 'for=1.2.3.4;proto=https;host="c.test"'}, "https://c.test/posts/a"),
    ],
)
def test_the_key_has_the_scheme_and_the_host_that_a_trusted_proxy_names(sent, url):
    assert key(settings=TRUSTING, **sent).url == url


@pytest.mark.parametrize(
    "sent", [{"x_forwarded_host": "c.test"}, {"x_forwarded_proto": "https"}, {"forwarded": "host=c.test"}]
)
def test_a_stranger_who_names_another_goes_to_the_site(sent):
    assert reason(visitor(settings=TRUSTING, client="127.0.0.7", **sent)) == "untrusted-proxy"


@pytest.mark.parametrize("sent", [{"x_forwarded_host": "c.test, d.test"}, {"host": f"{HOST}/posts/b#"}])
def test_so_does_anyone_whose_host_is_not_one_name(sent):
    assert reason(visitor(settings=TRUSTING, **sent)) == "bad-host"
