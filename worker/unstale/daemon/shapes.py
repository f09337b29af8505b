"""The statements that readers have recorded: takes them in, compiles them, and forgets them.

Shapes come through Redis, so they are untrusted. Forgetting one is always safe: its pages go with its
plan, and a reader that still needs it asks again.
"""

import logging
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import psycopg

from unstale.compiler import CompiledQuery, compile_query
from unstale.config import Map
from unstale.daemon.plans import AgeingQuery, Planned
from unstale.daemon.snapshot import Snapshot
from unstale.postgres import Catalog
from unstale.query import Ignore, QueryError, resolve_record
from unstale.query.references import ANYTHING, SHUFFLING
from unstale.store.inbox import MAX_SHAPE_LENGTH, Shape
from unstale.store.plans import Plan, RefusedPlan
from unstale.store.session import Session

MAX_SHAPES = 2000
MAX_MESSAGE = 500
MAX_SOURCES = 30
# How long a shape outlives its last page. A refusal goes soon, so that it is tried again if still in use.
IDLE_SECONDS = 3600
BRIEF_IDLE_SECONDS = 30  # if it was refused, or there is no room for more
RETRY_SECONDS = 2  # if it was refused only because of a lock

Captured = Mapping[str, frozenset[str]]  # by table, the columns whose values its trigger logs

_SOURCE = re.compile(r'\b(?:from|join) ((?:\w++|"[^"]++")(?:\.(?:\w++|"[^"]++"))?+)(?! ?\()', re.I)

log = logging.getLogger("unstale")


class ShapeRegistry:
    def __init__(self, config: Map) -> None:
        self._config = config
        self._accepts = {route.accepted_functions for route in config.routes if route.record}
        self.waiting: dict[Shape, None] = {}  # to be compiled, in the order in which they came
        self.planned: dict[str, Planned] = {}  # by id
        self.asked: set[str] = set()  # the ids that readers have asked for since plans were last published
        self.ignore = Ignore()
        self._ignore_resolved_at: Snapshot | None = None
        self._age_at = 0.0

    def ask(self, shapes: Iterable[Shape]) -> None:
        """Queues shapes to be compiled. It skips any that a reader with our map would not send."""
        for shape in shapes:
            ours = not shape.accept if shape.check else shape.accept in self._accepts
            room = len(self.planned) + len(self.waiting) < MAX_SHAPES
            if shape.id in self.planned:
                self.asked.add(shape.id)
            elif ours and room and len(shape.sql) <= MAX_SHAPE_LENGTH:
                self.waiting[shape] = None

    def plans_for(self, session: Session) -> dict[str, Plan]:
        """A shape that has aged out of a shard goes back only when a reader asks for it."""
        return {id: plan for id, (plan, _) in self.planned.items() if id in self.asked or id in session.plans}

    def age(self, sessions: Sequence[Session]) -> bool:
        """Call it after publishing. Forgets the shapes that no page has needed lately: True if any."""
        self.asked.clear()
        if time.monotonic() < self._age_at:
            return False
        self._age_at, count = time.monotonic() + RETRY_SECONDS, len(self.planned)
        by_life: dict[int, list[str]] = {}
        for id, (plan, queries) in self.planned.items():
            life = IDLE_SECONDS if count < MAX_SHAPES else BRIEF_IDLE_SECONDS
            # A shape that did not compile is forgotten soon. One that only lacks a trigger stays, so that
            # `status` can report it, and is planned again when the triggers change.
            if isinstance(plan, RefusedPlan) and not queries:
                life = RETRY_SECONDS if plan.passing else BRIEF_IDLE_SECONDS
            by_life.setdefault(life, []).append(id)
        for session in sessions:
            for life, ids in by_life.items():
                session.expire([id for id in ids if id in session.plans], life)
        self.planned = {id: p for id, p in self.planned.items() if any(id in s.plans for s in sessions)}
        return len(self.planned) < count

    def compile(
        self, catalog: Catalog, snapshot: Snapshot, captured: Captured, seconds: float
    ) -> dict[Shape, CompiledQuery | RefusedPlan]:
        """Compiles waiting shapes for `seconds`, and at least one. Raises only if the connection is lost."""
        deadline = time.monotonic() + seconds
        compiled: dict[Shape, CompiledQuery | RefusedPlan] = {}
        while self.waiting and (not compiled or time.monotonic() < deadline):
            del self.waiting[shape := next(iter(self.waiting))]
            try:
                if self._ignore_resolved_at != snapshot:
                    self.ignore = resolve_record(catalog, self._config.record)
                    self._ignore_resolved_at = snapshot
                compiled[shape] = self._compile(catalog, shape, captured)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
                locked = "a table that it reads is locked"
                compiled[shape] = RefusedPlan(shape=shape, refusal=locked, passing=True)
            except Exception as error:  # no statement may stop the invalidation of all pages
                if catalog.conn.closed:
                    raise
                log.warning("could not compile the recorded statement %.200r: %.200r", shape.sql, error)
                failed = f"the compiler failed with {type(error).__name__}"
                compiled[shape] = RefusedPlan(shape=shape, refusal=failed)
        return compiled

    def _compile(self, catalog: Catalog, shape: Shape, captured: Captured) -> CompiledQuery | RefusedPlan:
        def query(sql: str, unused: Iterable[int] = (), also: Iterable[str] = ()) -> CompiledQuery:
            # For a check, all that matters is what the statement reads.
            accept = {ANYTHING} if shape.check else {*shape.accept, *also, SHUFFLING}
            return compile_query(
                catalog,
                sql,
                accept=accept,
                captured=captured,
                ignore=self.ignore.for_writes if shape.write else self.ignore,
                untrusted=True,
                unused=set(unused),
            )

        try:
            return query(shape.sql, shape.unused)
        except QueryError as error:
            if shape.clock:  # we put that now() in, so it is no reason to refuse the site's statement
                with suppress(QueryError):
                    return AgeingQuery(**vars(query(shape.sql, shape.unused, ["now"])))
            # The names after FROM and JOIN are still enough to find a table that a route leaves out.
            tables: set[str] = set()
            ignored: set[str] = set()
            for name in sorted(set(_SOURCE.findall(shape.sql)))[:MAX_SOURCES] if shape.check else ():
                with suppress(QueryError):  # a column or a CTE, as it turns out
                    source = query(f"select 1 from {name}")
                    tables.update(source.reads)
                    ignored.update(source.ignored_tables)
            return RefusedPlan(
                shape=shape,
                refusal=str(error)[:MAX_MESSAGE],
                tables=tuple(sorted(tables)),
                ignored_tables=tuple(sorted(ignored)),
            )
