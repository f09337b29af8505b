"""Reads the system catalogs, once for each name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg.rows import tuple_row

from unstale.postgres.connection import Connection, local_settings, read
from unstale.postgres.objects import Column, Columns, Function, Hook, Relation
from unstale.postgres.quoting import array, literal
from unstale.postgres.templates import render, template

T = TypeVar("T")


def describe(conn: Connection, names: Iterable[str]) -> dict[str, Columns]:
    """The columns of those qualified names that exist. Unlike `Catalog`, it locks no table."""
    query = render("catalog/describe.sql", names=array(names), columns=template("catalog/columns.sql"))
    return {
        name: {column.name: column for column in msgspec.json.decode(columns, type=list[Column])}
        for name, columns in read(conn, query)
    }


class Catalog:
    """Remembers every answer, so make a new one when the schema may have changed.

    It works in or out of a transaction, needs no privilege, and leaves nothing behind.
    """

    def __init__(self, conn: psycopg.Connection[Any], lock_timeout_ms: int = 2000) -> None:
        self.conn = conn
        self._settings = f"set local lock_timeout = {lock_timeout_ms:d}"
        self._relations: dict[str, list[Relation]] = {}
        self._functions: dict[str, list[Function]] = {}

    def relations(self, name: str, schema: str | None = None) -> list[Relation]:
        """The relations of that name, in one schema or in all."""
        if name not in self._relations:
            values = {"name": literal(name), "columns": template("catalog/columns.sql")}
            self._relations[name] = self._read("relations", Relation, **values) if name in self._names else []
        return [found for found in self._relations[name] if schema in (None, found.schema)]

    def relation(self, name: str, schema: str | None = None) -> Relation | None:
        """The relation that a query would mean by that name."""
        return next((found for found in self.relations(name, schema) if schema or found.visible), None)

    def functions(self, names: Iterable[str]) -> list[Function]:
        """Every overload of these names, in every schema."""
        wanted = sorted(set(names))
        if new := [name for name in wanted if name not in self._functions]:
            found = self._read("functions", Function, names=array(new))
            self._functions |= {name: [f for f in found if f.name == name] for name in new}
        return [function for name in wanted for function in self._functions[name]]

    @cached_property
    def user_relations(self) -> list[tuple[str, str]]:
        """The schema and name of every table and view that is not Postgres's own."""
        return [(schema, name) for schema, name, own in self._listing if own]

    @cached_property
    def hooks(self) -> list[Hook]:
        return self._read("hooks", Hook)

    @cached_property
    def label_types(self) -> Mapping[str, str]:
        """Enums and citext, from the name that a query may use to the name that `Column.type` has."""
        return dict(self._read("label_types", tuple[str, str]))

    @cached_property
    def word_versions(self) -> list[tuple[str, str]]:
        """Words whose meaning depends on the catalog, each with a version that changes with that meaning.

        Examples are "to_tsvector", which depends on the text search configurations, and a collation's name.
        """
        with self._savepoint():
            return read(self.conn, template("catalog/word_versions.sql"))

    def validate(self, sql: str) -> None:
        """Have Postgres analyse one statement, and raise its error. Nothing is planned or run."""
        encoding = self.conn.info.encoding
        with self._savepoint():
            # A statement with no name is replaced by the next, so none is left on a pooler's connection.
            with self.conn.lock:  # the worker's heartbeat shares the connection
                result = self.conn.pgconn.prepare(b"", sql.encode(encoding))
            if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result, encoding)

    @cached_property
    def _listing(self) -> list[tuple[str, str, bool]]:
        return self._read("listing", tuple[str, str, bool])

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(name for _, name, _ in self._listing)

    def _read(self, file: str, kind: type[T], **values: str) -> list[T]:
        with self._savepoint(), self.conn.cursor(row_factory=tuple_row) as cursor:
            rows = cursor.execute(render(f"catalog/{file}.sql", "", **values), prepare=False).fetchall()
        return [msgspec.convert(row, kind) for (row,) in rows]

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        # Rolling back frees the locks that reading a view's definition, or a query, has taken.
        idle = self.conn.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        with self.conn.transaction(force_rollback=True):
            self.conn.execute(local_settings(self.conn) * idle + self._settings, prepare=False)
            yield
