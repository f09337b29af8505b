"""Which responses may be shared, and for how long."""

from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tests.reader.offline import ROUTE, fields, key, reader, reason
from tests.reader.rig import HOST
from unstale.reader import response
from unstale.reader.render import Render
from unstale.reader.response import judge, lifetime, with_max_age

NOW = 1_800_000_000


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(response, "time", SimpleNamespace(time=lambda: NOW))


def in_seconds(seconds):
    return formatdate(NOW + seconds, usegmt=True)


@pytest.mark.parametrize(
    ("statuses", "why"),
    [
        ((200, 301, 308, 404, 410), None),
        ((201, 206, 302, 304, 307, 401, 403), "status"),
        ((429, 500, 502, 503), "error"),
    ],
)
def test_lasting_answers_may_be_shared_and_passing_ones_may_not(statuses, why):
    assert [reason(judge(ROUTE, status, [])) for status in statuses] == [why] * len(statuses)


@pytest.mark.parametrize(
    ("headers", "why"),
    [
        ({"set_cookie": "csrf=1"}, "set-cookie"),
        ({"cache_control": "max-age=5, Private"}, "cache-control"),
        ({"cache_control": 'no-cache="set-cookie"'}, "cache-control"),
        ({"cache_control": "no-store"}, "cache-control"),
        ({"cache_control": "s-maxage=0"}, "cache-control"),
        ({"cache_control": 'private="x-who"'}, "cache-control"),
        ({"cache_control": "public, max-age=0, must-revalidate"}, "cache-control"),
        ({"expires": in_seconds(0)}, "cache-control"),
        ({"expires": "0"}, "cache-control"),
        ({"cdn_cache_control": "no-store"}, "cache-control"),
        ({"vary": "*"}, "vary"),
        ({"vary": "X-Forwarded-For"}, "vary"),
        ({"content_encoding": "br"}, "encoded"),
        ({"content_type": "text/event-stream"}, "stream"),
    ],
)
def test_a_header_can_forbid_sharing(headers, why):
    assert reason(judge(ROUTE, 200, fields(**headers))) == why


@pytest.mark.parametrize(
    "headers",
    [
        {"cache_control": "max-age=200"},
        {"cache_control": "max-age=900, s-maxage=200, stale-while-revalidate=31535995"},
        {"cache_control": "max-age=900", "age": "700"},
        {"cache_control": "max-age=900", "cdn_cache_control": "max-age=200"},
        {"cache_control": "max-age=0, s-maxage=200", "expires": "0"},
        {"cache_control": "max-age=200, must-revalidate", "expires": "0"},
        {"x_accel_expires": "200"},
        {"x_accel_expires": f"@{NOW + 200}"},
        {"expires": in_seconds(200)},
    ],
)
def test_a_response_may_be_shared_for_as_long_as_it_tells_shared_caches(headers):
    assert (judge(ROUTE, 200, fields(**headers)), lifetime(ROUTE, fields(**headers))) == (None, 200)


def test_a_lifetime_that_has_ended_since_the_head_was_judged_is_not_taken_for_none():
    assert lifetime(ROUTE, fields(expires=in_seconds(-5))) == -5
    assert lifetime(ROUTE, []) == float("inf")


@pytest.mark.parametrize(("ahead", "left"), [(3600, 3600), (-3600, 0)])
def test_a_cookies_date_of_expiry_becomes_a_number_of_seconds(ahead, left):
    assert with_max_age(f"a=1; Expires={in_seconds(ahead)}; Path=/") == f"a=1; Path=/; Max-Age={left}"


@pytest.mark.parametrize(
    ("location", "why"),
    [("?slug=a+b", "redirect"), (f"https://{HOST}/search?slug=a%20b", "redirect"), ("?slug=c", None)],
    ids=["another spelling", "another scheme", "another page"],
)
def test_a_redirect_that_would_put_visitors_in_a_loop_is_no_page(location, why):
    render = Render(reader("").config, key("/search?slug=a+b"), None, is_own_request=False, gzip=False)
    render.begin(301, fields(location=location))
    render.feed(b"", more=False)
    assert (reason(render.why_no_page), bool(render.page)) == (why, not why)
