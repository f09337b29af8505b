import asyncio
import signal
from dataclasses import replace

import pytest

from tests.store.cache import ONE, OTHER_RULE, PLANS, POSTS, REFRESH, TWO, WARM, Cache, outdated, post
from tests.waiting import eventually
from unstale.demo.servers import Redis
from unstale.store import inbox, pages, queue, survey
from unstale.store.keys import plan_id
from unstale.store.link import AsyncLink, Link
from unstale.store.operation import Unavailable
from unstale.store.plans import RefusedPlan, RoutePlan
from unstale.store.purge import purge_address, purge_route
from unstale.store.scripts import MAX_UNREAD, MAX_VARIANTS, PAGES_PER_CALL
from unstale.store.session import BULK_TAGS, Refused, Session
from unstale.tags import Recipe, tag


def test_a_page_comes_back_as_stored_under_a_readable_key(cache, redis_url):
    async def get():
        link = AsyncLink(redis_url, "unstale", timeout=5)
        page = await link.run(pages.get(post(1)))
        await link.close()
        return page

    cache.put(post(1), ONE)
    page = asyncio.run(get())
    assert (page.request, bytes(page.content)) == (b"re quest", b"content")
    assert cache.redis.exists("unstale:{0}:site/posts/1")


def test_the_time_since_the_lease_counts_against_a_page_that_must_end_within_some(cache):
    def leased_an_hour_ago(address):
        return replace(lease := cache.lease(address), granted=lease.granted - 3600 * 1_000_000)

    assert cache.store(leased_an_hour_ago(post(1)), ONE, ttl=86400, within=7200)
    assert 3300 < cache.run(survey.seconds_left(post(1))) <= 3600
    assert not cache.store(leased_an_hour_ago(post(2)), ONE, within=3600)
    cache.put(post(2), ONE, ttl=600, within=7200)
    assert 300 < cache.run(survey.seconds_left(post(2))) <= 600


def test_a_tag_drops_its_pages_and_a_wide_tag_those_of_its_rule(cache):
    for number, one in enumerate([ONE, TWO, OTHER_RULE]):
        cache.put(post(number), one)
    assert cache.invalidate(ONE) == ["site/posts/0"]
    assert cache.invalidate("ruleAA") == ["site/posts/1"]
    assert [cache.has(post(number)) for number in range(3)] == [False, False, True]


def test_a_wide_fan_out_goes_in_bounded_calls(cache):
    for number in range(2 * PAGES_PER_CALL + 1):
        cache.put(post(number), ONE)
    cache.put(post("last"), TWO)
    steps = [len(step.names) for step in cache.session.invalidate(outdated(ONE, TWO))]
    assert sum(steps) == 2 * PAGES_PER_CALL + 2
    assert max(steps) < 1.3 * PAGES_PER_CALL


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda cache: cache.invalidate(ONE),
        lambda cache: cache.invalidate("ruleAA"),
        lambda cache: cache.run(purge_address(post(1))),
        lambda cache: cache.run(purge_route(POSTS)),
        lambda cache: cache.run(purge_route(None)),
        lambda cache: cache.open(None),
        lambda cache: (cache.publish({}), cache.publish(PLANS)),
        lambda cache: cache.redis.delete(cache.shard.seen),
    ],
)
def test_a_render_that_was_overtaken_is_not_stored(cache, meanwhile):
    lease = cache.lease(post(1))
    meanwhile(cache)
    assert not cache.store(lease, ONE)


def test_a_bulk_change_refuses_all_of_its_rules_renders_and_drops_only_its_own_pages(cache):
    cache.put(post(0), ONE)
    leases = [cache.lease(post(number)) for number in (1, 2)]
    cache.invalidate(*(tag("ruleAA", [str(number)]) for number in range(BULK_TAGS)))
    assert cache.has(post(0))
    assert not cache.store(leases[0], tag("ruleAA", ["7"]))
    assert cache.store(leases[1], OTHER_RULE)


def test_a_change_to_something_else_does_not_refuse_a_render(cache):
    cache.invalidate(ONE)
    lease = cache.lease(post(1))
    cache.invalidate(TWO, OTHER_RULE)
    assert cache.store(lease, ONE)


def test_a_render_that_outlives_the_memory_of_invalidations_is_not_stored(cache):
    lease = cache.lease(post(1))
    cache.invalidate(ONE)
    cache.forget_invalidations()
    assert not any(cache.redis.hexists(key, ONE) for key in (cache.shard.seen, cache.shard.seen_before))
    assert not cache.store(lease, ONE)
    cache.put(post(1), ONE)


def test_an_invalidation_is_still_remembered_once_its_generation_has_aged(cache):
    leases = [cache.lease(post(number)) for number in range(2)]
    cache.invalidate(ONE)
    cache.redis.hset(cache.shard.state, "seen_since", 0)
    cache.sweep()
    assert not cache.store(leases[0], ONE)
    assert cache.store(leases[1], TWO)


def test_one_reader_renders_at_a_time(cache):
    lease = cache.lease(post(1))
    assert cache.lease(post(1)).reason == "busy"
    cache.run(pages.release(lease))
    cache.run(pages.hit_for_pass(cache.lease(post(1)), "it sets a cookie", 60))
    assert cache.lease(post(1))[:2] == ("hit-for-pass", "it sets a cookie")


def test_nothing_is_served_past_max_staleness_until_the_worker_confirms(cache):
    cache.put(post(1))
    cache.session.confirm(cache.session.now() - 31_000_000, 30)
    assert not cache.has(post(1))
    assert cache.lease(post(1)).reason == "unconfirmed"
    cache.session.confirm(cache.session.now(), None)
    assert cache.has(post(1))
    assert cache.redis.ttl(cache.shard.live) == -1


def test_a_new_worker_keeps_the_pages_and_fences_off_the_old_one(cache):
    cache.put(post(1))
    old = cache.session
    committed = old.position
    assert cache.open(committed) is None
    assert cache.open(committed) is None  # the first successor died before it committed
    assert cache.has(post(1))
    with pytest.raises(Refused):
        old.confirm(old.now(), 600)


def test_a_shard_that_went_backwards_is_flushed(cache):
    cache.put(post(1), ONE)
    snapshot = {key: cache.redis.dump(key) for key in cache.redis.scan_iter()}
    cache.invalidate(ONE)
    for key, value in snapshot.items():
        cache.redis.restore(key, 0, value, replace=True)
    with pytest.raises(Refused):
        cache.invalidate(TWO)
    assert cache.open(cache.session.position) == "behind"
    assert not cache.has(post(1))
    cache.sweep()
    assert not cache.redis.exists("unstale:{0}:site/posts/1")


def test_another_database_is_a_flush(cache):
    cache.put(post(1))
    assert cache.open(cache.session.position, identity="restored") == "database"
    assert not cache.has(post(1))


@pytest.mark.parametrize(
    "key", ["state", "index", "invalidations", "invalidations-before", "records", "histories"]
)
def test_an_evicted_key_is_a_flush(cache, key):
    cache.put(post(1), ONE)
    cache.redis.delete(cache.shard.key(key))
    with pytest.raises(Refused):
        cache.invalidate(ONE)
    assert not cache.has(post(1))
    assert cache.open(cache.session.position) == "lost"
    assert not cache.has(post(1))


def test_redis_takes_the_keys_of_a_confirmed_shard_for_recently_used(cache):
    lasting = cache.shard.keys[:6]
    for key in lasting:
        cache.redis.restore(key, 0, cache.redis.dump(key), replace=True, idletime=10_000)
    cache.confirm()
    assert max(cache.redis.object("idletime", key) for key in lasting) < 10_000


def test_an_evicted_route_token_costs_no_page(cache):
    cache.put(post(1))
    cache.redis.delete(cache.shard.route_key(plan_id(POSTS.id)))
    assert cache.lease(post(1)).reason == "stored"
    assert cache.has(post(1))


def test_a_changed_plan_drops_its_own_pages_only(cache):
    cache.put(post(1))
    cache.put(post(2, route=WARM))
    cache.publish(PLANS | {plan_id(POSTS.id): RefusedPlan(refusal="no trigger on posts")})
    assert cache.lease(post(1))[:2] == ("untracked", "no trigger on posts")
    cache.publish(PLANS)
    assert (cache.has(post(1)), cache.has(post(2, route=WARM))) == (False, True)


def test_a_changed_plan_spares_the_pages_of_others_that_share_a_rule_with_it(cache):
    def reading(*rules, basis=""):
        return RoutePlan(rules, basis, tuple(map(Recipe, rules)))

    plans = PLANS | {"join": reading("ruleAA", "ruleBB"), "plain": reading("ruleAA")}
    cache.publish(plans)
    cache.put(post(1), ONE, OTHER_RULE, shapes=["join"])
    cache.put(post(2), ONE, shapes=["plain"])
    cache.publish(plans | {"join": reading("ruleAA", "ruleBB", basis="migrated")})
    assert (cache.has(post(1)), cache.has(post(2))) == (False, True)


def test_a_worker_that_dies_while_retiring_a_plan_leaves_no_page_behind(cache):
    shape = {"shape": RoutePlan(wide=("ruleAA",))}
    cache.publish(PLANS | shape)
    for number in range(PAGES_PER_CALL + 1):
        cache.put(post(number), ONE, shapes=["shape"])
    next(cache.session.publish(PLANS))
    cache.session = Session(cache.link, cache.shard, "db", cache.session.position)
    cache.publish(PLANS | shape)
    assert cache.run(survey.count_pages([POSTS])) == {POSTS: 0}
    cache.put(post(1), ONE, shapes=["shape"])


def test_a_plan_expires_only_after_its_pages(cache):
    cache.publish(PLANS | {"used": RoutePlan(), "unused": RoutePlan()})
    cache.put(post(1), shapes=["used"])
    cache.session.expire(["used", "unused"], 0)
    assert cache.session.plans.keys() == {*PLANS, "used"}
    assert not cache.store(cache.lease(post(2)), shapes=["unused"])


def test_a_page_is_not_stored_until_the_replicas_have_its_last_change(cache):
    cache.open(cache.session.position, replicas=True)
    cache.see_replicas()
    cache.invalidate(ONE)
    assert not cache.store(cache.lease(post(1)), ONE)
    cache.put(post(2), TWO)
    cache.see_replicas()
    cache.put(post(1), ONE)


def test_a_page_is_stored_only_once_the_replicas_were_seen_after_its_render(cache):
    cache.open(cache.session.position, replicas=True)
    cache.see_replicas(seconds_ago=0)
    assert not cache.store(cache.lease(post(1)))
    lease = cache.lease(post(1))
    cache.run(cache.session.replayed(cache.session.now() + 10**9, b"0", ""))  # one cannot be reached
    assert not cache.store(lease)
    cache.see_replicas()
    cache.put(post(1))


def test_a_replica_that_is_new_or_has_restarted_is_a_flush(cache):
    assert cache.open(cache.session.position, replicas=True) == "replica"
    cache.see_replicas()
    cache.put(post(1))
    assert cache.open(cache.session.position, replicas=True) is None
    cache.see_replicas("second run")
    assert not cache.has(post(1))
    assert cache.open(cache.session.position, replicas=True) == "replica"
    assert not cache.has(post(1))


def test_a_second_flush_does_not_strand_the_pages_of_the_first(cache):
    for number in range(3):
        cache.put(post(number))
    cache.open(None)
    cache.open(None)
    cache.sweep()
    assert cache.redis.keys("*site/posts*") == []


def test_a_purge_takes_every_variant_on_its_host(cache):
    for address in (post(1), post(1, variant="he"), post(1, host="site2"), post(10)):
        cache.put(address)
    assert cache.run(purge_address(post(1))) == 2
    assert cache.run(purge_address(post(1, host=""))) == 1
    assert cache.run(survey.list_pages(cache.shard, POSTS)) == (["site/posts/10"], "")


def test_at_the_limit_on_a_urls_variants_the_least_used_goes(cache):
    variants = [post(1, variant=str(number)) for number in range(MAX_VARIANTS)]
    others = [post(10), post(1, host="other"), post(1, variant="release=2;0")]
    for address in others + variants:
        cache.put(address)
    for address in variants[:7] + variants[8:]:
        cache.run(pages.look_up(address))
    cache.put(post(1, variant="more"))
    assert [address for address in others + variants if not cache.has(address)] == [variants[7]]
    assert cache.has(post(1, variant="more"))


def test_a_variant_that_is_replaced_takes_no_other_with_it(cache):
    variants = [post(1, variant=str(number)) for number in range(MAX_VARIANTS)]
    for address in variants:
        cache.put(address)
    assert cache.store(cache.lease(variants[-1], replacing=cache.get(variants[-1])))
    assert all(map(cache.has, variants))


def test_a_dropped_page_is_queued_once_and_a_later_change_outlives_its_job(cache):
    cache.put(post(1), ONE, refresh=REFRESH)
    cache.put(post(2), ONE, refresh=REFRESH._replace(after_drop=False))
    cache.put(post(3), ONE)
    cache.invalidate(ONE)
    assert eventually(cache.gather) == 1
    job = cache.take()
    assert (job.cause, job.name, job.request, job.usual_seconds) == ("drop", post(1).name, b"re quest", 0.25)
    assert (cache.gather(), cache.take()) == (0, None)
    cache.run(queue.put(cache.shard, [job]))
    assert cache.take() == job
    cache.put(post(1), ONE, refresh=REFRESH)
    cache.invalidate(ONE)
    assert (eventually(cache.gather), cache.take().name) == (1, job.name)


def test_a_wide_drop_leaves_its_refreshes_for_later_and_loses_none(cache):
    def state(field):
        return int(cache.redis.hget(cache.shard.state, field) or 0)

    cache.open(cache.session.position, max_memory=4 * 2**20)
    cache.sweep()
    count, refresh = 600, REFRESH._replace(due=3000)
    for number in range(count):
        cache.put(post(number), ONE, refresh=refresh)
    assert len(cache.invalidate(ONE)) == count
    assert (cache.redis.zcard(cache.shard.queue), cache.redis.zcard(cache.shard.schedule)) == (0, count)
    assert state("waiting_bytes") > 0

    eventually(lambda: cache.gather() == count)
    assert (state("waiting_bytes"), cache.redis.zcard(cache.shard.schedule)) == (0, 0)
    assert b"re quest" not in b"".join(cache.redis.lrange(cache.shard.journal, 0, -1))


def test_drops_that_no_worker_follows_are_forgotten_with_their_records(cache):
    cache.open(cache.session.position, max_memory=2**20)
    cache.sweep()
    for number in range(600):
        cache.put(post(number), ONE, refresh=REFRESH._replace(due=3000))
        cache.invalidate(ONE)
    remembered = cache.redis.llen(cache.shard.journal)
    assert cache.redis.zcard(cache.shard.schedule) == remembered < 600
    eventually(lambda: cache.gather() == remembered)
    assert cache.redis.hget(cache.shard.state, "waiting_bytes") == b"0"


def test_the_queue_keeps_the_most_read_within_its_share_even_when_the_limit_falls(cache):
    def limit_to(size):
        cache.open(cache.session.position, max_memory=size)
        cache.sweep()
        return int(cache.redis.hget(cache.shard.state, "queue_bytes") or 0)

    cache.put(post(1), ONE, refresh=REFRESH)
    cache.invalidate(ONE)
    eventually(cache.gather)
    job = cache.take()
    limit_to(2 * 2**20)
    cache.run(queue.put(cache.shard, [replace(job, name=f"site/{n}", heat=n) for n in range(3000)]))
    assert 2**17 < limit_to(2 * 2**20) <= 2**18
    assert 0 < limit_to(2**20) <= 2**17
    assert cache.take().name == "site/2999"


def test_only_a_page_that_is_read_stays_warm(cache):
    unread, read = post(1), post(2)
    for address in (unread, read):
        cache.put(address, ONE, refresh=REFRESH._replace(unread=MAX_UNREAD))
    cache.run(pages.look_up(read))
    cache.run(pages.report_uses())
    cache.invalidate(ONE)
    assert (eventually(cache.gather), cache.take().name) == (1, read.name)


def test_the_inbox_skips_what_it_cannot_read(cache):
    cache.redis.rpush(cache.shard.key("inbox"), b"\xff{")
    cache.run(inbox.post(inbox.Shape("select 1")))
    assert cache.run(inbox.receive(1)) == [inbox.Shape("select 1")]


def test_a_full_redis_still_serves_and_invalidates():
    with Redis() as server:
        cache = Cache(server.url())
        cache.put(post(1), ONE)
        cache.put(post(2), TWO)
        cache.redis.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="memory"):
            cache.lease(post(3))
        assert cache.open(cache.session.position) is None
        assert cache.invalidate(ONE) == ["site/posts/1"]
        assert cache.has(post(2))


def test_after_a_time_out_calls_fail_without_reaching_redis():
    with Redis() as server:
        link = Link(server.url(), "unstale", timeout=1, cooldown=600)
        assert link.run(pages.get(post(1))) is None
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable, match="Timeout"):
            link.run(pages.get(post(1)))
        server.process.send_signal(signal.SIGCONT)
        with pytest.raises(Unavailable):
            link.run(pages.get(post(1)))
