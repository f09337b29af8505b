"""Tables that take many writes, each of which pays for our trigger, although no page reads them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from unstale import capture
from unstale.capture.watches import declared_watches
from unstale.compiler import compile_query
from unstale.config import Map
from unstale.postgres import Catalog
from unstale.postgres.connection import read
from unstale.postgres.templates import template
from unstale.query import QueryError
from unstale.query.references import ANYTHING

MANY_WRITES = 1000  # rows, since Postgres began to count


@dataclass
class UnreadTable:
    table: str
    rows_written: int


def unread_tables(conn: capture.Connection, config: Map, statements: Iterable[str]) -> list[UnreadTable]:
    """The much-written tables that none of the pages' `statements` read, the most written first."""
    watched = capture.map_watches(conn, config).keys() - declared_watches(conn, config).keys()
    written = read(conn, template("catalog/rows_written.sql"))
    unread = {table: rows for table, rows in written if table in watched and rows >= MANY_WRITES}
    catalog = Catalog(conn)
    for sql in statements:
        if not unread:
            break
        for table in _read_by(catalog, sql, unread):
            del unread[table]
    return [UnreadTable(table, rows) for table, rows in unread.items()]


def _read_by(catalog: Catalog, sql: str, tables: Iterable[str]) -> list[str]:
    try:
        relations = compile_query(catalog, sql, accept={ANYTHING}, untrusted=True).relations
    except QueryError:  # then any table that it names counts
        words = set(re.findall(r"\w+", sql.lower()))
        return [table for table in tables if table.rpartition(".")[2].strip('"').lower() in words]
    return [table for table in tables if table in relations]
