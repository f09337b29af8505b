"""What dropped pages, in words, for `explain` and `status`."""

import re
import time
from dataclasses import dataclass

from rich.text import Text

from unstale.cli.common import say, show_rest
from unstale.daemon.cycle import FLUSH_CAUSES
from unstale.store.drops import Cause, Drop
from unstale.store.inbox import printable

MAX_STATEMENTS = 3
_QUOTED = re.compile(r"""'[^']*'|"(\w+)"|"[^"]*["]""")
_SOURCE = re.compile(r"\b(?:from|join) ([\w.]*)", re.I)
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
    "check": "a later render or an audit that found it stale",
    "room": "the need for room, in max_memory or among its URL's variants",
    "expiry": "the end of its ttl",
    "eviction": "an eviction by Redis itself",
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
    """Prints how the dropped pages depended on the table: which rows, and by which statements.

    There may be several. Statements that read a table alike share a rule, and we no longer know which of them
    a dropped page ran.
    """
    if drop.rows:
        say(printable(drop.rows), Text(f"{indent}Rows      ", "dim"))
    for place, sql in enumerate(drop.statements[:MAX_STATEMENTS]):
        say(short_sql(sql), Text(indent + ("or by     " if place else "Read by   "), "dim"))
    show_rest(len(drop.statements) - MAX_STATEMENTS, indent)


def short_sql(sql: str, length: int = 300) -> str:
    """Shortens SQL for display.

    An ORM quotes each name and lists each column, which buries the conditions.
    """
    sql = _QUOTED.sub(lambda found: found[1] or found[0], " ".join(sql.split()))
    if len(tables := _SOURCE.findall(sql)) == 1:
        sql = re.sub(rf"(?<![\w.]){re.escape(tables[0])}\.", "", sql)
    sql = _SELECT_LIST.sub(lambda found: found[0] if len(found[2]) <= 60 else f"{found[1]}…{found[3]}", sql)
    return printable(sql if len(sql) <= length else f"{sql[: length - 1]}…")


def _describe(cause: Cause) -> str:
    text = _EVENTS[cause.kind].format(table=cause.table.removeprefix("public."))
    if cause.columns:
        text += f" ({', '.join(cause.columns)})"
    if cause.kind == "flush" and cause.detail in FLUSH_CAUSES:
        text += f": {FLUSH_CAUSES[cause.detail]}"
    elif cause.detail in _WIDENINGS:
        text += f", which dropped every page that reads it, since {_WIDENINGS[cause.detail]}"
    return printable(text)
