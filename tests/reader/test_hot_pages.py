"""A page that a reader holds in memory is served only while Redis would have given that very page."""

import gzip
import random

import pytest
import redis

from tests.reader.rig import page
from unstale.reader import memory, request
from unstale.reader.recent import Recent
from unstale.reader.slots import Place, SlottedBody
from unstale.store import pages
from unstale.store.purge import purge_address
from unstale.store.session import Session

BODY = random.Random(0).randbytes(20_000).hex()


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


def heat(rig):
    """Returns the key of a page that the reader has in memory."""
    rig.site.respond = lambda _: page(f"v{rig.site.version} {BODY}", vary="Accept-Language, Cookie")
    rig.warm("/posts/a")
    assert rig.get("/posts/a").cache == "hit"
    return f"unstale:{{0}}:{rig.stored()[0]}"


def traffic(rig, client):
    """The round trips to Redis that a hit takes, and the bytes that come back."""

    def measure():
        client.config_resetstat()
        assert rig.get("/posts/a").cache == "hit"
        stats = client.info("stats")
        return stats["total_reads_processed"] - 1, stats["total_net_output_bytes"]

    # Redis also counts a read for each old reader's connection that the garbage collector closes.
    return min(measure() for _ in range(5))


def test_a_hit_is_one_round_trip_which_a_hot_body_stays_out_of(rig, client, monkeypatch):
    heat(rig)
    trips, size = traffic(rig, client)
    assert trips == 1 and size < 500
    monkeypatch.setattr(memory, "MAX_HOT_BYTES", 10_000)
    rig.restart()
    heat(rig)
    trips, size = traffic(rig, client)
    assert trips == 1 and size > 20_000


def flush(rig):
    """The page's key stays until it is swept."""
    session = Session(rig.link, rig.session.shard, "another database", None)
    session.confirm(session.now(), 600)


ENDS = {
    "invalidated": lambda rig, client, key: rig.change("a"),
    "purged": lambda rig, client, key: rig.link.run(purge_address(rig.address("/posts/a"))),
    "evicted": lambda rig, client, key: client.delete(key),
    "expired": lambda rig, client, key: client.pexpireat(key, 1),
    "flushed": lambda rig, client, key: flush(rig),
    "emptied": lambda rig, client, key: client.flushall(),
    "unconfirmed": lambda rig, client, key: rig.session.confirm(rig.session.now() - 10**7, 1),
    "unplanned": lambda rig, client, key: next(rig.session.publish({})),
    "ended": lambda rig, client, key: rig.link.run(pages.end_lives(rig.address("/posts/a").route)),
}


@pytest.mark.parametrize("end", ENDS)
def test_a_hot_page_ends_with_the_stored_one(rig, client, end):
    key = heat(rig)
    rig.site.version = 5
    ENDS[end](rig, client, key)
    assert not rig.get("/posts/a").text.startswith("v1 ")


def test_a_hot_page_gives_way_to_one_that_another_process_stored(rig):
    heat(rig)
    first = rig.front.app
    rig.change("a")
    rig.restart()
    rig.warm("/posts/a")
    rig.front.app = first
    response = rig.get("/posts/a")
    assert (response.cache, response.text[:3]) == ("hit", "v2 ")


def test_click_ids_share_one_hot_page(rig, client):
    rig.restart('ignore_query = ["gclid"]', publish=True)
    heat(rig)
    client.config_resetstat()
    assert [rig.get(f"/posts/a?gclid={n}").cache for n in range(3)] == ["hit"] * 3
    assert client.info("stats")["total_net_output_bytes"] < 1500


def test_a_great_many_cookies_leave_nothing_behind(make_rig):
    rig = make_rig("wsgi")
    rig.warm("/posts/a")
    before = request._other_cookies.cache_info().misses
    assert rig.get("/posts/a", cookie=";".join(f"_ga_{n}=" for n in range(3000))).cache == "hit"
    assert request._other_cookies.cache_info().misses == before


def test_what_is_in_use_stays_in_memory_and_the_rest_is_bounded():
    recent = Recent(100_000)
    recent.put("used", "kept", 9000)
    for number in range(100):
        recent.put(number, "passing", 9000)
        assert recent.get("used") == "kept"
    recent.put("huge", "never kept", 60_000)
    assert recent.get("huge") is None
    assert recent.get(99) and not any(map(recent.get, range(90)))


@pytest.mark.parametrize("slots", [(), (0,), (5, 5, 39_000), (40_000,)])
def test_a_body_with_slots_is_the_same_zipped_or_not(slots):
    places = [Place(offset, number % 2) for number, offset in enumerate(slots)]
    body, values = SlottedBody(BODY.encode(), places), [b"T" * 64, b"N" * 22]
    assert gzip.decompress(body.zipped(values)) == body.filled(values)
    assert [body.filled(values).count(value) for value in values] == [len(slots[::2]), len(slots[1::2])]
    assert body.filled([b"", b""]) == BODY.encode()
