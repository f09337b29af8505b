"""The index holds exactly the tags of the pages that exist."""

from collections import defaultdict
from itertools import product
from random import Random

import pytest

from tests.store.cache import ONE, POSTS, TWO, Cache, indexed, outdated, post
from tests.waiting import eventually
from unstale.store import pages, session, survey
from unstale.store.purge import purge_address
from unstale.store.scripts import PAGES_PER_CALL
from unstale.tags import tag


def test_a_list_that_is_rendered_again_keeps_only_its_present_tags(cache):
    for first in range(40):
        rows = [tag("ruleAA", [str(row)]) for row in range(first, first + 6)]
        cache.invalidate(rows[0])
        cache.put(post(1), *rows)
    assert cache.invalidate(tag("ruleAA", ["38"])) == []
    cache.sweep()
    assert indexed(cache.redis, cache.shard) == sorted([post(1).tag, *rows])


def test_the_dead_entries_of_a_page_do_not_pile_up_although_nothing_sweeps(cache):
    for _ in range(300):
        cache.invalidate(ONE)
        cache.put(post(1), ONE)
    assert indexed(cache.redis, cache.shard).count(ONE) < 60


def test_a_tag_that_finds_only_dead_entries_does_not_keep_the_sweeper_from_them(cache):
    for number in range(PAGES_PER_CALL):
        cache.put(post(number), ONE)
    cache.invalidate(ONE)
    assert cache.redis.hdel(cache.shard.state, "draining")
    cache.invalidate(ONE)
    assert not cache.redis.hexists(cache.shard.state, "draining")


def test_many_tags_at_once_drop_exactly_their_pages(cache):
    tags = [tag(rule, [str(number)]) for rule in ("ruleAA", "ruleAB") for number in range(400)]
    # Some tags have no page, and one has more than a chunk or a call can hold.
    carried = [*Random(0).choices(tags, k=600), *[tags[7]] * 250]
    for number, one in enumerate(carried):
        cache.put(post(number), one)
    changed = {tags[7], *Random(1).sample(tags, 600)}
    expected = [post(number).name for number, one in enumerate(carried) if one in changed]
    assert sorted(cache.invalidate(*changed)) == sorted(expected)
    assert len(cache.redis.keys("*site/posts*")) == len(carried) - len(expected)


@pytest.mark.parametrize("how", ["expired", "evicted", "overwritten"])
def test_a_tag_of_an_earlier_page_does_not_drop_the_next(cache, how):
    second = cache.lease(post(1), exclusive=False)
    cache.put(post(1), ONE, ttl=0.001 if how == "expired" else 600)
    if how == "evicted":
        cache.redis.delete(cache.shard.pages + post(1).name)
    eventually(lambda: how == "overwritten" or not cache.has(post(1)))
    assert cache.store(second, TWO)
    assert cache.invalidate(ONE) == []
    cache.sweep()
    assert indexed(cache.redis, cache.shard) == sorted([post(1).tag, TWO])
    assert cache.invalidate(TWO) == ["site/posts/1"]


def test_a_tag_of_the_wrong_length_is_refused_before_it_can_shift_the_others(cache):
    with pytest.raises(ValueError, match="12 ASCII"):
        cache.put(post(1), "ruleAA", ONE)


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_a_plain_dictionary(cache, seed):
    random, model, empty = Random(seed), {}, cache.run(survey.memory()).used

    evicted = set()  # these count as dropped, until the sweeper has passed

    def some_tag():
        return tag(random.choice(["ruleAA", "ruleAB", "-_rule"]), [str(int(random.paretovariate(0.4)))])

    for step in range(1500):
        address = post(random.randrange(400), variant=random.choice(["", "", "he"]))
        action = random.random()
        if action < 0.8:
            cache.redis.delete(cache.shard.pages + address.name)
            model[address.name] = {address.tag, *(some_tag() for _ in range(random.randrange(8)))}
            cache.put(address, *model[address.name])
            evicted.discard(address.name)
        elif action < 0.85:
            cache.redis.delete(cache.shard.pages + address.name)
            model.pop(address.name, None)
            evicted.add(address.name)
        elif action < 0.9:
            copies = [name for name, tags in model.items() if address.tag in tags]
            assert 0 <= cache.run(purge_address(address)) - len(copies) <= len(evicted)
            model = {name: tags for name, tags in model.items() if name not in copies}
        elif step % 500 > 400:  # in bursts, so that the index both grows and shrinks
            changed = some_tag()[: random.choice([6, 12, 12, 12, 12])]
            found = [name for name, tags in model.items() if any(t.startswith(changed) for t in tags)]
            assert sorted(set(cache.invalidate(changed)) - evicted) == sorted(found)
            model = {name: tags for name, tags in model.items() if name not in found}
        if step % 250 == 249:
            cache.sweep()
            evicted.clear()
            assert indexed(cache.redis, cache.shard) == sorted(t for tags in model.values() for t in tags)
            assert cache.run(survey.count_pages([POSTS])) == {POSTS: len(model)}

    cache.invalidate(POSTS.tag)
    cache.forget_invalidations()
    cache.redis.hdel(cache.shard.state, "journal_bytes")
    assert (indexed(cache.redis, cache.shard), cache.run(survey.memory()).used) == ([], empty)


def test_no_page_escapes_an_invalidation_that_stores_evictions_and_flushes_interrupt(redis_url):
    random, limit, model = Random(0), 400_000, {}
    cache = Cache(redis_url, max_memory=limit)

    def store_some(count):
        for number in random.sample(range(900), count):
            lease = cache.lease(post(number))
            if isinstance(lease, pages.Lease):
                tags = {tag(rule, [str(random.randrange(40))]) for rule in ("ruleAA", "ruleAA", "ruleAB")}
                model[cache.store(lease, *tags, content=bytes(random.randrange(600)))] = (number, tags)

    def served():
        found = ((id, cache.get(post(number))) for id, (number, _) in model.items())
        return {id for id, page in found if page and page.id == id}

    for _ in range(2):
        store_some(700)
        before, calls = served(), 0
        assert 300 < len(before) < 700  # so some were evicted
        for _ in cache.session.invalidate(outdated("ruleAA")):
            calls += 1
            store_some(40)
            cache.redis.hdel(cache.shard.state, "draining")
            cache.sweep()
        after = served()
        assert calls > 1
        assert after
        assert not after & before
        assert indexed(cache.redis, cache.shard) == sorted(
            t for id in after for t in (post(model[id][0]).tag, *model[id][1])
        )
        cache.open(None, max_memory=limit)
        assert not served()
        model.clear()


@pytest.mark.parametrize("seed", range(2))
def test_tags_and_ids_that_look_alike_drop_exactly_their_pages(cache, monkeypatch, seed):
    """Made of the same two letters, they match at every offset, and a tag's entries span many chunks."""
    random, model = Random(seed), {}
    digests = ["".join(letters) for letters in product("ab", repeat=6)]
    ids = defaultdict(lambda: iter(random.sample(list(product(b"ab\0\xff", repeat=4)), 256)))
    monkeypatch.setattr(pages, "token_bytes", lambda _: bytes(next(ids[address.name])) + b"id")
    monkeypatch.setattr(pages, "crc32", lambda _: int.from_bytes(b"aaaa") + (int(address.target[7:]) << 16))
    monkeypatch.setattr(session, "BULK_TAGS", 8)

    def some_tags(count):
        return {random.choice(["aaaaaa", "aaaaab"]) + random.choice(digests) for _ in range(count)}

    most_calls = 0
    for _ in range(8):
        for address in map(post, random.sample(range(500), 300)):
            if address.name not in model:
                model[address.name] = some_tags(3) | {"aaaaaa" + random.choice(["aaaaaa", "bbbbbb"])}
                cache.put(address, *model[address.name])
        changed, lease = some_tags(random.choice([3, 12, 60])), cache.lease(address := post(500))
        changed.add("aaaaaa" + random.choice(["aaaaaa", "bbbbbb", "ababab"]))
        dropped, calls = [], 0
        for step in cache.session.invalidate(outdated(*sorted(changed))):
            dropped, calls = dropped + step.names, calls + 1
            cache.redis.hdel(cache.shard.state, "draining")
            cache.run(session.sweep(cache.shard, b""))  # which joins the chunks around the cursor
        assert sorted(dropped) == sorted(name for name, tags in model.items() if tags & changed)
        assert not cache.store(lease, random.choice(sorted(changed)))
        model = {name: tags for name, tags in model.items() if not tags & changed}
        most_calls = max(most_calls, calls)
    assert most_calls > 1
    cache.sweep()
    ours = [one for one in indexed(cache.redis, cache.shard) if not one.startswith(POSTS.tag)]
    assert ours == sorted(one for tags in model.values() for one in tags)
    assert cache.redis.hmget(cache.shard.state, "dead", "entries") == [b"0", b"%d" % (len(ours) + len(model))]
