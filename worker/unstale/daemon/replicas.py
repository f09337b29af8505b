"""Tells each shard which invalidations every read replica has caught up with. Leases start from there."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from threading import Event
from typing import NamedTuple

from psycopg.sql import SQL, Identifier, Literal

from unstale import capture
from unstale.daemon.chores import ANSWER_SECONDS
from unstale.daemon.metrics import Metrics
from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.store.link import Link
from unstale.store.session import Session

POLL_SECONDS = 0.04
NOTHING = b"0"  # a stamp from before every invalidation, with which no page can be stored

# After a failover or a restore, a replica's position can be far ahead in a history that was abandoned.
# It is on ours if it has a commit of this session.
# Recovery from a backend's crash keeps the start time, but resets the statistics.
_LOOK = """
select pg_is_in_recovery(),
       case when strpos(positions::text, {session}) > 0 then pg_last_wal_replay_lsn() - '0/0' else 0 end,
       concat(extract(epoch from pg_postmaster_start_time()), '/',
              (select extract(epoch from stats_reset) from pg_stat_archiver))
from {table}
"""


class Look(NamedTuple):
    standby: bool
    position: int
    run: str  # changes when the server restarts


def follow_replicas(
    primary_url: str,
    urls: dict[str, str],
    schema: str,
    link: Link,
    sessions: Sequence[Session],
    metrics: Metrics,
    stop: Event,
) -> None:
    session_id, _ = sessions[0].position
    query = SQL(_LOOK).format(session=Literal(session_id), table=Identifier(schema, "worker")).as_string()
    reached = awaited = [NOTHING] * len(sessions)
    position, since = 0, time.monotonic()

    def tell(times: list[int], runs: str) -> None:
        for session, moment, stamp in zip(sessions, times, reached, strict=True):
            link.run(session.replayed(moment, stamp, runs))

    with ExitStack() as stack:
        times = [session.now() for session in sessions]
        try:
            replicas = [stack.enter_context(_connect(name, url, query)) for name, url in sorted(urls.items())]
        except Exception:
            # The site may still reach it. Pages that are stored stay good, as long as no more are.
            tell(times, "")
            raise
        primary = stack.enter_context(capture.connect(primary_url))
        while not stop.is_set():
            times = [session.now() for session in sessions]
            looks = [_look(replica, query) for replica in replicas]
            if not all(look.standby for look in looks):
                raise Problem("a read replica has been promoted")
            if all(look.position >= position for look in looks):
                reached, since = awaited, time.monotonic()
                # In this order: the changes behind these stamps were committed before that position.
                awaited = [link.run(session.stamp()) for session in sessions]
                with capture.deadline(primary, ANSWER_SECONDS):
                    position = int(read(primary, "select pg_current_wal_insert_lsn() - '0/0'")[0][0])
            metrics.replica_wait.set(time.monotonic() - since)
            tell(times, " ".join(look.run for look in looks))
            stop.wait(POLL_SECONDS)


def _connect(name: str, url: str, query: str) -> Connection:
    """A pooler accepts a connection even for a server that is down, so this asks something too."""
    with ExitStack() as stack:
        replica = stack.enter_context(capture.connect(url))
        if not _look(replica, query).standby:
            raise Problem(f"{name} is not a standby. Until it leaves `replicas`, no page is stored")
        stack.pop_all()
    return replica


def _look(replica: Connection, query: str) -> Look:
    with capture.deadline(replica, ANSWER_SECONDS):
        [(standby, position, run)] = read(replica, query)
    return Look(standby, int(position or 0), run)
