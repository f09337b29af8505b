"""One batch: take the changes from the log, drop their pages, commit.

The transaction that deletes the log's rows commits only after Redis has answered. So every change is
applied at least once, and there is no cursor that a late commit could fall behind.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from threading import Event

import msgspec
import psycopg

from unstale import capture
from unstale.capture import Connection
from unstale.compiler.rule import Rule
from unstale.config import Map, Route
from unstale.daemon.checkpoint import commit_checkpoint, read_checkpoint
from unstale.daemon.guard import Guard
from unstale.daemon.leadership import TERM, Deposed, Leadership
from unstale.daemon.metrics import Metrics
from unstale.daemon.planner import Planner
from unstale.errors import Problem
from unstale.postgres.connection import local_settings
from unstale.postgres.prepared import prepared, raw_row
from unstale.postgres.templates import render
from unstale.reasons import Reason
from unstale.rules import Edit, Hit
from unstale.rules.change import Changes
from unstale.store.drops import Cause
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.plans import ReadsPlan, ShapePlan
from unstale.store.session import Outdated, Position, Session

log = logging.getLogger("unstale")

# Called with a batch's changes (none, if only time has passed) and the names of the pages that it dropped.
Observer = Callable[[Changes, list[str]], None]

QUICK_SECONDS = 5  # for a statement that has no reason to be slow
SLOW_SECONDS = 12  # for one that may run until its statement_timeout
ADOPT_SECONDS = 5  # for a new leader to compile the shapes that it finds. The rest lose their pages
TIDY_ROWS = 2_000
LONG_CHUNK = 500  # changes
FLUSH_CAUSES = {
    "lost": "Redis has lost keys, by eviction, a restart or FLUSHALL",
    "behind": "Redis has gone back in time, by a failover or a restore",
    "database": "Postgres has restarted, failed over or been restored, or our tables were altered by hand",
    "replica": "a read replica has restarted, or is new",
}


class Cycle:
    """Runs batches. The worker makes a new one each time that it reconnects or takes the lead."""

    def __init__(
        self,
        config: Map,
        conn: Connection,
        guard: Guard,
        link: Link,
        leadership: Leadership,
        planner: Planner,
        metrics: Metrics,
        observer: Observer | None,
    ) -> None:
        self._config, self._conn, self._planner = config, conn, planner
        self._guard = guard
        self._begin_sql = render("worker/begin.sql", config.name, settings=local_settings(conn), term=TERM)
        self._lead_sql = render("worker/lead.sql", config.name, me=leadership.me)
        self._saved_report = b""
        self._metrics, self._observer = metrics, observer
        self._began: float | None = None
        self._untidy_rows = 0
        self._drift: dict[Route, str] | None = None
        self.untidy = Event()
        self._helper = ThreadPoolExecutor(1, "invalidate")  # its thread ends when the cycle is collected

        with capture.deadline(conn, QUICK_SECONDS):
            self._identity = capture.identity(conn, config.name)
            state = read_checkpoint(conn, config.name)
        self._clock, self.report = state.clock, state.report
        # Keep only the notices of stale pages. A new map may have mended what the others were about.
        self.report.notices = [entry for entry in self.report.notices if entry.reason is Reason.MISSED_INPUT]
        self.sessions: list[Session] = []
        for shard in link.perform(SHARDS):
            # An empty batch renews the term, or two slow workers would depose each other for ever.
            self._begin()
            self._commit(state.positions)
            last = state.positions.get(shard.name)
            self.sessions.append(
                Session(
                    link,
                    shard,
                    self._identity,
                    last,
                    replicas=bool(config.replicas),
                    max_memory=config.max_memory,
                )
            )
        # If Postgres has lost the positions, every shard reports "behind", but the cause is the database.
        causes = (
            s.flushed if state.positions or s.flushed != "behind" else "database" for s in self.sessions
        )
        for cause, count in Counter(causes).items():
            if cause in FLUSH_CAUSES:
                log.warning("flushed the cache: %s", FLUSH_CAUSES[cause])
                metrics.flushes.labels(cause).inc(count)

    def run(self, tick: bool) -> int:
        """Runs one batch, and returns how many changes it applied.

        A tick also checks the catalog and the clock, and then confirms the cache. The first run is one.
        """
        # The time to confirm is noted first, so that the batch sees all that was committed by then.
        noted = [session.now() for session in self.sessions] if tick else []
        now = self._begin()
        began = self._began = time.monotonic()
        if tick:
            self._check_catalog()
        applied = self._apply_log(now.timestamp() - began)
        if tick:
            self._pass_time(now)
            for session, moment in zip(self.sessions, noted, strict=True):
                session.confirm(moment, self._config.max_staleness)
        self._began = None
        self._commit({session.shard.name: session.position for session in self.sessions}, tick)
        if self._untidy_rows >= TIDY_ROWS:
            self._untidy_rows = 0
            self.untidy.set()
        return applied

    def show_life(self, stop: Event) -> None:
        """Keeps Postgres from ending the batch as idle while we drop very many pages in Redis."""
        while not stop.wait(0.5):
            if (began := self._began) and time.monotonic() - began > 0.5:
                with suppress(psycopg.Error):  # the cycle meets the same error, and knows what to do
                    self._conn.execute("select")

    def _begin(self) -> datetime:
        conn = self._conn
        with capture.deadline(conn, QUICK_SECONDS):
            if not (row := raw_row(conn, self._begin_sql + prepared(conn, self._lead_sql))):
                raise Deposed(
                    "lost the lead: another worker has taken it, or our tables were altered by hand"
                )
            if row[1] == b"t":
                self._guard.watch(conn)
        return datetime.fromisoformat(row[0].decode())

    def _commit(self, positions: dict[str, Position], tick: bool = False) -> None:
        report = msgspec.json.encode(self.report) if tick else self._saved_report
        news = report if report != self._saved_report else None
        with capture.deadline(self._conn, QUICK_SECONDS):
            commit_checkpoint(self._conn, self._config.name, positions, tick, news)
        self._saved_report = report

    def _check_catalog(self) -> None:
        conn, schema = self._conn, self._config.name
        with capture.deadline(conn, QUICK_SECONDS):
            capture.require_schema(conn, schema)
            # Check the identity on every tick, since a pooler keeps our connection open across a restart.
            if capture.identity(conn, schema) != self._identity:
                raise Problem(FLUSH_CAUSES["database"])
        planner, first = self._planner, self._drift is None
        if first:
            plans = (plan for session in self.sessions for plan in session.plans.values())
            planner.shapes.ask(plan.shape for plan in plans if isinstance(plan, ShapePlan | ReadsPlan))
        with capture.deadline(conn, SLOW_SECONDS):
            changed = planner.refresh(conn, ADOPT_SECONDS) if first else planner.refresh(conn)
        if changed or first:
            for session in self.sessions:
                for dropped in session.publish(planner.plans_for(session)):
                    self._metrics.count_dropped(dropped)
        if aged := planner.shapes.age(self.sessions):
            planner.gather_rules()
        if changed or first or aged:
            self._tell_drift()
        self.report.shapes = len(planner.shapes.planned)
        self._metrics.shapes.set(self.report.shapes)

    def _tell_drift(self) -> None:
        before, self._drift = self._drift or {}, self._planner.drift
        self.report.drift = {route.id: reason for route, reason in self._drift.items() if route.record}
        for route in self._config.routes:
            reason = self._drift.get(route)
            self._metrics.drift.labels(route.pattern.text).set(bool(reason))
            if reason and reason != before.get(route):
                log.warning("%s is not cached: %s", route.pattern, reason)
            elif route in before and not reason:
                log.info("%s is cached again", route.pattern)

    def _apply_log(self, clock_offset: float) -> int:
        """A long chunk goes to Redis from another thread, while this one prepares the next."""

        def apply(batch: capture.Batch, hits: list[Hit], outdated: list[Outdated]) -> None:
            self._apply(batch.changes, hits, outdated)
            self.report.lag = max(0, clock_offset + time.monotonic() - batch.oldest.timestamp())
            self._metrics.lag.observe(self.report.lag)

        applied, under_way = 0, None
        try:
            for batch, hits, count in self._drain():
                applied, outdated = applied + count, _outdated(hits)
                if under_way:
                    under_way.result()
                if count < LONG_CHUNK:
                    apply(batch, hits, outdated)
                else:
                    under_way = self._helper.submit(apply, batch, hits, outdated)
        finally:
            if under_way:
                under_way.result()
        return applied

    def _drain(self) -> Iterator[tuple[capture.Batch, list[Hit], int]]:
        batches = capture.drain(self._conn, self._config.name, self._planner.snapshot.installed)
        while True:
            with capture.deadline(self._conn, SLOW_SECONDS):
                if not (batch := next(batches, None)):
                    return
                hits = self._planner.rules.apply(self._conn, batch.changes)
            count = 0
            for table, changes in batch.changes.items():
                count += (rows := len(changes) if changes else 1)
                self._metrics.changes.labels(table).inc(rows)
                self._untidy_rows += rows if changes else TIDY_ROWS
            yield batch, hits, count

    def _pass_time(self, now: datetime) -> None:
        with capture.deadline(self._conn, SLOW_SECONDS):
            hits = self._planner.rules.tick(self._conn, self._clock or now)
        self._clock = now
        if hits:
            self._apply({}, hits, _outdated(hits))

    def _apply(self, changes: Changes, hits: list[Hit], outdated: list[Outdated]) -> None:
        names: list[str] = []
        for session in self.sessions:
            for dropped in session.invalidate(outdated):
                self._metrics.count_dropped(dropped)
                if self._observer:
                    names += dropped.names
        for hit in hits:
            if hit.widened:
                self._metrics.widenings.labels(hit.rule.table, hit.widened).inc()
        if self._observer:
            self._observer(changes, names)


def _outdated(hits: list[Hit]) -> list[Outdated]:
    return [Outdated.of(_cause(hit.rule, hit.edit, hit.widened), hit.rule.id, hit.tags) for hit in hits]


def _cause(rule: Rule, edit: Edit, widened: str | None) -> Cause:
    return Cause(edit.kind, rule.table, tuple(sorted(edit.columns)), rule.id, rule.describe(), widened or "")
