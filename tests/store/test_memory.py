"""We stay within max_memory, and what we drop is what is least used."""

import os

import pytest

from tests.store.cache import ONE, REFRESH, Cache, post
from tests.topologies import ask, redis_cluster
from tests.waiting import eventually
from unstale.demo.servers import Redis
from unstale.reasons import Bypass, Reason
from unstale.store import history, pages, survey
from unstale.store.link import Link
from unstale.store.operation import SHARDS, Unavailable
from unstale.store.plans import leave_doubt
from unstale.store.session import Session
from unstale.tags import tag

MB = 2**20
LIMIT = MB // 2
LONG = "x" * 1000


def really_used(cache):
    """As Redis counts it."""
    return sum(cache.redis.memory_usage(key, samples=0) or 0 for key in cache.redis.keys("unstale*"))


def visit(cache, address, size, times=1):
    """As readers do: the first request leaves a history, and the second a page."""
    for _ in range(times):
        page, past = cache.run(pages.look_up(address))
        if past is None:
            cache.run(history.swap(address, None, bytes(30)))
        elif not page:
            cache.put(address, tag("ruleAA", [address.name]), content=bytes(size))


def queue_a_render(cache, number):
    cache.put(post(f"{number}{LONG}"), ONE, refresh=REFRESH)
    cache.invalidate(ONE)
    cache.gather()


def share_a_render(cache, number):
    lease, _ = cache.lease(post(number)), cache.lease(post(number))
    cache.invalidate(ONE)
    cache.store(lease, ONE, content=bytes(10_000))


def flush_a_page(cache, number):
    cache.put(post(number), content=bytes(10_000))
    cache.open(None, max_memory=LIMIT)


FLOODS = {
    "pages": (300, lambda cache, n: cache.put(post(n), content=bytes(5000))),
    "tags": (150, lambda cache, n: cache.put(post(n), *(tag("ruleAA", [f"{n} {k}"]) for k in range(150)))),
    "histories": (4000, lambda cache, n: cache.run(history.swap(post(n), None, bytes(100)))),
    "marks": (
        600,
        lambda cache, n: cache.run(pages.hit_for_pass(cache.lease(post(f"{n}{LONG}")), "no", 600)),
    ),
    "doubts": (600, lambda cache, n: cache.run(leave_doubt(post(f"{n}{LONG}"), Bypass(Reason.ERROR), 600))),
    "pages that are to be refreshed": (
        1500,
        lambda cache, n: cache.put(post(n), refresh=REFRESH._replace(due=500)),
    ),
    "queue": (700, queue_a_render),
    "invalidations": (
        50,
        lambda cache, n: cache.invalidate(*(tag("ruleAA", [f"{n} {k}"]) for k in range(200))),
    ),
    "drops": (600, lambda cache, n: (cache.put(post(f"{n}{LONG}"), ONE), cache.invalidate(ONE))),
    "shared renders": (100, share_a_render),
    "flushed pages": (100, flush_a_page),
}


@pytest.mark.parametrize("kind", FLOODS)
def test_nothing_that_we_remember_outgrows_the_limit(redis_url, kind):
    cache, (count, add) = Cache(redis_url, max_memory=LIMIT), FLOODS[kind]
    for number in range(count):
        add(cache, number)
    memory = cache.run(survey.memory())
    assert LIMIT / 40 < memory.used <= memory.limit == LIMIT
    assert really_used(cache) < 1.05 * LIMIT


@pytest.mark.parametrize(("times", "count"), [(3, 300), (1, 5000)])
def test_popular_pages_outlast_a_flood_although_no_one_asks_for_them_meanwhile(redis_url, times, count):
    cache, popular = Cache(redis_url, max_memory=LIMIT), [post(f"popular{n}") for n in range(10)]
    for address in popular:
        visit(cache, address, 10_000, times=6)
    cache.invalidate("ruleAA")
    for address in popular:
        visit(cache, address, 10_000)  # a new page, but not a new URL
    for number in range(count):
        visit(cache, post(number), 10_000, times)
    assert all(cache.run(pages.look_up(address)).page for address in popular)
    assert all(cache.run(history.read(address)) for address in popular)
    visit(cache, post("new"), 100_000, times=2)
    assert cache.has(post("new"))


def test_a_page_that_would_push_out_most_others_is_refused(redis_url):
    cache = Cache(redis_url, max_memory=LIMIT)
    cache.put(post(1))
    with pytest.raises(Unavailable, match="max_memory"):
        cache.put(post(2), content=bytes(LIMIT // 2))
    assert cache.has(post(1))
    cache.put(post(2))


def test_a_lower_limit_is_reached_without_a_request(cache):
    for number in range(100):
        cache.put(post(number), content=bytes(20_000))
    assert cache.open(cache.session.position, max_memory=LIMIT) is None
    cache.sweep()
    assert LIMIT / 2 < really_used(cache) < LIMIT


def test_a_job_that_is_taken_gives_its_bytes_back(cache):
    queue_a_render(cache, 1)
    queue_a_render(cache, 2)
    eventually(lambda: cache.gather() == 2)
    before = cache.run(survey.memory()).used
    cache.take()
    assert 1000 < before - cache.run(survey.memory()).used < 1500


@pytest.mark.parametrize("key", ["state", "records", "histories"])
def test_what_lost_records_told_of_is_found_and_deleted(cache, key):
    for number in range(300):
        visit(cache, post(number), 10, times=2)
    cache.redis.set("unstale_other:{0}:site/posts/1", "another site's")
    cache.redis.delete(cache.shard.key(key))
    cache.open(cache.session.position)
    visit(cache, post("new"), 10, times=2)
    cache.sweep()
    assert len(cache.redis.keys("unstale:{0}[:@]*")) == 2
    assert all(cache.run(pages.look_up(post("new"))))
    assert cache.redis.exists("unstale_other:{0}:site/posts/1")


def test_histories_that_redis_evicted_give_their_bytes_back(cache):
    empty = cache.run(survey.memory()).used
    for number in range(300):
        cache.run(history.swap(post(number), None, bytes(30)))
    cache.redis.delete(*cache.redis.keys("unstale:{0}@*"))
    cache.sweep()
    assert cache.run(survey.memory()).used == empty


def test_the_default_is_a_quarter_of_maxmemory_or_256_mb():
    with Redis() as server:
        cache = Cache(server.url())
        assert cache.run(survey.memory())[1:] == (256 * MB, False, False)
        cache.redis.config_set("maxmemory", 40 * MB)
        cache.confirm()
        assert cache.run(survey.memory())[1:] == (10 * MB, False, False)
        ask(server, "ACL", "SETUSER", "default", "-@dangerous")
        cache.confirm()
        assert cache.run(survey.memory())[1:] == (256 * MB, False, True)


def test_a_cluster_shares_the_limit_between_its_shards():
    with redis_cluster(2, options=["--maxmemory", "64mb"]) as nodes:
        link = Link(nodes[0].url(), "unstale", timeout=10)
        for max_memory, expected in (None, 32 * MB), (8 * MB, 8 * MB):
            for shard in link.perform(SHARDS):
                session = Session(link, shard, "db", None, max_memory=max_memory)
                session.confirm(session.now(), 600)
            assert link.run(survey.memory()).limit == expected
        link.close()


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_we_give_way_as_the_sites_own_keys_grow(policy):
    with Redis(["--maxmemory", "16mb", "--maxmemory-policy", policy]) as server:
        cache = Cache(server.url())
        for number in range(100):
            cache.put(post(number), content=bytes(50_000))
        sessions = 0
        while not cache.run(survey.memory()).full:
            for _ in range(10):
                cache.redis.set(f"session:{(sessions := sessions + 1)}", os.urandom(30_000))
            cache.confirm()
            cache.sweep()
        assert len(cache.redis.keys("session:*")) == sessions > 350
        with pytest.raises(Unavailable, match="no room"):
            cache.lease(post(1))
        cache.redis.delete(*cache.redis.keys("session:*"))
        cache.confirm()
        cache.put(post(1))


@pytest.mark.parametrize(("policy", "limit"), [("volatile-lru", 8 * MB), ("noeviction", 0)])
def test_a_limit_in_the_map_stands_in_a_full_redis_only_if_that_evicts(policy, limit):
    with Redis(["--maxmemory-policy", policy]) as server:
        cache = Cache(server.url(), max_memory=8 * MB)
        # Sending that much would leave a buffer in Redis, whose later release makes room.
        cache.redis.setrange("the site's", 20 * MB, "x")
        cache.redis.config_set("maxmemory", cache.redis.info()["used_memory"] + MB)
        cache.confirm()
        assert cache.run(survey.memory()).limit == limit


def test_a_redis_that_hides_its_maxmemory_is_still_seen_to_be_full():
    with Redis() as server:
        ask(server, "ACL", "SETUSER", "default", "-info")
        cache = Cache(server.url())
        cache.redis.config_set("maxmemory", 1)
        assert cache.run(survey.memory()).full
