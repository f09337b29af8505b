"""An ordinary site is neither kept out of the cache nor reported, whatever its checks run into."""

import itertools

from tests.reader.rig import BROWSER, page
from tests.reader.visits import greeting, told, visit, warm
from unstale import wsgi
from unstale.reader import render
from unstale.store import inbox


def test_a_page_may_repeat_its_url_as_it_was_spelled(rig, clock, notices):
    rig.site.respond = lambda seen: page(f"next={seen.query}")
    for _ in range(4):
        warm(rig, "/search?slug=two+words")
        clock.skip(1000)
    assert notices == []


def test_a_site_behind_a_load_balancer_may_not_know_its_public_url(rig, clock, notices):
    rig.restart('trusted_proxies = ["127.0.0.1"]')
    rig.site.respond = lambda seen: page(f"{seen.scheme}://{seen.headers['host']}")
    forwarded = {"x_forwarded_proto": "https", "x_forwarded_host": "public.test"}
    warm(rig, **forwarded)
    clock.skip(30)
    assert [visit(rig, **forwarded).cache for _ in range(2)] == ["new-url", "hit"]


def test_a_check_that_is_too_slow_shows_nothing(rig, clock, notices, monkeypatch):
    rig.site.respond = lambda seen: page(iter([b"a ", b"page"]))
    warm(rig)
    clock.skip(30)
    with monkeypatch.context() as slow:
        slow.setattr(render, "MAX_STREAM_SECONDS", 0)
        assert visit(rig).text == "a page"
    assert (len(rig.stored()), warm(rig), notices) == (1, {"a page"}, [])


def test_a_rate_limit_on_renders_from_the_key_is_no_stale_page(rig, clock, notices):
    warm(rig)
    clock.skip(30)
    rig.site.respond = lambda seen: page("own") if "user-agent" in seen.headers else page(status=429)
    assert visit(rig).text == "own"
    visit(rig, "/posts/b")
    assert notices == []


def test_a_timestamp_that_its_route_accepts_is_not_reported(rig, notices):
    warm(rig, "/kept/a")
    rig.site.version = 2
    assert (warm(rig, "/kept/a", accept_language="th"), notices) == ({"/kept/a v2"}, [])


def test_a_page_that_picks_one_of_a_few_texts_is_unsteady(make_rig, clock):
    def site(environ, start_response):
        start_response("200 OK", [])
        return [next(texts)]

    rig, texts = make_rig("wsgi"), itertools.cycle([b"one", b"two"])
    notices = rig.listen()
    rig.front.app = wsgi.CacheMiddleware(site, config=rig.config, redis_url=rig.redis_url)
    warm(rig)
    clock.skip(30)
    assert [visit(rig).cache for _ in range(2)] == ["new-url", "hit"]
    assert told(notices, "unsteady")


def test_checks_for_new_releases_and_addresses_are_not_blamed_on_the_language(make_rig, clock, monkeypatch):
    monkeypatch.setattr("unstale.reader.spot_check.MANY_CHECKS", 3)
    rig = make_rig("proxy")
    notices = rig.listen()
    for release in "abcd":
        monkeypatch.setenv("UNSTALE_RELEASE", release)
        rig.restart()
        warm(rig)
    rig.site.respond = lambda _: page(status=404)
    for number in range(2, 8):
        visit(rig, "/posts/gone", source=f"127.0.0.{number}")
    assert notices == []


def test_two_releases_side_by_side_do_not_undo_what_the_other_has_learnt(rig, notices, monkeypatch):
    rig.site.respond, readers = greeting, []
    for release in ("old", "new"):
        monkeypatch.setenv("UNSTALE_RELEASE", release)
        rig.restart()
        readers.append(rig.front.app)
        assert warm(rig, accept_language="fr") == {"Bonjour"}
    for rig.front.app in readers * 2:
        assert rig.get("/posts/a", **BROWSER | {"accept_language": "fr"}).cache == "hit"


def test_a_404_with_a_request_id_is_not_reported(make_rig, clock):
    rig, ids = make_rig("proxy"), itertools.count()
    notices = rig.listen()
    rig.site.respond = lambda _: page(f"not found: {next(ids)}", 404)
    assert ({visit(rig).status for _ in range(5)}, rig.stored()) == ({404}, [])
    assert rig.link.run(inbox.wait_until_fresh(30))
    assert notices == []
