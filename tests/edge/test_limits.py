"""The purger's batches and pace, on a real journal, by a clock that the test moves."""

from threading import Event
from types import SimpleNamespace

import pytest

from tests.edge import servers
from tests.edge.maps import edge_line
from tests.edge.servers import Cloudflare, Fastly
from tests.reader.rig import RULE
from tests.waiting import eventually
from unstale.daemon.edge import purger
from unstale.daemon.edge.backlog import MAX_KEYS, Backlog
from unstale.daemon.metrics import Metrics
from unstale.reader.edge_rules import page_key
from unstale.store import edge, pages
from unstale.store.drops import Cause, last_drop
from unstale.store.operation import Call
from unstale.store.session import Outdated, sweep
from unstale.tags import tag

EVERYTHING = ["unstale"]


class Driven:
    """Takes the purger through its steps, on the test's own thread."""

    def __init__(self, rig, cdn, monkeypatch):
        self.rig, self.cdn, self.now = rig, cdn, 1e9
        for module in (purger, servers):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        rig.restart(edge_line(cdn.kind, cdn.url))
        self._purger = purger.Purger(rig.config, rig.link, Metrics())
        self.pass_time(5)
        assert cdn.purges == [EVERYTHING, EVERYTHING]
        cdn.purges.clear()

    def pass_time(self, seconds):
        for _ in range(2 * seconds):
            self._purger.follow_journals()
            self._purger.send_purges(Event())
            self.now += 0.5

    def store(self, target, tags=(), ttl=600):
        address = self.rig.address(target)
        lease = self.rig.link.run(pages.lease(address, exclusive=False))
        assert self.rig.link.run(pages.store(lease, tags, b"", b"", ttl=ttl))
        return address

    def drop(self, count, prefix="p"):
        """Stores that many pages and drops them. Returns their keys."""
        tags = [tag(RULE, ["all"])]
        addresses = [self.store(f"/posts/{prefix}{number}", tags) for number in range(count)]
        list(self.rig.session.invalidate([Outdated.of(Cause("update"), RULE, tags)]))
        return sorted(page_key(address.name) for address in addresses)

    def is_synced(self):
        return self.rig.link.run(edge.wait_until_purged(0))


@pytest.fixture(params=[Fastly, Cloudflare])
def driven(request, make_rig, monkeypatch):
    with request.param() as cdn:
        yield Driven(make_rig("asgi"), cdn, monkeypatch)


def test_keys_go_in_full_batches_and_sync_waits_for_their_second_purge(driven):
    keys, size = driven.drop(300), driven.cdn.most_keys
    batches = [keys[start : start + size] for start in range(0, len(keys), size)]
    driven.pass_time(1)
    assert driven.cdn.purges == batches and not driven.is_synced()
    driven.pass_time(2)
    assert driven.cdn.purges == batches * 2 and driven.is_synced()


def test_a_page_that_redis_evicted_is_purged_and_one_that_expired_is_not(driven):
    link, shard = driven.rig.link, driven.rig.session.shard
    swept, replaced = driven.store("/posts/swept"), driven.store("/posts/replaced")
    expired = driven.store("/posts/expired", ttl=0.001)
    link.perform(Call(("DEL", shard.pages + swept.name, shard.pages + replaced.name)))
    driven.store("/posts/replaced")
    eventually(lambda: link.run(sweep(shard, b"")) and link.run(last_drop(expired)))
    driven.pass_time(1)
    assert driven.cdn.purges == [sorted(page_key(address.name) for address in (swept, replaced))]
    causes = [link.run(last_drop(address)).cause.kind for address in (swept, expired)]
    assert causes == ["eviction", "expiry"]


def test_a_long_backlog_is_one_purge_of_everything(driven, monkeypatch):
    monkeypatch.setattr(purger, "MAX_KEYS", 50)
    driven.drop(51)
    driven.pass_time(3)
    assert driven.cdn.purges == [EVERYTHING, EVERYTHING] and driven.is_synced()


def test_drops_past_the_rate_limit_are_never_refused_and_never_lost(driven):
    for second in range(60):
        keys = driven.drop(70 if driven.cdn.kind == "fastly" else 1, f"s{second}-")
        before = len(driven.cdn.purges)
        driven.pass_time(1)
    driven.pass_time(30)
    later = driven.cdn.purges[before:]
    assert EVERYTHING in later or set(keys) <= {key for batch in later for key in batch}
    assert driven.cdn.refused == [] and driven.is_synced()
    if driven.cdn.kind == "fastly":  # its stand-in counts by the hour
        assert sum(map(len, driven.cdn.purges)) <= 4000 + 90 * 100_000 / 3600
        assert 0 < driven.cdn.purges.count(EVERYTHING) < 10


def test_it_waits_as_long_as_a_429_says(driven):
    driven.cdn.next_answers.append((429, {"retry-after": "20"}, b""))
    keys = driven.drop(1)
    driven.pass_time(19)
    assert driven.cdn.purges == [] and not driven.is_synced()
    driven.pass_time(2)
    assert driven.cdn.purges == [keys] and driven.is_synced()


def test_a_worker_that_has_lost_the_lead_takes_back_no_progress(driven):
    driven.drop(1)
    driven.pass_time(3)
    shard, (session, _) = driven.rig.session.shard, driven.rig.session.position
    for cursor in (edge.Cursor(session, 0), edge.Cursor("an earlier session", 100)):
        driven.rig.link.run(edge.note_purged(shard, cursor))
        assert driven.is_synced()


def test_the_backlog_stays_bounded_while_nothing_is_purged():
    backlog = Backlog("everything", fill_seconds=2)
    for number in range(300):
        backlog.add({f"{number} {key}" for key in range(100)}, {}, number / 100)
        backlog.advance(number / 100)
        assert len(backlog.due) <= MAX_KEYS
        assert sum(len(repeat.keys - {"everything"}) for repeat in backlog._repeats) <= MAX_KEYS
    assert (backlog.due, backlog.due_since) == ({"everything"}, 0)
