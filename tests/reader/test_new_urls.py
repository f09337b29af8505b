"""A URL's first request is its visitor's own, so a link that works once does, and junk is never stored."""

import itertools

import pytest

from tests.reader.rig import page
from tests.reader.visits import outdate, visit, warm
from unstale.reader.key import CLIENT
from unstale.reasons import Reason


@pytest.mark.parametrize(
    "welcome",
    [page("welcome", 302, location="/", set_cookie="session=1"), page("welcome")],
    ids=["302", "200"],
)
def test_a_link_that_works_once_works_for_its_owner(rig, welcome, monkeypatch):
    monkeypatch.setattr(Reason.STATUS, "hit_for_pass", 0)
    unused = [welcome]
    rig.site.respond = lambda _: unused.pop() if unused else page("Link invalid")
    assert (visit(rig).text, warm(rig)) == ("welcome", {"Link invalid"})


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
    assert [visit(rig, "/posts/a?junk=7").cache for _ in range(2)] == ["miss", "hit"]


def test_a_url_is_not_new_again_after_a_change_or_a_release(rig, monkeypatch):
    outdate(rig)
    assert [visit(rig).cache for _ in range(2)] == ["miss", "hit"]
    monkeypatch.setenv("UNSTALE_RELEASE", "the next")
    rig.restart()
    rig.site.seen.clear()
    assert [visit(rig).cache for _ in range(2)] == ["miss", "hit"]
    assert [seen.headers["x-forwarded-for"] for seen in rig.site.seen] == [CLIENT]


def test_a_url_that_stops_being_storable_is_new_again(rig, monkeypatch):
    monkeypatch.setattr(Reason.STATUS, "hit_for_pass", 0)
    rig.site.reads_all_headers = False
    outdate(rig)
    rig.site.respond = lambda _: page(status=403)
    assert [visit(rig).status for _ in range(4)] == [403] * 4
    from_key = [seen.headers.get("x-forwarded-for") == CLIENT for seen in rig.site.seen]
    # With no log, the first 403 may have been for the key's address, so its visitor asks for themselves.
    assert from_key == [True] + [False] * (4 if rig.kind == "proxy" else 3)


def test_a_nonce_is_never_shared(rig):
    nonces = itertools.count()
    rig.site.respond = lambda _: page(content_security_policy=f"script-src 'nonce-{next(nonces)}'")
    assert [visit(rig).cache for _ in range(3)] == ["nonce"] * 3
    rig.site.respond = lambda _: page(
        """<meta http-equiv="Content-Security-Policy" content="script-src 'nonce-1'">"""
    )
    assert visit(rig, "/posts/b").cache == "nonce"
