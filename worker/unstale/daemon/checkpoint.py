"""What one batch leaves in Postgres for the next, and for `status`."""

from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from unstale.daemon.leadership import TERM
from unstale.daemon.report import WorkerReport
from unstale.postgres.connection import Connection, read
from unstale.postgres.prepared import prepared, raw_row
from unstale.postgres.quoting import literal
from unstale.postgres.templates import render
from unstale.reasons import Reason
from unstale.store.session import Position


class Checkpoint(msgspec.Struct):
    leader: str | None = None  # its host and process, while its term lasts
    clock: datetime | None = None  # rules that depend on the time have been applied up to here
    positions: dict[str, Position] = {}  # by shard
    report: WorkerReport = msgspec.field(default_factory=WorkerReport)


def read_checkpoint(conn: Connection, schema: str) -> Checkpoint:
    """A missing, doubled or damaged checkpoint reads as empty. It has no positions, which causes a flush."""
    rows = read(conn, render("worker/checkpoint.sql", schema))
    with suppress(msgspec.DecodeError):
        if len(rows) == 1:
            saved = msgspec.json.decode(rows[0][0])
            _drop_unknown_notices(saved)
            found = msgspec.convert(saved, Checkpoint)
            return found if found.clock else Checkpoint(found.leader)
    return Checkpoint()


def commit_checkpoint(
    conn: Connection, schema: str, positions: dict[str, Position], tick: bool, report: bytes | None
) -> None:
    """Saves the checkpoint and commits the batch. With no `report`, the saved report is kept."""
    values = literal(msgspec.json.encode(positions).decode()), literal(report and report.decode()), str(tick)
    raw_row(conn, f"{prepared(conn, _commit_sql(schema), *values)}; commit")


def _drop_unknown_notices(saved: dict[str, Any]) -> None:
    """Another release may have saved a reason that this one lacks. That must not count as damage."""
    known = set(Reason)
    with suppress(KeyError, TypeError):  # it has no notices, or is damaged
        report = saved["report"]
        report["notices"] = [notice for notice in report["notices"] if notice["reason"] in known]


@cache
def _commit_sql(schema: str) -> str:
    return render("worker/commit.sql", schema, term=TERM)
