"""The tables and columns that `[record]` leaves out: `no_trigger`, `ignore` and `unshown`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import psycopg

from unstale.config import Record
from unstale.postgres import Catalog


@dataclass(frozen=True)
class Ignore:
    tables: frozenset[str] = frozenset()  # qualified and quoted
    columns: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by table
    unmatched: tuple[str, ...] = ()  # the entries that name nothing. They are harmless, but may be typos
    unshown: frozenset[str] = frozenset()  # those of `tables` that `[record] unshown` says no page depends on
    skippable: frozenset[str] = frozenset()  # those of `tables` in `[record] ignore`: a hit may skip a write

    @property
    def for_writes(self) -> "Ignore":
        """What a stored page's render may write. A write to any other table, such as a queue, is needed."""
        return replace(self, tables=self.skippable)

    def columns_of(self, table: str) -> frozenset[str]:
        return self.columns.get(table, frozenset())


def resolve_record(conn: psycopg.Connection[Any] | Catalog, record: Record) -> Ignore:
    """The three lists together."""
    catalog = conn if isinstance(conn, Catalog) else Catalog(conn)
    ignore = resolve_ignore(catalog, record.ignore + record.unshown)
    return replace(
        ignore,
        tables=ignore.tables | resolve_ignore(catalog, record.no_trigger).tables,
        unshown=resolve_ignore(catalog, record.unshown).tables,
        skippable=resolve_ignore(catalog, record.ignore).tables,
    )


def resolve_ignore(conn: psycopg.Connection[Any] | Catalog, entries: Iterable[str]) -> Ignore:
    """Each entry is `table` or `table.column`, after a schema or not. `*` is a wildcard.

    `a.b` is a table if there is one of that name in schema `a`. A table with no schema is one that the
    search path finds.
    """
    catalog = conn if isinstance(conn, Catalog) else Catalog(conn)
    tables: set[str] = set()
    columns: dict[str, frozenset[str]] = {}
    unmatched = []

    def matching(parts: list[str]) -> dict[str, list[str]]:
        return {
            relation.name: [column.name for column in relation.columns]
            for schema, name in (catalog.user_relations if 0 < len(parts) <= 2 else ())
            if fnmatchcase(name, parts[-1]) and (len(parts) == 1 or fnmatchcase(schema, parts[0]))
            for relation in catalog.relations(name, schema)
            if relation.visible or len(parts) == 2
        }

    for entry in entries:
        parts = entry.replace('"', "").split(".")
        found = matching(parts)
        tables.update(found)
        matched = bool(found)
        for table, names in ({} if found else matching(parts[:-1])).items():
            if hidden := frozenset(name for name in names if fnmatchcase(name, parts[-1])):
                columns[table] = columns.get(table, frozenset()) | hidden
                matched = True
        if not matched:
            unmatched.append(entry)
    return Ignore(frozenset(tables), columns, tuple(unmatched))
