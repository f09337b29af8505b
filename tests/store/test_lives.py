"""What the store keeps for a page's life, a URL's history, and a crowd that waits for one render."""

import math

import pytest

from tests.store.cache import ONE, PLANS, POSTS, WARM, Cache, post
from unstale.demo.servers import Redis
from unstale.store import history, keys, pages
from unstale.store.pages import Lease, Stored
from unstale.store.plans import RoutePlan
from unstale.store.purge import purge_route


def test_a_history_is_shared_by_a_urls_copies_and_outlives_its_pages(cache):
    assert cache.run(pages.look_up(post(1))) == (None, None)
    assert cache.run(history.swap(post(1), None, b"\0past"))
    cache.put(post(1), ONE)
    cache.invalidate(ONE)
    cache.run(purge_route(None))
    cache.publish({})
    cache.open(None)
    cache.sweep()
    assert cache.run(pages.look_up(post(1, variant="release=2;he"))) == (None, b"\0past")
    assert cache.run(history.read(post(1, host="other"))) is None


def test_a_history_is_replaced_only_by_one_who_knows_it(cache):
    def swap(old, new):
        return cache.run(history.swap(post(1), old, new))

    assert [swap(b"", b"a"), swap(None, b""), swap(None, b"b"), swap(b"", b"c"), swap(b"b", b"d")] == [
        *(False, True, False, True, False)
    ]
    assert cache.run(history.read(post(1))) == b"c"
    with pytest.raises(ValueError, match="8,192"):
        swap(b"c", bytes(8193))


def test_a_hit_with_its_history_is_one_command():
    with Redis() as server:  # which no thread of an earlier test knows
        cache = Cache(server.url())
        cache.put(post(1))
        cache.run(history.swap(post(1), None, b"past"))
        cache.redis.config_resetstat()
        page, past = cache.run(pages.look_up(post(1)))
        assert (bytes(page.content), past) == (b"content", b"past")
        assert cache.redis.info()["total_commands_processed"] == 2  # and the reset


def test_a_page_keeps_its_life_and_only_that_very_page_is_removed(cache):
    id = cache.store(cache.lease(post(1)), ONE, life=30.5, ends=1000.25)
    first = cache.get(post(1))
    assert (first.id, first.life, first.ends) == (id, 30.5, 1000.25)
    assert cache.store(cache.lease(post(1), replacing=first), ONE)
    cache.run(pages.remove(post(1), first))
    assert cache.has(post(1))
    cache.run(pages.remove(post(1), cache.get(post(1))))
    assert (cache.has(post(1)), cache.invalidate(ONE)) == (False, [])


def test_ending_a_routes_lives_spares_later_pages_other_routes_and_endless_lives(cache):
    addresses = post(1), post(2), post(3), post(4, route=WARM), post(5)
    for address, ends in zip(addresses[:4], (30, 30, math.inf, 30), strict=True):
        cache.put(address, ends=ends)
    cache.run(pages.end_lives(POSTS))
    cache.put(post(5), ends=30)
    assert [cache.get(address).ends for address in addresses] == [0, 0, math.inf, 30, 30]
    cache.store(cache.lease(post(1), replacing=cache.get(post(1))), ends=60)
    assert [cache.get(address).ends for address in addresses[:2]] == [60, 0]
    cache.run(pages.end_lives(POSTS))
    assert cache.get(post(1)).ends == 0


def test_a_render_that_began_before_its_routes_lives_ended_is_in_doubt_too(cache):
    lease = cache.lease(post(1))
    cache.run(pages.end_lives(POSTS))
    assert cache.store(lease, life=240, ends=500)
    assert cache.get(post(1)).is_in_doubt


def test_a_history_of_another_format_is_not_read(cache, monkeypatch):
    cache.run(history.swap(post(1), None, b"past"))
    monkeypatch.setattr(keys, "FORMAT", keys.FORMAT + 1)
    assert cache.run(history.read(post(1))) is None


def test_a_failed_replacement_turns_others_away_and_leaves_the_page(cache):
    cache.put(post(1))
    page = cache.get(post(1))
    cache.run(pages.hit_for_pass(cache.lease(post(1), replacing=page), "it failed", 60))
    assert cache.lease(post(1), replacing=page)[:2] == ("hit-for-pass", "it failed")
    assert cache.get(post(1)) == page


def test_only_one_reader_gets_to_replace_a_page(cache):
    cache.put(post(1), ONE)
    page = cache.get(post(1))
    lease = cache.lease(post(1), replacing=page)
    assert cache.get(post(1)) == page
    assert cache.lease(post(1), replacing=page).reason == "busy"
    assert cache.store(lease)
    assert cache.lease(post(1), replacing=page).reason == "stored"
    assert cache.invalidate(ONE) == []
    assert cache.has(post(1))


def overtake(cache, lease, content, **options):
    cache.invalidate(ONE)
    assert not cache.store(lease, ONE, content=content, **options)


def test_an_overtaken_render_goes_to_those_who_asked_before_it_began(cache):
    first = cache.lease(post(1))
    early = cache.lease(post(1)).time
    overtake(cache, first, b"first")
    second = cache.lease(post(1), asked=early)
    late = cache.lease(post(1)).time
    overtake(cache, second, b"second")
    assert bytes(cache.lease(post(1), asked=early).content) == b"second"
    assert not cache.has(post(1))
    assert isinstance(cache.lease(post(1), asked=late), Lease)


@pytest.mark.parametrize("replayed", [False, True])
def test_an_overtaken_render_is_shared_only_as_far_as_the_replicas_had_come(cache, replayed):
    cache.open(cache.session.position, replicas=True)
    cache.see_replicas()
    first = cache.lease(post(1))
    cache.invalidate(ONE)
    asked = cache.lease(post(1)).time
    overtake(cache, first, b"first")
    if replayed:
        cache.see_replicas()
    overtake(cache, cache.lease(post(1), asked=asked), b"second")
    assert isinstance(cache.lease(post(1), asked=asked), Stored if replayed else Lease)


def test_an_overtaken_render_that_no_one_waits_for_is_not_kept(cache):
    overtake(cache, cache.lease(post(1)), b"alone")
    assert cache.redis.keys("*site/posts*") == []


@pytest.mark.parametrize("when", ["before the store", "after the store"])
@pytest.mark.parametrize(
    "change",
    [
        lambda cache: cache.open(None),
        lambda cache: (cache.publish({}), cache.publish(PLANS)),
        lambda cache: cache.publish(PLANS | {"shape": RoutePlan(basis="migrated")}),
    ],
)
def test_a_render_is_not_shared_across_a_flush_or_a_change_of_plan(cache, change, when):
    cache.publish(PLANS | {"shape": RoutePlan()})
    asked, lease = cache.session.now(), cache.lease(post(1))
    assert cache.lease(post(1)).reason == "busy"
    if when == "before the store":
        change(cache)
    overtake(cache, lease, b"old", shapes=["shape"])
    if when == "after the store":
        assert isinstance(cache.lease(post(1), asked=asked), Stored)
        change(cache)
    assert isinstance(cache.lease(post(1), asked=asked), Lease)
