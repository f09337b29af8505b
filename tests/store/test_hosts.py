"""A Redis that forbids something, goes away, or is shared with readers of another format."""

import signal
from contextlib import closing

import pytest

from tests.store.cache import ONE, Cache, post
from tests.topologies import ask
from unstale.demo.servers import Redis
from unstale.store import history, inbox, pages, survey
from unstale.store.keys import FORMAT
from unstale.store.link import Link
from unstale.store.operation import Unavailable
from unstale.store.probe import Forbidden, probe
from unstale.store.purge import purge_address


@pytest.mark.parametrize(
    ("options", "rights", "cause"),
    [
        ([], ["-time"], "forbids TIME in scripts"),
        (["--rename-command", "TIME", ""], [], "forbids TIME in scripts"),
        ([], ["-@scripting"], "forbids scripts"),
        ([], ["-evalsha"], "forbids scripts"),
        (["--rename-command", "EVAL", ""], [], "forbids scripts"),
        ([], ["resetkeys", "~site:*"], r"~unstale\*"),
        # This allows each key that the probe declares, and no page's.
        ([], ["resetkeys", "~unstale:{0}#*"], "keys that they did not declare.*It said: .+"),
    ],
)
def test_the_probe_names_what_is_forbidden(options, rights, cause):
    with Redis(options) as server, closing(Link(server.url(), "unstale", timeout=10)) as link:
        ask(server, "ACL", "SETUSER", "default", *rights)
        with pytest.raises(Forbidden, match=cause):
            probe(link)


def test_a_redis_that_is_full_or_down_forbids_nothing():
    with Redis(["--maxmemory", "1"]) as server:
        link = Link(server.url(), "unstale", timeout=10)
        probe(link)
    with pytest.raises(Unavailable):
        probe(link)


def test_a_reader_that_lost_redis_waits_for_a_new_confirmation():
    with Redis() as server:
        cache, reader = Cache(server.url()), Link(server.url(), "unstale", timeout=1, cooldown=0)
        cache.put(post(1), ONE)
        cache.put(post(2))
        assert reader.run(pages.look_up(post(1))).page
        before = cache.session.now()
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable, match="Timeout"):
            reader.run(pages.look_up(post(1)))
        server.process.send_signal(signal.SIGCONT)
        for _ in range(2):
            with pytest.raises(Unavailable, match="has not confirmed"):
                reader.run(pages.look_up(post(1)))
            cache.session.confirm(before, 600)  # one that was on its way
        assert cache.run(inbox.receive(1)) == [inbox.Hurry()]
        cache.invalidate(ONE)
        cache.confirm()
        assert [bool(reader.run(pages.look_up(post(n))).page) for n in (1, 2)] == [False, True]


def test_a_reader_of_a_later_format_is_named(cache, monkeypatch):
    assert cache.run(survey.other_formats()) == []
    cache.publish({})
    assert cache.lease(post(1)).reason == "unknown-route"
    monkeypatch.setattr(survey, "FORMAT", survey.FORMAT - 1)
    assert cache.run(survey.other_formats()) == [survey.FORMAT + 1]
    assert cache.run(survey.other_formats(seconds=0)) == []


def test_a_reader_of_the_first_format_is_stopped_and_named(redis_url, redis_server):
    # Its worker's keys, and how each of its scripts starts.
    keys = [f"unstale:{{0}}#{name}" for name in ("state", "index", "seen", "live")]
    intact = "if redis.call('EXISTS', unpack(KEYS, 1, 3)) == 3 then return 1 end redis.call('DEL', KEYS[4])"
    ask(redis_server, "HSET", keys[0], "identity", "1 db", "token", "oldtoken", "plan:1route", "{}")
    for key in keys[1:3]:
        ask(redis_server, "ZADD", key, 0, "sentinel")
    ask(redis_server, "MSET", keys[3], "oldtoken", "unstale:{0}:site/posts/1", "oldtoken" * 9)

    cache = Cache(redis_url)
    cache.put(post(2))
    cache.sweep()
    assert cache.redis.get(keys[3]) != b"oldtoken"
    assert not cache.redis.exists("unstale:{0}:site/posts/1")
    assert cache.run(survey.other_formats()) == []
    assert cache.redis.eval(intact, 4, *keys) is None
    assert cache.has(post(2))
    cache.confirm()
    assert cache.run(survey.other_formats()) == [1]


def test_a_reader_of_the_second_format_finds_no_shard_to_write_its_records_to(redis_url, redis_server):
    # Its scripts write to any shard that has these keys.
    keys = [f"unstale:{{0}}#{name}" for name in ("state", "index", "invalidated", "records")]
    ask(redis_server, "HSET", keys[0], "identity", "2 db")
    ask(redis_server, "ZADD", keys[2], 0, "sentinel")
    assert Cache(redis_url).redis.exists(*keys) < len(keys)


def test_a_shard_that_a_worker_of_another_format_has_taken_is_left_alone(cache):
    def contents():
        return {key: cache.redis.dump(key) for key in cache.redis.scan_iter() if b"#lease:" not in key}

    lease = cache.lease(post(1))
    cache.redis.hset(cache.shard.state, "identity", f"{FORMAT - 1} db")
    before = contents()
    cache.run(pages.hit_for_pass(lease, "no", 600))
    cache.run(purge_address(post(1)))
    with pytest.raises(Unavailable):
        cache.run(history.swap(post(1), None, b"history"))
    assert contents() == before
