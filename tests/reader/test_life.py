"""A page has a life, which it earns by staying the same, and it is never served past it."""

import gzip
import itertools
import random

import pytest

from tests.reader.rig import HOST, page
from tests.reader.visits import all_told, told, visit, warm
from tests.waiting import eventually
from unstale.reader import render
from unstale.reader.reader import Reader
from unstale.reasons import Reason
from unstale.store import pages

SHORT = 30  # max_staleness, by default
DAY = 86_400  # ttl, likewise


def lives_for(rig, clock, seconds, target="/posts/a"):
    """The page is served until then, and is rendered again just then. Returns that response."""
    clock.skip(seconds - 1)
    assert visit(rig, target).cache == "hit"
    clock.skip(1)
    renders, response = len(rig.site.seen), visit(rig, target)
    assert response.headers["cache-status"].startswith("unstale; fwd=stale")
    assert len(rig.site.seen) == renders + 1
    return response


def earn(rig, clock, target="/posts/a"):
    """Leaves a page at the start of its third life."""
    warm(rig, target)
    lives_for(rig, clock, SHORT, target)
    lives_for(rig, clock, 8 * SHORT, target)


# Growth


def test_a_life_grows_by_eight_with_each_render_that_is_the_same_up_to_the_ttl(rig, clock, notices):
    warm(rig)
    for seconds in (SHORT, 240, 1920, 15_360, DAY, DAY):
        assert lives_for(rig, clock, seconds).text == "/posts/a v1"
    assert all_told(rig, notices) == []


def test_a_page_whose_ignored_text_differs_earns_its_life_until_other_text_does(rig, clock, notices):
    numbers = itertools.count()
    rig.site.respond = lambda _: page(
        f"<time>{next(numbers)}</time><p id=x{next(numbers)}>v{rig.site.version}</p>"
    )
    warm(rig, "/dated/a")
    shown = [lives_for(rig, clock, seconds, "/dated/a").text for seconds in (SHORT, 240, 1920)]
    assert len(set(shown)) == 3 and all_told(rig, notices) == []

    rig.site.version = 2
    lives_for(rig, clock, 15_360, "/dated/a")
    lives_for(rig, clock, SHORT, "/dated/a")
    assert eventually(lambda: notices)[0].details[1:] == ["- v1", "+ v2"]


def test_the_first_life_is_max_staleness(rig, clock):
    rig.restart('max_staleness = "5s"', publish=True)
    warm(rig)
    assert [lives_for(rig, clock, seconds).status for seconds in (5, 40)] == [200, 200]


def test_a_life_counts_from_the_start_of_its_render(rig, clock):
    visit(rig)
    rig.site.respond = lambda _: (clock.skip(20), page())[1]
    visit(rig)
    assert lives_for(rig, clock, SHORT - 20).status == 200


@pytest.mark.parametrize("cause", ["commit", "release"])
def test_an_explained_change_gets_one_check_and_then_the_earned_life(rig, clock, notices, monkeypatch, cause):
    earn(rig, clock)
    if cause == "commit":
        rig.change("a")
    else:
        rig.site.version = 2
        monkeypatch.setenv("UNSTALE_RELEASE", "the next")
        rig.restart()
    assert warm(rig) == {"/posts/a v2"}
    lives_for(rig, clock, SHORT)
    lives_for(rig, clock, 64 * SHORT)
    assert all_told(rig, notices) == []


def test_a_commit_during_a_check_explains_the_change(rig, clock, notices):
    warm(rig)
    clock.skip(SHORT)
    rig.site.respond = lambda _: (rig.site.version == 1 and rig.change("a"), page("new"))[1]
    assert (warm(rig), all_told(rig, notices)) == ({"new"}, [])


def test_a_page_with_a_known_untracked_input_keeps_the_short_life(rig, clock, notices):
    rig.site.respond = lambda _: page('<img src="//bucket.test/a?X-Amz-Expires=3600">')
    warm(rig)
    assert [lives_for(rig, clock, SHORT).status for _ in range(3)] == [200] * 3


def test_so_does_one_whose_log_shows_such_an_input(watched, clock, tmp_path):
    (banner := tmp_path / "banner.txt").write_text("a banner")
    watched.site.respond = lambda _: page(banner.read_text())
    warm(watched)
    assert [lives_for(watched, clock, SHORT).text for _ in range(3)] == ["a banner"] * 3


def test_a_route_that_accepts_the_unseen_is_never_checked(rig, clock, notices):
    warm(rig, "/kept/a")
    rig.site.version = 2
    clock.skip(3000)
    assert (visit(rig, "/kept/a").cache, all_told(rig, notices)) == ("hit", [])


# Changes that nothing explains


def test_an_unexplained_change_is_reported_with_its_text_and_the_life_starts_again(rig, clock, notices):
    earn(rig, clock)
    rig.site.version = 2
    assert lives_for(rig, clock, 64 * SHORT).text == "/posts/a v2"
    assert told(notices, "missed-input") == [[f"http://{HOST}/posts/a", "- /posts/a v1", "+ /posts/a v2"]]
    lives_for(rig, clock, SHORT)
    lives_for(rig, clock, 8 * SHORT)  # and not what it had earned


def test_a_stale_page_that_had_earned_a_long_life_ends_the_lives_of_its_route(rig, clock, notices):
    for target, rest in (("/posts/a", 100), ("/posts/b", 1000)):
        warm(rig, target)
        clock.skip(rest)
        assert visit(rig, target).cache == "stale"
    warm(rig, "/search")
    rig.site.version = 2
    texts = [visit(rig, target).text for target in ("/posts/b", "/posts/a", "/posts/b", "/search")]
    assert texts == ["/posts/b v1", "/posts/a v2", "/posts/b v2", "/search v1"]


def test_the_other_stale_pages_of_that_route_end_no_lives_again(rig, clock, notices):
    for target in ("/posts/a", "/posts/b"):
        earn(rig, clock, target)
    rig.site.version = 2
    clock.skip(64 * SHORT)
    assert [visit(rig, target).text for target in ("/posts/a", "/posts/b")] == ["/posts/a v2", "/posts/b v2"]
    assert visit(rig, "/posts/a").cache == "hit"


def test_a_page_whose_life_was_ended_early_earns_nothing_by_being_the_same(rig, clock, notices):
    warm(rig)
    rig.link.run(pages.end_lives(rig.address("/posts/a").route))
    assert visit(rig).cache == "stale"
    lives_for(rig, clock, SHORT)


def test_a_stale_page_on_the_short_life_ends_no_other(rig, clock, notices):
    earn(rig, clock, "/posts/b")
    warm(rig)
    rig.site.version = 2
    assert lives_for(rig, clock, SHORT).text == "/posts/a v2"
    assert visit(rig, "/posts/b").cache == "hit"


def test_a_page_that_differs_every_time_stays_on_the_short_life(rig, clock, notices):
    counter = itertools.count()
    rig.site.respond = lambda _: page(str(next(counter)))
    warm(rig)
    assert [lives_for(rig, clock, SHORT).text for _ in range(3)] == ["2", "3", "4"]


def test_with_no_worker_to_ask_a_change_is_stored_all_the_same(rig, clock, monkeypatch):
    monkeypatch.setattr("unstale.reader.life.SYNC_SECONDS", 0.01)
    warm(rig)
    rig.site.version = 2
    assert [lives_for(rig, clock, SHORT).text for _ in range(2)] == ["/posts/a v2"] * 2


@pytest.mark.parametrize("name", ["content_security_policy", "x_frame_options"])
def test_a_new_header_on_the_same_body_is_served_from_the_next_check(rig, clock, notices, name):
    rig.site.respond = lambda _: page(**{name: f"v{rig.site.version}"})
    warm(rig)
    rig.site.version = 2
    responses = [lives_for(rig, clock, SHORT), visit(rig)]
    assert [response.headers[name.replace("_", "-")] for response in responses] == ["v2", "v2"]
    assert responses[1].cache == "hit"


def test_an_error_inside_a_200_is_gone_within_the_bound(rig, clock, notices):
    rig.site.respond = lambda _: page(iter([b"<h1>", b"Something went wrong"]))
    warm(rig)
    rig.site.respond = lambda _: page(iter([b"<h1>", b"Fine"]))
    clock.skip(SHORT)
    assert warm(rig) == {"<h1>Fine"}


def test_nothing_of_a_visitors_own_request_is_reported(watched, clock):
    notices = watched.listen()
    watched.site.respond = lambda asked: page(f"v{watched.site.version} {asked.cookie('session')}")
    warm(watched)
    watched.site.version = 2
    clock.skip(SHORT)
    assert [visit(watched, cookie=cookie).text for cookie in ("session=secret", "")] == [
        "v2 secret",
        "v2 None",
    ]
    assert "secret" not in repr(told(notices, "missed-input"))


# Pages that have closed


def test_a_403_removes_the_page_and_is_reported(rig, clock, notices):
    warm(rig)
    rig.site.respond = lambda _: page("expired", 403)
    clock.skip(SHORT)
    assert [visit(rig).status for _ in range(3)] == [403] * 3
    assert (rig.stored(), len(told(notices, "missed-input"))) == ([], 1)


def test_a_link_that_has_gone_is_refused_within_the_bound(rig, clock, notices):
    warm(rig)
    rig.site.respond = lambda _: page("expired", 410)
    clock.skip(SHORT)
    assert [visit(rig).status for _ in range(3)] == [410] * 3
    assert told(notices, "missed-input")


@pytest.mark.parametrize("status", [200, 403])
def test_no_one_gets_a_page_past_its_life_while_another_renders_it(
    rig, clock, notices, pool, lasting_locks, monkeypatch, status
):
    def respond(_):
        eventually(lambda: len(arrivals) == 3)
        return page("expired", status)

    warm(rig)
    clock.skip(SHORT)
    arrivals, read = [], Reader.visitor
    monkeypatch.setattr(Reader, "visitor", lambda *call: arrivals.append(call) or read(*call))
    rig.site.respond = respond
    assert [response.text for response in pool.map(visit, [rig] * 3)] == ["expired"] * 3


# What is no change


@pytest.mark.parametrize("status", [429, 503])
def test_a_site_that_fails_during_a_check_loses_neither_page_nor_life(
    rig, clock, notices, monkeypatch, status
):
    monkeypatch.setattr(Reason.ERROR, "hit_for_pass", 0)
    warm(rig)
    working, rig.site.respond = rig.site.respond, lambda _: page(status=status)
    response = lives_for(rig, clock, SHORT)
    assert (response.text, response.cache) == ("/posts/a v1", "outage")
    rig.site.respond = working
    assert visit(rig).cache == "stale"
    lives_for(rig, clock, 8 * SHORT)
    assert all_told(rig, notices) == []


def test_a_check_that_is_too_slow_shows_nothing(rig, clock, notices, monkeypatch):
    rig.site.respond = lambda _: page(iter([b"a ", b"page"]))
    warm(rig)
    monkeypatch.setattr(render, "MAX_STREAM_SECONDS", 0)
    assert lives_for(rig, clock, SHORT).text == "a page"
    assert (len(rig.stored()), all_told(rig, notices)) == (1, [])


def test_a_refusal_that_is_slow_to_start_reaches_its_visitor(watched, clock, monkeypatch):
    watched.listen()
    warm(watched)
    clock.skip(SHORT)
    monkeypatch.setattr(render, "MAX_STREAM_SECONDS", 0)
    watched.site.respond = lambda _: page(iter([b"closed"]), 403)
    response = visit(watched)
    assert (response.status, response.text, watched.stored()) == (403, "closed", [])


def test_a_page_may_repeat_its_url_and_its_host(rig, clock, notices):
    rig.site.respond = lambda asked: page(f"{asked.scheme}://{asked.header('host')}?{asked.query}")
    earn(rig, clock, "/search?slug=two+words")
    assert all_told(rig, notices) == []


def test_compression_and_a_requests_id_are_no_difference(rig, clock, notices):
    def respond(asked):
        id = len(rig.site.seen)
        if "gzip" not in asked.headers.get("accept-encoding", ""):
            return page("a page", x_request_id=str(id))
        return page(iter([gzip.compress(b"a page", mtime=id)]), content_encoding="gzip")

    rig.site.respond = respond
    earn(rig, clock)
    assert (visit(rig).text, all_told(rig, notices)) == ("a page", [])


def test_the_order_of_a_streams_parts_raises_no_alarm_and_the_latest_is_served(rig, clock, notices):
    parts, shuffle = [b"<p>%d</p>" % number for number in range(8)], random.Random(1).sample
    rig.site.respond = lambda _: page(iter(shuffle(parts, 8)))
    earn(rig, clock)
    rig.site.respond = lambda _: page(iter(parts))
    lives_for(rig, clock, 64 * SHORT)
    assert (warm(rig), all_told(rig, notices)) == ({b"".join(parts).decode()}, [])
