import asyncio
import itertools

import pytest

from tests.harness import patient
from tests.reader.rig import page
from tests.reader.visits import told
from unstale.demo.servers import free_port
from unstale.errors import MapError
from unstale.fragments import Fragments


@pytest.fixture
def rig(make_rig):
    return make_rig("wsgi")


@pytest.fixture
def fragments(rig):
    return Fragments(config=rig.config, redis_url=rig.redis_url)


def test_a_fragment_follows_the_database(deploy):
    async def title():
        return site.execute("select title from posts")[0][0]

    async def twice():
        return [await fragments.aget_or_render("/title/שלום", title) for _ in range(2)]

    site = deploy(
        "create table posts (slug text, title text); insert into posts values ('שלום', 'ישן')",
        'routes."/title/{slug}".reads = ["select title from posts where slug = :slug"]',
    )
    fragments = Fragments(config=site.path, redis_url=patient(site.redis_url))
    assert asyncio.run(twice()) == ["ישן", "ישן"]
    assert fragments.get_or_render("/title/שלום", pytest.fail) == "ישן"
    site.execute("update posts set title = 'חדש'")
    assert fragments.wait_until_fresh(60)
    assert asyncio.run(twice()) == ["חדש", "חדש"]
    site.stop_worker()
    assert not asyncio.run(fragments.await_until_fresh(0.05))


def test_fragments_are_apart_from_pages_and_from_each_others_variants(rig, fragments):
    assert fragments.get_or_render("/posts/a", lambda: "") == ""
    assert fragments.get_or_render("/posts/a", lambda: "Hebrew", variant="he") == "Hebrew"
    assert fragments.get_or_render("/posts/a", pytest.fail) == ""
    assert rig.get("/posts/a", host="(fragment)").text == "/posts/a v1"


def test_a_page_that_will_be_stored_is_not_built_from_cached_fragments(rig, fragments):
    fragments.get_or_render("/posts/part", lambda: "cached")
    rig.site.respond = lambda _: page(fragments.get_or_render("/posts/part", lambda: "rendered"))
    assert [rig.warm("/posts/a").text, rig.get("/posts/a", cookie="session=1").text] == ["rendered", "cached"]


def test_a_fragments_error_is_the_callers(fragments):
    with pytest.raises(ZeroDivisionError):
        fragments.get_or_render("/posts/a", lambda: 1 / 0)
    assert fragments.get_or_render("/posts/a", lambda: "fine") == "fine"
    with pytest.raises(MapError, match="no route matches the fragment '/typo'"):
        fragments.get_or_render("/typo", str)


def test_without_redis_a_fragment_is_rendered(rig):
    fragments = Fragments(config=rig.config, redis_url=f"redis://127.0.0.1:{free_port()}")
    assert fragments.get_or_render("/posts/a", lambda: "rendered") == "rendered"
    assert not fragments.wait_until_fresh()


def test_a_fragment_that_changed_unseen_heals_and_is_reported(fragments, clock, notices):
    assert [fragments.get_or_render("/posts/a", text.strip) for text in ("old", "new")] == ["old", "old"]
    clock.skip(30)
    assert [fragments.get_or_render("/posts/a", text.strip) for text in ("new", "newer")] == ["new", "new"]
    assert told(notices, "missed-input")[0][1:] == ["- old", "+ new"]


@pytest.mark.parametrize("awaited", [False, True])
def test_a_fragment_whose_text_is_random_runs_once_in_a_call(fragments, clock, notices, awaited):
    calls = itertools.count()

    async def count():
        return str(next(calls))

    def get():
        if awaited:
            return asyncio.run(fragments.aget_or_render("/posts/a", count))
        return fragments.get_or_render("/posts/a", lambda: str(next(calls)))

    for text in "012":
        assert [get(), get()] == [text, text]
        clock.skip(30)
    assert next(calls) == 3
