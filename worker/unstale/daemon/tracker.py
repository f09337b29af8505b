"""Keeps the rules and the plans in step with the map, the shapes, the catalog and the triggers."""

import time
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import psycopg

from unstale import capture
from unstale.capture import Connection, Installed
from unstale.compiler import Query, compile_map, watches
from unstale.config import Map, Route
from unstale.daemon.shapes import Backlog, Failure
from unstale.errors import MapError
from unstale.postgres import Catalog, code_fingerprint
from unstale.postgres.connection import read
from unstale.query import Ignore
from unstale.recording.source import PROBE, read_view
from unstale.rules import RuleSet
from unstale.store.inbox import Shape
from unstale.store.keys import plan_id
from unstale.store.plans import Database, Plan, ReadsPlan, RefusedPlan, RoutePlan, ShapePlan
from unstale.store.session import Session
from unstale.tags import Recipe, Tag, digest

RETRY_SECONDS = 2
LOCK_TIMEOUT_MS = 5
MAX_SHAPES = 2000
COMPILE_SECONDS = 0.05  # of new shapes, between two looks at the log
ADOPT_SECONDS = 5
# How long a shape outlives its last page.
IDLE_SECONDS = 3600
BRIEF_IDLE_SECONDS = 30  # if it was refused, or there is no room for more


@dataclass(frozen=True)
class Tracked:
    queries: tuple[Query, ...]
    plan: Plan

    @property
    def refused(self) -> RefusedPlan | None:
        return self.plan if isinstance(self.plan, RefusedPlan) else None

    @property
    def relations(self) -> set[str]:
        return {name for query in self.queries for name in query.relations}

    def mentions(self, names: Set[str]) -> bool:
        return bool(names) and any(query.mentions(names) for query in self.queries)


class Tracker:
    def __init__(self, config: Map) -> None:
        self.config = config
        self.installed = Installed({})
        self.routes: dict[Route, Tracked] = {}
        self.shapes: dict[str, Tracked] = {}  # by the id of their plans
        self.backlog = Backlog(config)
        self.rules = RuleSet(())
        self._source: Database | None = None
        self._code: frozenset[tuple[str, str]] = frozenset()
        self._asked: set[str] = set()  # the shapes that a shard may lack, and a reader wants
        self._relations: set[str] = set()
        self._retry_at = self._age_at = 0.0

    @property
    def plans(self) -> dict[str, Plan]:
        routes = {plan_id(route.id): tracked.plan for route, tracked in self.routes.items()}
        return routes | {id: tracked.plan for id, tracked in self.shapes.items()}

    @property
    def drift(self) -> dict[Route, str]:
        """The routes that cannot be cached now, and why."""
        return {route: tracked.refused.refusal for route, tracked in self.routes.items() if tracked.refused}

    def plans_for(self, session: Session) -> dict[str, Plan]:
        """All but the shapes that have aged out of this shard, and that no one has asked for since."""
        wanted = self._asked | session.plans.keys()
        return {id: plan for id, plan in self.plans.items() if id in wanted or id not in self.shapes}

    def ask(self, shapes: Iterable[Shape]) -> None:
        """The next refreshes compile them."""
        for shape in shapes:
            if shape.id in self.shapes:
                self._asked.add(shape.id)
            elif len(self.shapes) + len(self.backlog) < MAX_SHAPES:
                self.backlog.add(shape)

    def adopt(self, conn: Connection, sessions: Sequence[Session]) -> bool:
        """A new leader's first refresh. The shapes that it has no time for lose their pages."""
        plans = (plan for session in sessions for plan in session.plans.values())
        self.ask(plan.shape for plan in plans if isinstance(plan, ShapePlan | ReadsPlan))
        return self.refresh(conn, ADOPT_SECONDS)

    def age(self, sessions: Sequence[Session]) -> None:
        """Call it after publishing. Lets go of the shapes that no page has needed for a while."""
        self._asked.clear()
        if not self.shapes or time.monotonic() < self._age_at:
            return
        self._age_at = time.monotonic() + RETRY_SECONDS
        # A refusal is soon forgotten, so that the shape is tried again if it is still in use.
        idle = BRIEF_IDLE_SECONDS if len(self.shapes) >= MAX_SHAPES else IDLE_SECONDS
        by_age: dict[int, list[str]] = {}
        for id, tracked in self.shapes.items():
            refused = RETRY_SECONDS if tracked.refused and tracked.refused.passing else BRIEF_IDLE_SECONDS
            by_age.setdefault(refused if tracked.refused else idle, []).append(id)
        for session in sessions:
            for seconds, ids in by_age.items():
                session.expire([id for id in ids if id in session.plans], seconds)
        if gone := [id for id in self.shapes if not any(id in session.plans for session in sessions)]:
            for id in gone:
                del self.shapes[id]
            self._gather_rules()

    def refresh(self, conn: Connection, seconds: float = COMPILE_SECONDS) -> bool:
        """Compiles what is new, or rests on something that has changed. True if it is to be published."""
        installed = capture.inspect(conn, self.config.name, self._relations)
        moved = installed if installed != self.installed else None
        records = any(route.record for route in self.config.routes)
        source = read_view(read(conn, PROBE)[0]).source if records else None
        elsewhere = source != self._source
        code = code_fingerprint(conn)
        redefined = {name for name, _ in code ^ self._code}
        outdated = tuple(
            route for route in self.config.routes if elsewhere or self._outdated(route, moved, redefined)
        )
        if not (outdated or moved or redefined or self.backlog):
            return bool(self._asked)

        catalog = Catalog(conn, LOCK_TIMEOUT_MS)
        captured = {table: watch.captured for table, watch in installed.watches.items()}
        routes = self._compile(catalog, outdated, captured) if outdated else {}
        shapes = self.backlog.compile(catalog, installed, captured, seconds)
        queries = [query for found in routes.values() if not isinstance(found, MapError) for query in found]
        queries += (found for found in shapes.values() if isinstance(found, Query))
        if relations := {name for query in queries for name in query.relations} - installed.seen.keys():
            # Nothing is kept until here, so a refresh that fails is done again whole.
            installed = capture.inspect(conn, self.config.name, installed.seen.keys() | relations)
        self._relations.update(*(query.relations for query in queries))
        before, self.installed, self._source, self._code = self.installed, installed, source, code
        if outdated:
            self._retry_at = time.monotonic() + RETRY_SECONDS

        plans = self.plans
        for route, found in routes.items():
            self.routes[route] = track(found, (route.tag,), installed, source if route.record else None)
        if moved or elsewhere or redefined:
            self.shapes = {
                id: tracked
                for id, tracked in self.shapes.items()
                if not (elsewhere or tracked.refused or tracked.mentions(redefined))
                and not installed.differs(before, tracked.relations)
            }
        for shape, compiled in shapes.items():
            self.shapes[shape.id] = _track_shape(shape, compiled, installed, self.backlog.ignore)
            self._asked.add(shape.id)
        self._gather_rules()
        return bool(self._asked) or plans != self.plans

    def _gather_rules(self) -> None:
        recorded = [t for t in self.shapes.values() if isinstance(t.plan, ShapePlan)]
        active = [tracked for tracked in (*self.routes.values(), *recorded) if not tracked.refused]
        rules = {rule for tracked in active for query in tracked.queries for rule in query.rules}
        if rules != set(self.rules.rules):  # a rule set remembers which of its lookups are slow
            self.rules = RuleSet(rules)

    def _compile(
        self, catalog: Catalog, routes: tuple[Route, ...], captured: Mapping[str, frozenset[str]]
    ) -> dict[Route, tuple[Query, ...] | MapError]:
        """A migration's lock leaves its own routes uncached for now, and holds up no other."""
        try:
            return compile_map(catalog, replace(self.config, routes=routes), captured)
        except psycopg.errors.LockNotAvailable:
            if len(routes) == 1:
                return {routes[0]: MapError("a table that it reads is locked")}
        half = len(routes) // 2
        return self._compile(catalog, routes[:half], captured) | self._compile(
            catalog, routes[half:], captured
        )

    def _outdated(self, route: Route, moved: Installed | None, redefined: Set[str]) -> bool:
        tracked = self.routes.get(route)
        if not tracked or tracked.mentions(redefined):
            return True
        if tracked.refused and not tracked.queries:
            # It did not compile, so there is no telling which relation it waits for.
            return moved is not None or time.monotonic() >= self._retry_at
        return moved is not None and moved.differs(self.installed, tracked.relations)


def track(
    queries: tuple[Query, ...] | MapError,
    wide: tuple[Tag, ...],
    installed: Installed,
    source: Database | None = None,
) -> Tracked:
    if isinstance(queries, MapError):
        return Tracked((), RefusedPlan(refusal=str(queries)))
    if faults := [fault for watch in watches(queries).values() if (fault := installed.drift(watch))]:
        return Tracked(queries, RefusedPlan(refusal=f"{'; '.join(sorted(faults))}. Run `unstale install`"))
    recipes = tuple(dict.fromkeys(recipe for query in queries for recipe in query.recipes))
    return Tracked(queries, RoutePlan(wide, basis(queries, installed), recipes, _reads(queries), source))


def _track_shape(shape: Shape, query: Query | Failure, installed: Installed, ignore: Ignore) -> Tracked:
    if isinstance(query, Failure):
        return Tracked(
            (), RefusedPlan(shape=shape, refusal=query.message, tables=query.tables, passing=query.passing)
        )
    if shape.check:
        reads = {}
        for table, named in query.reads.items():
            relation = installed.seen[table].relation
            columns = frozenset(relation.columns if named is None and relation else named or ())
            reads[table] = tuple(sorted(columns - ignore.columns_of(table)))
        return Tracked((query,), ReadsPlan(shape=shape, reads=reads, basis=basis((query,), installed)))
    if refused := track((query,), (), installed).refused:
        return Tracked((query,), RefusedPlan(shape=shape, refusal=refused.refusal))
    # With no rule, as for a view of constants, its pages still need a tag to be found by.
    recipes = tuple(dict.fromkeys(query.recipes)) or (Recipe(digest(shape.id)),)
    wide = tuple(sorted({recipe.rule for recipe in recipes}))
    return Tracked((query,), ShapePlan(wide, basis((query,), installed), shape=shape, recipes=recipes))


def _reads(queries: Iterable[Query]) -> dict[str, tuple[str, ...] | None]:
    reads: dict[str, tuple[str, ...] | None] = {}
    for query in queries:
        for table, columns in query.reads.items():
            known = reads.get(table, ())
            reads[table] = None if known is None or columns is None else tuple(sorted({*known, *columns}))
    return reads


def basis(queries: Iterable[Query], installed: Installed) -> str:
    parts = {f"{name} {installed.fingerprints[name]}" for query in queries for name in query.relations}
    parts |= {query.definitions for query in queries}
    return digest("\n".join(sorted(parts)), 16)
