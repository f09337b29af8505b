"""Draining the change log, and keeping it small."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from unstale.capture.installed import Installed, Seen
from unstale.capture.trigger import UNWATCHED
from unstale.postgres.connection import Connection, read
from unstale.postgres.prepared import prepared, raw_row
from unstale.postgres.quoting import array, identifier, literal
from unstale.postgres.templates import render
from unstale.rules.change import Change, Changes, Row

CHUNK = 5_000  # rows
CHUNK_BYTES = 1 << 19  # of logged values. Read into Python, they take up to 40 times as much
WINDOW = 1_024  # the pages of the log that one statement looks at
HUGE = 100_000  # with more rows than this waiting, a table is dropped whole
KEPT_BYTES = 1 << 20  # a log up to this size keeps its space, to use it again

# A row that was inserted by hand may have any time, or none.
OLDEST = "extract(epoch from greatest(least(min(at), clock_timestamp()), 'epoch'))::float8"

# `unstale.draining` tells the log's own trigger that the worker is deleting, and not someone by hand.
# Sequential scans are off, or a plan that was made for an empty log would read all of a long one for each
# chunk.
BEFORE_TAKE = "set local unstale.draining = on; set local enable_seqscan = off;"

Text = str | None
Entry = tuple[Text, Text, Text, Text, Text]  # table, version, changed, before, after
decode = msgspec.json.Decoder(list[Text]).decode
FLAGS = re.compile(r"\{[tf](,[tf])*\}|\{\}")
VALUE = re.compile(r'[(,]("(?:[^"]++|"")*+"|[^,)]*)')


@dataclass(frozen=True)
class Batch:
    changes: Changes
    oldest: datetime  # when its first change was written, by Postgres's clock


class Backlog(NamedTuple):
    rows: int  # exact up to HUGE, and estimated beyond
    age: float  # of the oldest change, in seconds; 0 if there is none


def drain(conn: Connection, schema: str, installed: Installed) -> Iterator[Batch]:
    """Deletes and yields every change that the caller's REPEATABLE READ transaction sees.

    The log has no index, so it is walked by position. A window is scanned again until it is empty, which
    relies on no order of rows and is still linear in the log's size.
    """
    start, counted = 0, False
    while True:
        _, size, more, oldest, *columns = raw_row(conn, BEFORE_TAKE + prepared(conn, take_sql(schema, start)))
        entries = by_table(zip(*(decode(column or "[]") for column in columns), strict=True))
        del columns  # as JSON they can be several times larger
        if entries:
            yield Batch(changes_of(entries, installed), datetime.fromtimestamp(float(oldest), UTC))
        if more == b"f":
            start += WINDOW
            if start >= int(size):
                return
        elif not counted:
            counted = True
            counts = Counter({table: len(found) for table, found in entries.items()})
            yield from collapse(conn, schema, range(start, int(size), WINDOW), counts)


def pages(start: int) -> str:
    return f"ctid >= '({start},0)' and ctid < '({start + WINDOW},0)'"


@lru_cache(maxsize=16)
def take_sql(schema: str, start: int) -> str:
    return render("worker/take.sql", schema, pages=pages(start), rows=CHUNK, bytes=CHUNK_BYTES, oldest=OLDEST)


def collapse(conn: Connection, schema: str, windows: range, counts: Counter[str]) -> Iterator[Batch]:
    """Reports the tables with a huge backlog as a whole, and discards their rows unread."""
    log = f"{identifier(schema)}.log"
    oldest: defaultdict[str, list[float]] = defaultdict(list)
    for start in windows:
        for table, count, first in conn.execute(
            f"select relation, count(*), {OLDEST} from {log}"
            f" where {pages(start)} and relation is not null group by relation"
        ):
            counts[table] += count
            oldest[table].append(first)
    if huge := [table for table, count in counts.items() if count > HUGE]:
        yield Batch(dict.fromkeys(huge), datetime.fromtimestamp(min(min(oldest[t]) for t in huge), UTC))
        for start in windows:
            conn.execute(f"delete from {log} where {pages(start)} and relation = any ({array(huge)})")


def by_table(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found: defaultdict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        found[entry[0]].append(entry)
    return {table: some for table, some in found.items() if table is not None}


def changes_of(entries: dict[str, list[Entry]], installed: Installed) -> Changes:
    changes: dict[str, list[Change] | None] = dict.fromkeys(entries)
    for table, found in entries.items():
        with suppress(ValueError, msgspec.DecodeError):  # a malformed entry: any row may have changed
            changes[table] = read_entries(found, installed.seen.get(table))
    return changes


def read_entries(entries: list[Entry], seen: Seen | None) -> list[Change] | None:
    if not (seen and (trigger := seen.trigger)):
        return None
    fields = trigger.fields
    changed: dict[str | None, frozenset[str] | None] = {None: None}
    changes = []
    for _, version, flags, before, after in entries:
        if version == UNWATCHED and before:
            changes.append(Change({}, {}, msgspec.json.decode(before, type=frozenset[str])))
            continue
        if version != trigger.version or (before is None and after is None):
            return None
        if flags not in changed:
            if not FLAGS.fullmatch(flags or ""):
                return None
            letters = (flags or "")[1:-1:2]
            flagged = {name for name, flag in zip(trigger.compared, letters, strict=True) if flag == "t"}
            # If no flag is set, the change was to a column that the trigger does not name, so it may be any.
            changed[flags] = seen.unflagged | flagged if flagged else None
        old = None if before is None else read_row(fields, before)
        new = old if after == before else None if after is None else read_row(fields, after)
        changes.append(Change(old, new, changed[flags]))
    return changes


def read_row(fields: tuple[str, ...], text: str) -> Row:
    """In a row literal NULL is nothing at all, and a quoted value has its quotes and backslashes doubled."""
    if (
        text[:1] == "("
        and '"' not in text
        and len(plain := text[1:-1].split(",")) == len(fields)
        and all(plain)
    ):
        return dict(zip(fields, plain))  # noqa: B905 (asking for `strict` would double its time)
    return {
        field: value[1:-1].replace('""', '"').replace("\\\\", "\\") if value[:1] == '"' else value or None
        for field, value in zip(fields, VALUE.findall(text) if fields else (), strict=True)
    }


def backlog(conn: Connection, schema: str) -> Backlog:
    log = f"{identifier(schema)}.log"
    [(rows, age, sampled, size)] = read(
        conn,
        f"""select count(*), extract(epoch from clock_timestamp())::float8 - {OLDEST},
                   count(distinct (ctid::text::point)[0]) * current_setting('block_size')::integer,
                   pg_relation_size({literal(log)})
        from (select ctid, at from {log} limit {HUGE}) as sample""",
    )
    return Backlog(rows if rows < HUGE else rows * size // sampled, max(age, 0.0) if rows else 0)


def tidy(conn: Connection, schema: str) -> bool:
    """Frees drained rows. Only the log's owner may; for any other role, this is left to autovacuum.

    Giving space back takes a lock that VACUUM never queues for, and lets go of when a writer waits.
    Returns whether there was space to give back.
    """
    log = f"{identifier(schema)}.log"
    [(large,)] = read(conn, f"select pg_total_relation_size({literal(log)}) > {KEPT_BYTES}")
    conn.execute(f"vacuum (skip_locked, truncate {large}) {log}")
    return bool(large)
