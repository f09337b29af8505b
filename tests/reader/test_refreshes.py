"""Pages are rendered again before visitors ask, behind each kind of reader."""

import asyncio
from dataclasses import replace
from threading import Event

import pytest

from tests.reader.refreshing import causes, earn, refreshing, report, waiting
from tests.reader.rig import HOST, page
from tests.waiting import eventually
from unstale.daemon import origin, pace, refresh
from unstale.daemon.metrics import Metrics
from unstale.demo.servers import free_port
from unstale.reader.key import stored_key
from unstale.store import pages, queue, survey
from unstale.store.purge import purge_route
from unstale.store.scripts import MAX_UNREAD, SAMPLE_HITS
from unstale.store.session import Session, sweep

NO_AUDIT = 'audit_every = "off"\n'


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    """The pace has tests of its own."""
    monkeypatch.setattr(refresh, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(pace, "WINDOW_SECONDS", 0.02)
    monkeypatch.setattr(pace, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(pace, "MAX_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(pace, "SLOW_MARGIN_SECONDS", 600)


def stored(rig, target):
    return rig.link.run(pages.get(rig.address(target)))


def test_each_variant_that_a_commit_drops_is_rendered_again_as_it_first_was(rig):
    def shown(asked):
        headers = map(asked.header, ("host", "accept-language"))
        return asked.query, asked.cookie("theme"), *headers, asked.header("x-forwarded-proto") == "https"

    rig.restart('trusted_proxies = ["127.0.0.1"]')
    rig.site.respond = lambda asked: page(f"{shown(asked)} v{rig.site.version}", vary="Accept-Language")
    variants = [{}, {"cookie": "theme=dark"}, {"accept_language": "he"}, {"x_forwarded_proto": "https"}]
    before = [rig.warm("/themed/a?x=1", **headers).text for headers in variants]
    report(rig)
    rig.site.seen.clear()
    rig.change("a")
    with refreshing(rig) as refreshes:
        refreshes.wait_for("drop stored", 4)
    after = [rig.get("/themed/a?x=1", **headers) for headers in variants]
    assert [(r.cache, r.text) for r in after] == [("hit", text.replace(" v1", " v2")) for text in before]
    assert causes(rig) == ["drop"] * 4
    assert rig.link.run(survey.secret()).decode() not in repr(rig.site.seen)


def test_a_visitor_cannot_pass_for_a_refresh(rig):
    rig.get("/posts/a", "POST", b"", unstale_refresh="drop")
    rig.warm("/posts/a", unstale_refresh="drop")
    assert set(causes(rig)) == {None}


@pytest.mark.parametrize(("settings", "target"), [("", "/deleted/a"), ("background_renders = 0", "/posts/a")])
def test_a_map_can_leave_dropped_pages_to_visitors(make_rig, settings, target):
    rig = make_rig("asgi")
    rig.restart(settings)
    rig.warm(target)
    assert rig.change("a")
    assert waiting(rig) == 0


def test_a_burst_of_edits_costs_one_render(rig):
    rig.warm("/posts/a")
    earn(rig)
    for _ in range(20):
        rig.change("a")
    with refreshing(rig) as refreshes:
        refreshes.wait_for("drop stored")
    assert (rig.get("/posts/a").text, len(rig.site.seen), waiting(rig)) == ("/posts/a v21", 3, 0)


def test_a_page_that_a_visitor_has_stored_meanwhile_is_not_rendered_again(rig):
    rig.warm("/posts/a")
    earn(rig)
    rig.change("a")
    rig.warm("/posts/a")
    assert waiting(rig) == 1
    with refreshing(rig):
        eventually(lambda: not waiting(rig))
    assert set(causes(rig)) == {None}


def flush(rig):
    rig.session = Session(rig.link, rig.session.shard, "another database", None)
    rig.restart(publish=True)
    rig.session.confirm(rig.session.now(), 600)
    rig.link.run(sweep(rig.session.shard, b""))


@pytest.mark.parametrize("drop", [flush, lambda rig: rig.link.run(purge_route(None))], ids=["flush", "purge"])
def test_the_most_read_pages_come_back_first_and_no_more_than_there_were_hits(make_rig, drop):
    rig = make_rig("wsgi")
    for slug, reads in (("cold", 0), ("hot", 40), ("warm", 10)):
        rig.warm(f"/posts/{slug}")
        for _ in range(reads):
            rig.get(f"/posts/{slug}")
    rig.front.app._reader.link.run(pages.report_uses())
    drop(rig)
    rig.site.seen.clear()
    earn(rig, 2)
    with refreshing(rig, replace(rig.config, background_renders=1)) as refreshes:
        refreshes.wait_for("drop stored", 2)
        assert ([seen.path for seen in rig.site.seen], waiting(rig)) == (["/posts/hot", "/posts/warm"], 1)
        earn(rig, 1)
        refreshes.wait_for("drop stored", 3)


def test_a_page_is_refreshed_before_its_life_ends_and_then_lives_longer(rig):
    rig.restart(f'{NO_AUDIT}max_staleness = "2s"')
    rig.listen()
    earn(rig)
    with refreshing(rig) as refreshes:
        rig.introduce("/posts/a")
        rig.get("/posts/a")
        refreshes.wait_for("life stored")
    assert (causes(rig), stored(rig, "/posts/a").life, rig.get("/posts/a").cache) == (
        [None, "life"],
        16,
        "hit",
    )


def test_a_page_that_no_one_reads_is_refreshed_five_times(make_rig):
    rig = make_rig("asgi")
    rig.warm("/posts/a")
    earn(rig)
    with refreshing(rig) as refreshes:
        for count, read in enumerate([False, True, *[False] * MAX_UNREAD], 1):
            rig.change("a")
            refreshes.wait_for("drop stored", count)
            if read:
                assert rig.get("/posts/a").cache == "hit"
                report(rig)
    assert rig.change("a")
    assert waiting(rig) == 0


def test_an_unread_page_whose_life_is_not_growing_is_refreshed_once(make_rig):
    rig = make_rig("asgi")
    rig.site.respond = lambda _: page(cache_control="max-age=20")
    rig.warm("/posts/a")
    earn(rig)
    rig.change("a")
    with refreshing(rig) as refreshes:
        refreshes.wait_for("drop stored")
    assert rig.change("a")
    assert waiting(rig) == 0


def test_a_page_that_is_read_often_is_sampled_once_it_is_older_than_the_short_life(make_rig, clock):
    def read(times):
        assert {rig.get("/posts/a").cache for _ in range(times)} == {"hit"}
        report(rig)

    rig = make_rig("wsgi")
    rig.restart(f'{NO_AUDIT}max_staleness = "1s"')
    notices = rig.listen()
    rig.warm("/posts/a")
    while stored(rig, "/posts/a").life < 500:  # so that no refresh comes for the end of its life
        clock.skip(stored(rig, "/posts/a").life + 1)
        rig.warm("/posts/a")
    rig.site.version = 2
    read(SAMPLE_HITS // 2)
    assert waiting(rig) == 0
    read(SAMPLE_HITS // 2)
    eventually(lambda: read(1) or waiting(rig))
    read(SAMPLE_HITS)
    assert waiting(rig) == 1
    with refreshing(rig) as refreshes:
        refreshes.wait_for("sample stored")
    assert eventually(lambda: notices)[0].details == [
        f"http://{HOST}/posts/a",
        "- /posts/a v1",
        "+ /posts/a v2",
    ]


def test_a_setting_that_closes_the_site_is_found_by_an_audit_and_closes_every_route(rig, clock):
    targets = ["/posts/a", "/posts/b", "/themed/a", "/themed/b"]
    rig.restart('audit_every = "1s"')
    rig.listen()
    for _ in range(2):  # the second time, their lives grow
        clock.skip(31)
        for target in targets:
            rig.warm(target)
    report(rig)
    rig.site.respond = lambda _: page("closed", 403)
    with refreshing(rig) as refreshes:
        refreshes.wait_for("audit refused", 2)
    assert [rig.get(target).status for target in targets] == [403] * 4


@pytest.mark.parametrize("kind", ["asgi", "wsgi", "proxy"])
def test_a_new_release_is_warmed_with_each_variant_once_even_beside_the_last(make_rig, monkeypatch, kind):
    def deploy(release):
        monkeypatch.setenv("UNSTALE_RELEASE", release)
        rig.restart()
        rig.get("/")
        report(rig)

    rig = make_rig(kind)
    variants = [{}, {"cookie": "theme=dark"}]
    deploy("first")
    for headers in variants:
        rig.warm("/themed/a", **headers)
    earn(rig)
    with refreshing(rig) as refreshes:
        deploy("second")
        refreshes.wait_for("release stored", 2)
        assert [rig.get("/themed/a", **headers).cache for headers in variants] == ["hit", "hit"]
        for release in ("first", "second", "first"):
            deploy(release)
            assert rig.link.run(queue.demand()).to_warm is None
        assert [rig.get("/themed/a", **headers).cache for headers in variants] == ["hit", "hit"]
    assert causes(rig).count("release") == 2

    rig.change("a")  # which drops the pages of both releases
    with refreshing(rig) as refreshes:
        eventually(lambda: refreshes.outcomes["drop stored"] == 2 and not waiting(rig))
    assert causes(rig).count("drop") == 2


def test_a_render_that_fails_or_hangs_leaves_no_old_page_and_stops_no_other(rig, monkeypatch):
    def refresh_within_limit(self, key, job):
        monkeypatch.setattr(origin, "MAX_RENDER_SECONDS", 1 if key.url.endswith("hangs") else 60)
        return original(self, key, job)

    hang, original = Event(), origin.Origin.refresh
    monkeypatch.setattr(origin.Origin, "refresh", refresh_within_limit)
    answers = {
        "hangs": lambda: hang.wait(60) and page(status=500),
        "fails": lambda: page(status=500),
        "moved": lambda: page(status=302, location="/posts/elsewhere"),
        "fine": lambda: page("new"),
    }
    for slug in answers:
        rig.warm(f"/posts/{slug}")
    rig.site.seen.clear()
    rig.site.respond = lambda asked: answers[asked.path.removeprefix("/posts/")]()
    for slug in answers:
        rig.change(slug)
    earn(rig)
    expected = {"drop failed": 1 + refresh.ATTEMPTS, "drop refused": 1, "drop stored": 1}
    with refreshing(rig) as refreshes:
        eventually(lambda: refreshes.outcomes == expected)
    hang.set()
    assert rig.stored() == [f"{HOST}/posts/fine"]
    assert "/posts/elsewhere" not in [seen.path for seen in rig.site.seen]


def test_a_render_that_is_overtaken_is_tried_again(rig):
    def respond(_):
        version = rig.site.version
        if version == 2:
            rig.change("a")
        return page(f"v{version}")

    rig.site.respond = respond
    rig.warm("/posts/a")
    earn(rig)
    rig.change("a")
    with refreshing(rig) as refreshes:
        refreshes.wait_for("drop stored")
    assert (refreshes.outcomes["drop overtaken"], rig.get("/posts/a").text) == (1, "v3")


def test_an_origin_that_is_wrong_costs_only_the_hit_and_is_named(rig):
    rig.warm("/posts/a")
    earn(rig)
    rig.change("a")
    with refreshing(rig, replace(rig.config, origin=f"http://127.0.0.1:{free_port()}")) as refreshes:
        refreshes.wait_for("drop failed", refresh.ATTEMPTS)
    assert rig.link.run(queue.trouble()).startswith("error" if rig.kind == "proxy" else "no-answer")
    assert [rig.get("/posts/a").cache for _ in range(2)] == ["miss", "hit"]
    rig.change("a")
    with refreshing(rig) as refreshes:
        refreshes.wait_for("drop stored")
    assert rig.link.run(queue.trouble()) == ""


def test_the_site_is_asked_for_few_at_once_and_a_stopped_worker_gives_its_jobs_back(make_rig):
    def respond(_):
        if len(rig.site.seen) > quick:
            assert gate.wait(60)
        return page()

    rig, gate, quick = make_rig("asgi"), Event(), 4
    rig.restart("background_renders = 3")
    for slug in range(quick + 5):
        rig.warm(f"/posts/{slug}")
        rig.change(str(slug))
    earn(rig)
    rig.site.seen.clear()
    rig.site.respond = respond
    with refreshing(rig):
        eventually(lambda: len(rig.site.seen) >= quick + 3)
    assert (len(rig.site.seen), waiting(rig)) == (quick + 3, 5)
    gate.set()


def test_a_fresh_render_comes_from_the_site_and_leaves_the_cache_alone(rig):
    async def fresh():
        async with origin.Origin(rig.config, rig.redis_url) as site:
            return await site.fresh(stored_key(rig.config, name, stored(rig, "/posts/a").request))

    rig.warm("/posts/a")
    rig.site.version, name = 2, rig.address("/posts/a").name
    found = asyncio.run(fresh())
    assert (found.name, found.bypass, found.page.body) == (name, None, b"/posts/a v2")
    assert (rig.get("/posts/a").text, causes(rig)[-1]) == ("/posts/a v1", "audit")


def test_refreshing_stops_at_whatever_moment_it_is_cancelled(make_rig, monkeypatch):
    monkeypatch.setattr(refresh, "POLL_SECONDS", 0)  # so that it is nearly always talking to Redis
    rig = make_rig("asgi")

    async def stops(turns):
        task = asyncio.create_task(refresh.refresh_pages(rig.config, rig.redis_url, Metrics()))
        await asyncio.sleep(0.05)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        stopped, _ = await asyncio.wait([task], timeout=10)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.01)
        return stopped

    assert all(asyncio.run(stops(turns)) for turns in range(12))
