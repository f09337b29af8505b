"""What one batch leaves in Postgres for the next, and for `status`."""

from datetime import datetime

import msgspec

from unstale.daemon.leadership import TERM
from unstale.daemon.report import WorkerReport
from unstale.postgres.connection import Connection, read
from unstale.postgres.quoting import literal
from unstale.postgres.templates import render
from unstale.store.session import Position


class Checkpoint(msgspec.Struct):
    leader: str | None  # its host and process, while its term lasts
    clock: datetime | None  # rules that depend on the time have been applied up to here
    positions: dict[str, Position]  # by shard
    report: WorkerReport


def read_checkpoint(conn: Connection, schema: str) -> Checkpoint:
    [(found,)] = read(conn, render("worker/checkpoint.sql", schema))
    return msgspec.json.decode(found, type=Checkpoint)


def commit_checkpoint(
    conn: Connection, schema: str, positions: dict[str, Position], report: WorkerReport | None = None
) -> None:
    def json(value: object) -> str:
        return literal(None if value is None else msgspec.json.encode(value).decode())

    values = {"positions": json(positions), "report": json(report), "tick": report is not None}
    conn.execute(render("worker/commit.sql", schema, term=TERM, **values))
