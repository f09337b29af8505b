"""What dropped pages, in words, for `explain` and `status`."""

import re
import time
from dataclasses import dataclass

from rich.text import Text

from unstale.cli.common import console
from unstale.daemon.cycle import FLUSH_CAUSES
from unstale.store.drops import Cause, Drop
from unstale.store.inbox import printable

MAX_SQL = 500  # characters of a statement in the terminal
_SELECT_LIST = re.compile(r"^(select )(.*?)( from )", re.I)

_EVENTS = {
    "update": "an update of {table}",
    "insert": "an insert into {table}",
    "delete": "a delete from {table}",
    "change": "a change to {table}",
    "clock": "the time coming for a row of {table}",
    "plan": "a change to the map, a trigger or the schema",
    "purge": "`unstale purge`",
    "request": "a POST or the like to its URL",
    "check": "a spot check or an audit that found it stale",
    "flush": "a flush of the whole cache",
}
_WIDENINGS = {
    "bulk": "too many rows changed at once",
    "timeout": "the lookup of its pages took too long",
    "error": "the lookup of its pages failed",
    "uncaptured": "the trigger had not logged the values that tell which",
    "value": "a row's value could not be matched with any page",
}


@dataclass
class DropReport:
    meaning: str
    kind: str
    table: str | None
    columns: tuple[str, ...]
    rows: str | None  # which of the table's rows matter to a page
    statements: tuple[str, ...]
    pages: int
    seconds_ago: float


def drop_report(drop: Drop) -> DropReport:
    cause, ago = drop.cause, max(0, time.time() - drop.time)
    table, rows = cause.table or None, cause.rows or None
    return DropReport(
        _describe(cause), cause.kind, table, cause.columns, rows, drop.statements, drop.pages, ago
    )


def show_source(drop: DropReport, indent: str = "  ") -> None:
    """How the pages came to depend on the table."""
    if drop.rows:
        console.print(Text.assemble(indent, ("Rows      ", "dim"), printable(drop.rows)))
    if drop.statements:
        more = f" (and {len(drop.statements) - 1:,} more, in --json)" * (len(drop.statements) > 1)
        console.print(
            Text.assemble(indent, ("Read by   ", "dim"), short_sql(drop.statements[0]), (more, "dim"))
        )


def short_sql(sql: str) -> str:
    """On one line. An ORM lists every column, and what follows them says more."""
    sql = _SELECT_LIST.sub(
        lambda found: found[0] if len(found[2]) <= 80 else f"{found[1]}…{found[3]}", " ".join(sql.split())
    )
    return printable(sql if len(sql) <= MAX_SQL else f"{sql[:MAX_SQL]}…")


def _describe(cause: Cause) -> str:
    text = _EVENTS[cause.kind].format(table=cause.table.removeprefix("public."))
    if cause.columns:
        text += f" ({', '.join(cause.columns)})"
    if cause.kind == "flush" and cause.detail in FLUSH_CAUSES:
        text += f": {FLUSH_CAUSES[cause.detail]}"
    elif cause.detail in _WIDENINGS:
        text += f", which dropped every page that reads it, since {_WIDENINGS[cause.detail]}"
    return printable(text)
