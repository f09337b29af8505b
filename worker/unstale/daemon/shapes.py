"""Compiles the statements that readers have recorded.

Shapes come through Redis, so they are untrusted. Forgetting one is always safe: its pages go with its
plan, and a reader that still needs it asks again.
"""

import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import psycopg

from unstale.capture import Installed
from unstale.compiler import Query, compile_query
from unstale.config import Map
from unstale.postgres import Catalog
from unstale.query import Ignore, QueryError, resolve_ignore
from unstale.query.references import ANYTHING
from unstale.store.inbox import MAX_SHAPE_LENGTH, Shape

MAX_MESSAGE = 500
MAX_SOURCES = 30

_SOURCE = re.compile(r'\b(?:from|join) ((?:\w++|"[^"]++")(?:\.(?:\w++|"[^"]++"))?+)(?! ?\()', re.I)

log = logging.getLogger("unstale")


class Failure(NamedTuple):
    message: str
    passing: bool = False  # it may well compile at the next try
    tables: tuple[str, ...] = ()  # some that it reads, which is enough to check a route by


class Backlog:
    """The shapes that wait to be compiled, in the order in which they came."""

    def __init__(self, config: Map) -> None:
        self._config = config
        self._accepts = {tuple(sorted(route.accept)) for route in config.routes if route.record}
        self._waiting: dict[Shape, None] = {}
        self.ignore = Ignore()
        self._resolved_at: Installed | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, shape: Shape) -> None:
        """Passes over one that no reader with our map would send."""
        ours = not shape.accept if shape.check else shape.accept in self._accepts
        if ours and len(shape.sql) <= MAX_SHAPE_LENGTH:
            self._waiting[shape] = None

    def compile(
        self, catalog: Catalog, installed: Installed, captured: Mapping[str, frozenset[str]], seconds: float
    ) -> dict[Shape, Query | Failure]:
        """As many as there is time for, and at least one. Raises only if the connection is lost."""
        deadline = time.monotonic() + seconds
        compiled: dict[Shape, Query | Failure] = {}
        while self._waiting and (not compiled or time.monotonic() < deadline):
            del self._waiting[shape := next(iter(self._waiting))]
            try:
                if self._resolved_at != installed:
                    self.ignore, self._resolved_at = (
                        resolve_ignore(catalog, self._config.record.ignore),
                        installed,
                    )
                compiled[shape] = self._compile(catalog, shape, captured)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
                compiled[shape] = Failure("a table that it reads is locked", passing=True)
            except Exception as error:  # no statement may stop the invalidation of all pages
                if catalog.conn.closed:
                    raise
                log.warning("could not compile the recorded statement %.200r: %.200r", shape.sql, error)
                compiled[shape] = Failure(f"the compiler failed with {type(error).__name__}")
        return compiled

    def _compile(
        self, catalog: Catalog, shape: Shape, captured: Mapping[str, frozenset[str]]
    ) -> Query | Failure:
        def query(sql: str) -> Query:
            # For a check, all that matters is what the statement reads.
            accept = {ANYTHING} if shape.check else set(shape.accept)
            return compile_query(
                catalog, sql, accept=accept, captured=captured, ignore=self.ignore, untrusted=True
            )

        try:
            return query(shape.sql)
        except QueryError as error:
            tables: set[str] = set()
            for name in sorted(set(_SOURCE.findall(shape.sql)))[:MAX_SOURCES] if shape.check else ():
                with suppress(QueryError):  # a column or a CTE, as it turns out
                    tables.update(query(f"select 1 from {name}").reads)
            return Failure(str(error)[:MAX_MESSAGE], tables=tuple(sorted(tables)))
