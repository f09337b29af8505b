"""A request costs the site one render at most, above all when the site is in trouble."""

import socket
from contextlib import suppress
from http.client import IncompleteRead

import pytest

from tests.reader.rig import page
from tests.reader.visits import greeting, outdate, visit, warm
from unstale.reasons import Reason


def crash(_):
    raise RuntimeError("the database went away")


@pytest.mark.parametrize("status", [429, 500])
def test_an_error_from_a_render_of_the_key_goes_to_its_visitor(rig, status):
    rig.site.reads_all_headers = False
    outdate(rig)
    rig.site.respond = lambda _: page("busy", status, retry_after="5")
    response = visit(rig)
    assert (response.status, response.text, response.headers["retry-after"]) == (status, "busy", "5")
    assert (response.cache, len(rig.site.seen), rig.stored()) == ("error", 1, [])


@pytest.mark.parametrize("status", [429, 500])
def test_so_does_one_whose_log_holds_less_than_the_visitor_sent(watched, status):
    outdate(watched)
    watched.site.respond = lambda _: page("busy", status)
    response = visit(watched, cookie="basket=1")
    assert (response.status, response.text, len(watched.site.seen)) == (status, "busy", 1)


@pytest.mark.parametrize("kind", ["asgi", "wsgi"])
def test_a_500_that_a_copy_of_the_keys_address_may_have_caused_is_tried_again_only_once(make_rig, kind):
    rig = make_rig(kind)
    outdate(rig)
    rig.site.respond = lambda _: page(status=500)
    assert ({visit(rig).status for _ in range(10)}, len(rig.site.seen)) == ({500}, 11)


def test_an_exception_in_a_render_of_the_key_costs_one_render(rig):
    outdate(rig)
    rig.site.respond = crash
    assert (visit(rig).status, len(rig.site.seen), rig.stored()) == (500, 1, [])


def test_so_does_one_that_leaves_the_proxy_with_no_log(agent_rig):
    agent_rig.site.reads_all_headers = False
    outdate(agent_rig)
    agent_rig.site.respond = crash
    assert (visit(agent_rig).status, len(agent_rig.site.seen)) == (500, 1)


def test_a_body_that_breaks_off_costs_one_render(rig):
    def half():
        yield b"half"
        crash(None)

    outdate(rig)
    rig.site.respond = lambda _: page(half(), content_length="8")
    with suppress(IncompleteRead):
        assert visit(rig).status in (500, 502)
    rig.settle()
    assert (len(rig.site.seen), rig.stored()) == (1, [])


def test_a_site_that_takes_no_connection_is_tried_once(bare, monkeypatch):
    outdate(bare)
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))  # it holds the port, and does not listen
        patch.setattr(bare.origin, "port", closed.getsockname()[1])
        bare.restart()
        proxy, attempts = bare.front.app, []
        forward = proxy.app
        proxy.app = lambda *call: attempts.append(call) or forward(*call)
        assert (visit(bare).status, len(attempts)) == (502, 1)


@pytest.mark.parametrize("status", [429, 500])
def test_fifty_requests_to_a_failing_site_cost_fifty_renders(rig, status, monkeypatch):
    monkeypatch.setattr(Reason.ERROR, "hit_for_pass", 0)  # as when requests are seconds apart
    rig.site.reads_all_headers = False
    outdate(rig)
    rig.site.respond = lambda _: page(status=status)
    assert {visit(rig).status for _ in range(50)} == {status}
    assert len(rig.site.seen) == 50


@pytest.mark.parametrize("news", ["a release", "a language"])
def test_a_request_for_each_page_after_news_costs_one_render(rig, news, monkeypatch):
    targets, language = [f"/posts/{number}" for number in range(5)], "en"
    rig.site.respond = greeting
    for target in targets:
        warm(rig, target, accept_language=language)
    if news == "a release":
        monkeypatch.setenv("UNSTALE_RELEASE", "the next")
        rig.restart()
    else:
        language = "th"
    rig.site.seen.clear()
    assert {visit(rig, target, accept_language=language).text for target in targets} == {"Hello"}
    assert len(rig.site.seen) == len(targets)


def test_a_site_that_has_recovered_is_stored_by_its_next_render(rig, monkeypatch):
    monkeypatch.setattr(Reason.ERROR, "hit_for_pass", 0)
    outdate(rig)
    rig.site.respond = lambda _: page(status=503)
    visit(rig)
    rig.site.respond = lambda _: page()
    assert [visit(rig).cache for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize("status", [429, 503])
def test_an_error_that_was_for_the_keys_address_reaches_no_visitor(watched, status):
    def staff_only(asked):
        return page(
            status=200 if (asked.header("x-forwarded-for") or asked.client) == "127.0.0.1" else status
        )

    outdate(watched)
    watched.site.respond = staff_only
    assert visit(watched).status == 200


def test_an_error_for_want_of_a_header_reaches_no_visitor_who_sent_it(watched):
    outdate(watched)
    watched.site.respond = lambda asked: page(status=200 if asked.header("user-agent") else 503)
    assert [visit(watched).status for _ in range(3)] == [200] * 3


def test_nor_does_an_exception_for_want_of_it(make_rig):
    for rig in map(make_rig, ("asgi", "wsgi")):
        rig.site.reads_all_headers = False
        outdate(rig, rig.kind)
        rig.site.respond = lambda asked: page(asked.header("accept-language").upper())
        assert [visit(rig, f"/posts/{rig.kind}", accept_language="fr").text for _ in range(3)] == ["FR"] * 3
