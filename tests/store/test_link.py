"""Whatever shares a connection or a command, each caller gets its own reply."""

import asyncio
import os
from contextlib import closing

import pytest
import redis

from unstale.store.gather import MAX_GATHERED, Gatherer
from unstale.store.link import AsyncLink, Link
from unstale.store.operation import SHARDS, Call, Read, Unavailable


def read_of(key, enough=0):
    shard = key[:3]
    return Read(shard, (f"{shard}none",), key, enough)


@pytest.fixture
def link(redis_url):
    with closing(Link(redis_url, "unstale", timeout=10)) as link:
        yield link


def test_a_connection_that_the_server_closed_costs_no_call(link, redis_url):
    before = link.perform(Call(("CLIENT", "ID")))
    with redis.Redis.from_url(redis_url) as client:
        client.client_kill_filter(_id=before)
    assert link.perform(Call(("CLIENT", "ID"))) != before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_leaves_its_parents_connection_alone(link):
    parents = link.perform(Call(("CLIENT", "ID")))
    if not (child := os.fork()):
        try:
            os._exit(link.perform(Call(("CLIENT", "ID"))) == parents)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert link.perform(Call(("CLIENT", "ID"))) == parents


def test_an_interrupted_call_leaves_its_reply_to_no_one(link, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    link.perform(Call(("ECHO", "first")))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(redis.Connection, "read_response", interrupt)
        link.perform(Call(("BLPOP", "nothing", 0.2)))
    assert link.perform(Call(("ECHO", "next"))) == b"next"


def test_a_crowd_gets_its_own_values_although_some_of_it_leaves(redis_url):
    async def crowd():
        link = AsyncLink(redis_url, "unstale", timeout=10)
        for key in keys:
            await link.perform(Call(("SET", key, key)))
        reads = [asyncio.create_task(link.perform(read_of(key, n % 3 * 4))) for n, key in enumerate(keys)]
        await asyncio.sleep(0)
        for read in reads[::2]:
            read.cancel()
        values = await asyncio.gather(*reads[1::2])
        await link.close()
        return values

    keys = [f"{{0}}{number}" for number in range(3 * MAX_GATHERED)]
    expected = [[None, key.encode()[: n % 3 * 4 or None]] for n, key in enumerate(keys)]
    assert asyncio.run(crowd()) == expected[1::2]


def test_reads_share_a_round_trip_only_within_a_shard_and_before_it_is_sent():
    async def send(reads):
        sent.append([read.large for read in reads])
        await answering.wait()
        raise Unavailable("gone")

    async def crowd():
        read = Gatherer(send).read
        reads = [asyncio.create_task(read(read_of(key))) for key in ("{0}a", "{0}b", "{1}c", "{0}d")]
        while len(sent) < 3:
            await asyncio.sleep(0)
        reads.append(asyncio.create_task(read(read_of("{0}b"))))
        answering.set()
        return await asyncio.gather(*reads, return_exceptions=True)

    sent, answering = [], asyncio.Event()
    assert {type(outcome) for outcome in asyncio.run(crowd())} == {Unavailable}
    assert sent == [["{0}a"], ["{0}b", "{0}d"], ["{1}c"], ["{0}b"]]


def test_an_operation_that_was_begun_goes_on_from_its_first_step_that_is_no_read(redis_url):
    def operation(writes):
        yield SHARDS
        _, value = yield read_of("{0}count")
        return (yield Call(("INCR", "{0}count"))) if writes else value

    async def both():
        link, results, rests = AsyncLink(redis_url, "unstale", timeout=10), asyncio.Queue(), asyncio.Queue()
        await link.perform(Call(("SET", "{0}count", 7)))
        for writes in (True, False):
            link.begin(operation(writes), results.put_nowait, rests.put_nowait)
        found = await results.get(), await link.run(await rests.get())
        await link.close()
        return found

    assert asyncio.run(both()) == (b"7", 8)
