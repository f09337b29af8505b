"""While the site fails, the pages that the worker still vouches for are served past their lives."""

from threading import Event

import pytest

from tests.reader.rig import page
from tests.waiting import eventually
from unstale.reader import machine, render
from unstale.reasons import Reason
from unstale.store import pages
from unstale.store.operation import Call

TARGETS = [f"/posts/{number}" for number in range(5)]


def crash(_):
    raise ConnectionError("the database is down")


@pytest.fixture
def long_marks(monkeypatch):
    """The second between two tries of a failing site lasts until `next_try`."""
    monkeypatch.setattr(Reason.ERROR, "hit_for_pass", 600)


def next_try(rig):
    rig.settle()
    rig.link.perform(Call(("DEL", "none", *rig.link.perform(Call(("KEYS", "*#lease:*"))))))


def shown(rig, target="/posts/a", **headers):
    response = rig.get(target, **headers)
    rig.settle()
    return response.status, response.text


@pytest.mark.parametrize(
    "failure",
    [lambda _: page("down", 503), lambda _: page("slow down", 429), crash],
    ids=["503", "429", "crash"],
)
def test_every_stored_page_is_served_and_one_render_at_a_time_tries_again(
    rig, clock, notices, long_marks, failure
):
    def ask_for_all():
        return [shown(rig, target) for target in TARGETS]

    for target in TARGETS:
        rig.warm(target)
    clock.skip(3600)
    rig.site.seen.clear()
    works, rig.site.respond = rig.site.respond, failure
    old = [(200, f"{target} v1") for target in TARGETS]
    assert (ask_for_all(), ask_for_all(), len(rig.site.seen)) == (old, old, len(TARGETS))
    assert rig.get(TARGETS[0]).headers["cache-status"] == "unstale; hit; detail=outage"
    next_try(rig)
    assert (ask_for_all(), len(rig.site.seen)) == (old, len(TARGETS) + 1)

    rig.site.respond, rig.site.version = works, 2
    next_try(rig)
    assert ask_for_all() == [(200, f"{target} v2") for target in TARGETS]


def test_a_commit_still_drops_a_page_and_a_member_still_goes_to_the_site(rig, clock):
    rig.warm("/posts/a")
    clock.skip(31)
    rig.site.respond = lambda _: page("down", 503)
    assert shown(rig) == (200, "/posts/a v1")
    assert shown(rig, cookie="session=1") == (503, "down")
    rig.change("a")
    assert shown(rig) == (503, "down")


def test_a_page_that_a_commit_drops_while_the_site_hangs_is_no_fallback(rig, clock):
    def respond(_):
        rig.change("a")
        return page("down", 504)

    rig.warm("/posts/a")
    clock.skip(31)
    rig.site.respond = respond
    assert shown(rig) == (504, "down")


def test_one_page_that_always_fails_keeps_no_other_past_its_life(rig, clock, notices, long_marks):
    rig.warm("/posts/a")
    rig.warm("/posts/link")
    clock.skip(31)
    rig.site.respond = lambda asked: page("expired", 403) if "link" in asked.path else page("bug", 500)
    assert [shown(rig), shown(rig, "/posts/link")] == [(200, "/posts/a v1"), (403, "expired")]


def test_a_page_that_is_known_to_change_by_itself_is_not_served_on(rig, clock, notices):
    rig.warm("/posts/a")
    clock.skip(31)
    rig.site.version = 2
    assert shown(rig) == (200, "/posts/a v2")
    clock.skip(31)
    rig.site.respond = lambda _: page("down", 503)
    assert shown(rig) == (503, "down")


def test_nor_is_one_whose_route_was_found_stale(rig):
    rig.warm("/posts/a")
    rig.link.run(pages.end_lives(rig.address("/posts/a").route))
    rig.site.respond = lambda _: page("down", 503)
    assert shown(rig) == (503, "down")


def test_those_who_wait_for_a_site_that_gives_no_answer_get_the_page(rig, clock, pool, monkeypatch):
    gate = Event()
    monkeypatch.setattr(machine, "MAX_WAIT_SECONDS", 0.05)
    rig.warm("/posts/a")
    clock.skip(31)
    rig.site.seen.clear()
    rig.site.respond = lambda _: gate.wait(60) and page("down", 504)
    first = pool.submit(rig.get, "/posts/a")
    eventually(lambda: rig.site.seen)
    assert (rig.get("/posts/a").text, len(rig.site.seen)) == ("/posts/a v1", 1)
    gate.set()
    assert first.result().text == "/posts/a v1"


@pytest.mark.parametrize("kind", ["asgi", "proxy"])
def test_the_visitor_who_tries_such_a_site_gets_the_page_too(make_rig, clock, monkeypatch, kind):
    rig, gate = make_rig(kind), Event()
    rig.warm("/posts/a")
    clock.skip(31)
    monkeypatch.setattr(render, "MAX_RENDER_SECONDS", 0.2)
    rig.site.respond = lambda _: gate.wait(60) and page("late")
    response = rig.get("/posts/a")
    gate.set()
    assert (response.text, response.headers["cache-status"]) == (
        "/posts/a v1",
        "unstale; fwd=stale; detail=outage",
    )


def test_a_page_is_kept_past_its_own_max_age_only_for_errors_and_only_as_it_allows(rig, clock):
    rig.site.respond = lambda _: page("old", cache_control="max-age=10, stale-if-error=600")
    rig.warm("/posts/a")
    assert 500 < rig.seconds_left("/posts/a") <= 610
    clock.skip(10)
    rig.site.respond = lambda _: page("down", 503)
    assert rig.get("/posts/a").headers["cache-status"] == "unstale; fwd=stale; detail=outage"


def test_with_no_worker_a_page_stands_in_for_an_error_only_as_its_own_header_allows(rig, clock):
    rig.site.respond = lambda asked: page(
        "old", cache_control="stale-if-error=600" if asked.path == "/posts/a" else "public"
    )
    rig.warm("/posts/a")
    rig.warm("/posts/b")
    rig.link.perform(Call(("DEL", rig.session.shard.live)))

    rig.site.respond = lambda _: page("new")
    response = rig.get("/posts/a")
    assert (response.text, response.cache) == ("new", "unconfirmed")
    assert rig.get("/posts/a", "HEAD").cache == "unconfirmed"

    rig.site.respond = lambda _: page("down", 503)
    assert [shown(rig), shown(rig, "/posts/b")] == [(200, "old"), (503, "down")]
    assert shown(rig, cookie="session=1") == (503, "down")
    rig.site.respond = crash
    assert shown(rig) == (200, "old")

    rig.site.respond = lambda _: page("down", 503)
    clock.skip(700)
    assert shown(rig) == (503, "down")
