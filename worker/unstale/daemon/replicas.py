"""Tells each shard how far the read replicas have replayed, so that no page is stored from an older row."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from secrets import randbits
from threading import Event
from typing import NamedTuple

import psycopg

from unstale import capture
from unstale.daemon.chores import ANSWER_SECONDS
from unstale.daemon.metrics import Metrics
from unstale.daemon.tasks import describe
from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.postgres.quoting import identifier, literal
from unstale.postgres.templates import render
from unstale.store.link import Link
from unstale.store.session import Session

POLL_SECONDS = 0.04
NOTHING = b"0"  # a stamp from before every invalidation, with which no page can be stored


class Look(NamedTuple):
    standby: bool
    mark: int  # the leader's random number, which shows that the replica follows this primary
    position: int
    run: str  # changes when the server restarts


def require_wal_positions(primary: Connection) -> None:
    """Raises Problem if the server refuses the WAL position functions, as some managed services do."""
    try:
        read(primary, "select pg_current_wal_insert_lsn(), pg_last_wal_replay_lsn()")
    except psycopg.Error as error:
        if primary.closed:
            raise
        raise Problem(
            f"`replicas` needs the WAL position functions, which this server refuses ({describe(error)})."
            " Grant them, or have cached pages read the primary and take `replicas` out of the map"
        ) from None


def follow_replicas(
    primary_url: str,
    urls: dict[str, str],
    schema: str,
    link: Link,
    sessions: Sequence[Session],
    metrics: Metrics,
    stop: Event,
) -> None:
    query = render("worker/replica.sql", schema)
    reached = awaited = [NOTHING] * len(sessions)
    mark = position = 0
    since = time.monotonic()

    def tell(times: list[int], runs: str) -> None:
        for session, moment, stamp in zip(sessions, times, reached, strict=True):
            link.run(session.replayed(moment, stamp, runs))

    with ExitStack() as stack:
        times = [session.now() for session in sessions]
        try:
            replicas = [stack.enter_context(_connect(name, url, query)) for name, url in sorted(urls.items())]
        except Exception:
            # The site may still reach that replica, so no page may be stored. Those in the cache stay good.
            tell(times, "")
            raise
        primary = stack.enter_context(capture.connect(primary_url))
        while not stop.is_set():
            times = [session.now() for session in sessions]
            looks = [_look(replica, query) for replica in replicas]
            if not all(look.standby for look in looks):
                raise Problem("a read replica has been promoted")
            if not position or all(look.mark == mark and look.position >= position for look in looks):
                reached, since = awaited, time.monotonic()
                # Read the stamps before the WAL position, so that the position covers every change behind
                # them.
                awaited = [link.run(session.stamp()) for session in sessions]
                mark, position = _look_at_primary(primary, schema, mark)
            elif any(look.mark != mark for look in looks):
                mark, _ = _look_at_primary(primary, schema, mark)
            metrics.replica_wait.set(time.monotonic() - since)
            tell(times, " ".join(look.run for look in looks))
            stop.wait(POLL_SECONDS)


def _connect(name: str, url: str, query: str) -> Connection:
    """Connects and runs a query, since a pooler accepts a connection even for a server that is down."""
    with ExitStack() as stack:
        replica = stack.enter_context(capture.connect(url))
        if not _look(replica, query).standby:
            raise Problem(f"{name} is not a standby. Until it leaves `replicas`, no page is stored")
        stack.pop_all()
    return replica


def _look(replica: Connection, query: str) -> Look:
    with capture.deadline(replica, ANSWER_SECONDS):
        [(standby, mark, position, run)] = read(replica, query)
    return Look(standby, mark, int(position), run)


def _look_at_primary(primary: Connection, schema: str, mark: int) -> tuple[int, int]:
    """The primary's mark, which replicas must show too, and its WAL position."""
    sequence = literal(identifier(schema, "history"))
    query = render("worker/primary.sql", schema, sequence=sequence, mark=mark, new_mark=1 + randbits(62))
    with capture.deadline(primary, ANSWER_SECONDS):
        [(mark, position)] = read(primary, query)
    return mark, int(position)
