"""Reads the system catalogs, once for each name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, LiteralString, TypeVar

import msgspec
import psycopg
from psycopg.rows import tuple_row

from unstale.postgres import queries
from unstale.postgres.objects import Function, Hook, Relation

T = TypeVar("T")


def code_fingerprint(conn: psycopg.Connection[Any]) -> frozenset[tuple[str, str]]:
    """Names, each with a version that moves when SQL that holds the name may have another meaning.

    They are those of functions, and of tables that hide one another on the search path. Operators and
    casts have the empty name, which all SQL holds.
    """
    return frozenset(conn.execute(queries.CODE_FINGERPRINT, prepare=False))


class Catalog:
    """Remembers every answer, so make a new one when the schema may have changed.

    It works in or out of a transaction, needs no privilege, and leaves nothing behind.
    """

    def __init__(self, conn: psycopg.Connection[Any], lock_timeout_ms: int = 2000) -> None:
        self.conn = conn
        self._settings = f"set local lock_timeout = {lock_timeout_ms:d}; set local jit = off"
        self._relations: dict[str, list[Relation]] = {}
        self._functions: dict[str, list[Function]] = {}

    def relations(self, name: str, schema: str | None = None) -> list[Relation]:
        """Those of that name, in one schema or in all."""
        if name not in self._relations:
            self._relations[name] = (
                self._read(queries.RELATIONS, Relation, name) if name in self._names else []
            )
        return [found for found in self._relations[name] if schema in (None, found.schema)]

    def relation(self, name: str, schema: str | None = None) -> Relation | None:
        """The one that a query would mean."""
        return next((found for found in self.relations(name, schema) if schema or found.visible), None)

    def functions(self, names: Iterable[str]) -> list[Function]:
        """Every overload of these names, in every schema."""
        wanted = sorted(set(names))
        if new := [name for name in wanted if name not in self._functions]:
            found = self._read(queries.FUNCTIONS, Function, new)
            self._functions |= {name: [f for f in found if f.name == name] for name in new}
        return [function for name in wanted for function in self._functions[name]]

    @cached_property
    def user_relations(self) -> list[tuple[str, str]]:
        """The schema and name of every table and view that is not Postgres's own."""
        return [(schema, name) for schema, name, own in self._listing if own]

    @cached_property
    def hooks(self) -> list[Hook]:
        return self._read(queries.HOOKS, Hook)

    @cached_property
    def label_types(self) -> Mapping[str, str]:
        """Enums and citext, from the name that a query may use to the name that `Column.type` has."""
        return dict(self._read(queries.LABEL_TYPES, tuple[str, str]))

    def validate(self, sql: str) -> None:
        """Have Postgres analyse one statement, and raise its error. Nothing is planned or run."""
        encoding = self.conn.info.encoding
        with self._savepoint():
            # The unnamed statement lasts only until the next one, so a pooler has nothing to lose.
            with self.conn.lock:  # the worker's heartbeat shares the connection
                result = self.conn.pgconn.prepare(b"", sql.encode(encoding))
            if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result, encoding)

    @cached_property
    def _listing(self) -> list[tuple[str, str, bool]]:
        return self._read(queries.LISTING, tuple[str, str, bool])

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(name for _, name, _ in self._listing)

    def _read(self, query: LiteralString, kind: type[T], *params: object) -> list[T]:
        with self._savepoint(), self.conn.cursor(row_factory=tuple_row) as cursor:
            rows = cursor.execute(query, params or None, prepare=False).fetchall()
        return [msgspec.convert(row, kind) for (row,) in rows]

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        # Rolling back frees the locks that reading a view's definition, or a query, has taken.
        with self.conn.transaction(force_rollback=True):
            self.conn.execute(self._settings, prepare=False)
            yield
