"""The worker table's one row: who leads, and what the last batch left for the next.

Leadership only saves work. Two workers are kept from harm by the row lock that each batch holds, and
by their sessions in Redis. It is a row and not an advisory lock, so it works through a pooler and
ends when its holder freezes.
"""

import os
import socket
from dataclasses import dataclass
from datetime import datetime
from secrets import token_hex

import msgspec
from psycopg.sql import SQL, Identifier, Literal

from unstale.daemon.report import WorkerReport
from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.store.session import Position

TERM_SECONDS = 3

_BEGIN = """
begin isolation level repeatable read, read write;
-- A commit that is lost in a crash only means that the batch is applied again.
set local synchronous_commit = off;
set local lock_timeout = '1s';
set local statement_timeout = '10s';
set local jit = off;
-- These two free the row when its holder freezes.
set local idle_in_transaction_session_timeout = {milliseconds};
set local tcp_user_timeout = {milliseconds};
select now() from {table} where leader = {me} for update
"""
_CLAIM = """
update {table} set leader = {me}, host = {host}, expires = now() + {seconds} * interval '1 s'
where ctid = (select ctid from {table}
              where leader = {me} or expires is null or expires < now()
                 -- The clock has been set back, or another server's has taken its place.
                 or expires > clock_timestamp() + {seconds} * interval '1 s'
              for update skip locked)
returning leader
"""
_COMMIT = """
update {table} set expires = clock_timestamp() + {seconds} * interval '1 s', positions = {positions}{more};
commit
"""


class Deposed(Problem):
    """Another worker leads now."""


@dataclass(frozen=True)
class State:
    leader: str | None  # its host and process, while its term lasts
    clock: datetime | None  # up to when the passing of time has been applied
    positions: dict[str, Position]  # by shard
    report: WorkerReport


def read_state(conn: Connection, schema: str) -> State:
    columns = "case when expires > now() then host end, clock, positions::text, report::text"
    query = SQL("select {} from {}").format(SQL(columns), Identifier(schema, "worker"))
    [(leader, clock, positions, report)] = read(conn, query.as_string())
    decode = msgspec.json.decode
    return State(
        leader, clock, decode(positions, type=dict[str, Position]), decode(report, type=WorkerReport)
    )


class Leadership:
    def __init__(self, schema: str) -> None:
        self._names = {
            "table": Identifier(schema, "worker").as_string(),
            "me": Literal(token_hex(8)).as_string(),
            "host": Literal(f"{socket.gethostname()}, process {os.getpid()}").as_string(),
            "seconds": TERM_SECONDS,
            "milliseconds": TERM_SECONDS * 1000,
        }
        self._begin = _BEGIN.format_map(self._names)

    def claim(self, conn: Connection) -> bool:
        return bool(read(conn, "set local synchronous_commit = off;" + _CLAIM.format_map(self._names)))

    def resign(self, conn: Connection) -> None:
        conn.rollback()
        resign = "update {table} set expires = null where leader = {me} returning leader"
        read(conn, "set local synchronous_commit = off;" + resign.format_map(self._names))

    def begin(self, conn: Connection) -> datetime:
        """Opens a batch's transaction, and returns its time."""
        rows = conn.execute(self._begin).set_result(-1).fetchall()
        if not rows:
            raise Deposed("another worker has taken the lead")
        now: datetime = rows[0][0]
        return now

    def commit(
        self, conn: Connection, positions: dict[str, Position], report: WorkerReport | None = None
    ) -> None:
        """A report comes with a tick, so the clock moves with it."""
        more = f", clock = now(), report = {_json(report)}" if report else ""
        conn.execute(_COMMIT.format(**self._names, positions=_json(positions), more=more))


def _json(value: object) -> str:
    return Literal(msgspec.json.encode(value).decode()).as_string()
