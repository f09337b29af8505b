"""Follows the journal of drops, and purges their pages at the edge.

It has a thread of its own and only reads the journal, so no edge can hold up an invalidation. Each new
session starts with a purge of everything. That costs little, since no copy at the edge lasts longer than
`max_staleness`.
"""

import logging
import time
from threading import Event

from unstale.config import Map
from unstale.config.environment import edge_token
from unstale.daemon.edge import SERVICES
from unstale.daemon.edge.allowance import Allowance
from unstale.daemon.edge.backlog import MAX_KEYS, Backlog
from unstale.daemon.edge.service import PurgeFailed
from unstale.daemon.metrics import Metrics
from unstale.reader.edge_rules import page_key, site_key
from unstale.store import edge
from unstale.store.edge import Cursor
from unstale.store.keys import Shard
from unstale.store.link import Link
from unstale.store.operation import SHARDS

LONGEST_PAUSE_SECONDS = 0.2  # between two looks at the rate limit
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.1, 5.0

log = logging.getLogger("unstale")


class Purger:
    def __init__(self, config: Map, link: Link, metrics: Metrics) -> None:
        assert config.edge
        self._url, self._token = config.edge.url, edge_token()
        self._service, self._site_key = SERVICES[config.edge.kind], site_key(config)
        self._link, self._metrics = link, metrics
        self._allowance = Allowance(self._service, config.edge.purges_per_minute, time.monotonic())
        self._backlog = Backlog(self._site_key, self._service.fill_seconds)
        self._woken = Event()
        self._cursors: dict[Shard, Cursor] = {}  # up to which the journals have been read
        self._noted: dict[Shard, Cursor] = {}  # up to which `sync` has been told that they are purged
        self._release: bytes | None = None
        self._failure = ""
        self._retry_at, self._retry_seconds = 0.0, FIRST_RETRY_SECONDS

    def wake(self) -> None:
        """Has the purger read the journals.

        The leader calls it at each tick too, since readers drop pages.
        """
        self._woken.set()

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            if self._woken.wait(self._pause()):
                self._woken.clear()
                self.follow_journals()
            self.send_purges(stop)

    def send_purges(self, stop: Event) -> None:
        backlog = self._backlog
        backlog.advance(time.monotonic())
        self._purge(stop)
        self._metrics.edge_wait.set(time.monotonic() - backlog.due_since if backlog.due else 0)
        if not backlog.due:
            for shard, cursor in backlog.reaches.items():
                if cursor != self._noted.get(shard):
                    self._link.run(edge.note_purged(shard, cursor))
                    self._noted[shard] = cursor

    def follow_journals(self) -> None:
        ends, keys = {}, set[str]()
        for shard in self._link.perform(SHARDS):
            ends[shard], names = self._link.run(edge.dropped_since(shard, self._cursors.get(shard, Cursor())))
            if names is None or len(keys) + len(names) > MAX_KEYS:
                keys.add(self._site_key)
            else:
                keys.update(map(page_key, names))
        release = self._link.run(edge.last_deploy())
        if release != self._release:
            keys.add(self._site_key)
        if keys or ends != self._cursors:
            self._backlog.add(keys, ends, time.monotonic())
        self._cursors, self._release = ends, release

    def _purge(self, stop: Event) -> None:
        backlog, now, most_keys = self._backlog, time.monotonic(), self._service.most_keys
        if not backlog.due or now < self._retry_at:
            return
        # With more keys due than the rate limit allows, purge the whole site instead. That is charged as a
        # full request, or a lasting flood of drops would purge the site so often that the edge stayed empty.
        if backlog.is_everything or not self._allowance.covers(len(backlog.due), now):
            if not self._allowance.covers(most_keys, now):
                return
            backlog.widen()
        while backlog.due and not stop.is_set():
            keys = sorted(backlog.due)[:most_keys]
            self._allowance.spend(most_keys if backlog.is_everything else len(keys))
            try:
                self._service.purge(self._url, self._token, keys)
            except PurgeFailed as failure:
                self._note_failure(failure)
                return
            self._metrics.edge_purges.labels("everything" if backlog.is_everything else "pages").inc()
            if self._failure or backlog.is_everything:  # another worker may have left a failure
                self._link.run(edge.note_failure(""))
            self._failure, self._retry_seconds = "", FIRST_RETRY_SECONDS
            backlog.purged(keys)

    def _note_failure(self, failure: PurgeFailed) -> None:
        self._metrics.edge_purges.labels("failed").inc()
        self._retry_at = time.monotonic() + max(self._retry_seconds, failure.retry_seconds)
        self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)
        if str(failure) != self._failure:
            log.warning("could not purge the edge at %s: %s (retrying)", self._url, failure)
        self._failure = str(failure)
        self._link.run(edge.note_failure(self._failure))

    def _pause(self) -> float:
        now = time.monotonic()
        moments = [now + LONGEST_PAUSE_SECONDS, self._backlog.next_repeat]
        if self._retry_at > now:
            moments.append(self._retry_at)
        return max(min(moments) - now, 0)
