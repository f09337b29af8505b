"""What the leader does beside its cycle, so that none of it delays an invalidation."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from threading import Event

from unstale import capture
from unstale.capture.connection import Connection, read
from unstale.daemon.metrics import Metrics
from unstale.errors import Problem
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.scripts import PAGES_PER_CALL
from unstale.store.session import Session, sweep

ANSWER_SECONDS = 10


def sweep_index(link: Link, stop: Event) -> None:
    """Walks the index at a stroll, and hurries while it finds much to clear away."""
    cursors = dict.fromkeys(link.perform(SHARDS), b"")
    pause = 0.0
    while not stop.wait(pause):
        most = 0
        for shard, cursor in cursors.items():
            cursors[shard], cleared = link.run(sweep(shard, cursor))
            most = max(most, cleared)
        pause = 0.002 if most > PAGES_PER_CALL / 4 else 0.05 if any(cursors.values()) else 1


def measure_backlog(url: str, schema: str, metrics: Metrics, stop: Event) -> None:
    with capture.connect(url) as conn:
        while not stop.is_set():
            with capture.deadline(conn, ANSWER_SECONDS):
                backlog = capture.backlog(conn, schema)
            metrics.backlog_rows.set(backlog.rows)
            metrics.backlog_age.set(backlog.age)
            stop.wait(2)


def tidy_log(url: str, schema: str, wanted: Event, stop: Event) -> None:
    while not stop.wait(0.25):
        if wanted.is_set():
            with capture.connect(url) as conn:
                # Only now, so that a failed connection is tried again.
                wanted.clear()
                capture.tidy(conn, schema)
            stop.wait(1)


def follow_replicas(
    primary_url: str,
    urls: dict[str, str],
    link: Link,
    sessions: Sequence[Session],
    metrics: Metrics,
    stop: Event,
) -> None:
    """Tells each shard which invalidations every replica has caught up with. Leases start from there."""
    with ExitStack() as stack:
        primary = stack.enter_context(capture.connect(primary_url))
        replicas = {name: stack.enter_context(capture.connect(url)) for name, url in urls.items()}
        while not stop.wait(0.02):
            # In this order: the changes behind these stamps were committed before that position.
            stamps = [link.run(session.stamp()) for session in sessions]
            position = _log_position(primary, "pg_current_wal_insert_lsn()")
            began = time.monotonic()
            for name, replica in replicas.items():
                while _replayed(name, replica) < position:
                    metrics.replica_wait.set(time.monotonic() - began)
                    if stop.wait(0.02):
                        return
            metrics.replica_wait.set(0)
            for session, stamp in zip(sessions, stamps, strict=True):
                link.run(session.replayed(stamp))


def _replayed(name: str, replica: Connection) -> int:
    position = _log_position(replica, "case when pg_is_in_recovery() then pg_last_wal_replay_lsn() end")
    if position < 0:
        raise Problem(f"{name} is not a standby. Until it leaves `replicas`, changed pages are not stored")
    return position


def _log_position(conn: Connection, expression: str) -> int:
    with capture.deadline(conn, ANSWER_SECONDS):
        return int(read(conn, f"select coalesce({expression} - '0/0', -1)")[0][0])
