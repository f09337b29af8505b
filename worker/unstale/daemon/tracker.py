"""Keeps the rules and the plans in step with the map, the catalog and the installed triggers."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import psycopg

from unstale import capture
from unstale.capture import Connection, Installed
from unstale.config import Map, Route
from unstale.errors import MapError
from unstale.rules import Catalog, Query, RuleSet, compile_map, watches
from unstale.store.keys import plan_id
from unstale.store.plans import Plan
from unstale.tags import Tag, digest

RETRY_SECONDS = 2
LOCK_TIMEOUT_MS = 5


@dataclass(frozen=True)
class Tracked:
    queries: tuple[Query, ...]
    plan: Plan


class Tracker:
    def __init__(self, config: Map) -> None:
        self.config = config
        self.installed = Installed({})
        self.routes: dict[Route, Tracked] = {}
        self.rules = RuleSet(())
        self._relations: set[str] = set()
        self._retry_at = 0.0

    @property
    def plans(self) -> dict[str, Plan]:
        return {plan_id(route.id): tracked.plan for route, tracked in self.routes.items()}

    @property
    def drift(self) -> dict[Route, str]:
        """The routes that cannot be cached now, and why."""
        return {route: tracked.plan.refusal for route, tracked in self.routes.items() if tracked.plan.refusal}

    def refresh(self, conn: Connection) -> bool:
        """Compiles again whatever rests on something that has changed. True if a plan has."""
        installed = capture.inspect(conn, self.config.name, self._relations)
        moved = installed if installed != self.installed else None
        outdated = tuple(route for route in self.config.routes if self._outdated(route, moved))
        if not outdated:
            self.installed = installed
            return False

        captured = {table: watch.captured for table, watch in installed.watches.items()}
        compiled = self._compile(Catalog(conn, LOCK_TIMEOUT_MS), outdated, captured)
        for queries in compiled.values():
            if not isinstance(queries, MapError):
                self._relations.update(*(query.relations for query in queries))
        # Nothing is kept until here, so a refresh that fails is done again whole.
        self.installed = capture.inspect(conn, self.config.name, self._relations)
        self._retry_at = time.monotonic() + RETRY_SECONDS

        plans = self.plans
        self.routes |= {
            route: track(found, (route.tag,), self.installed) for route, found in compiled.items()
        }
        active = [tracked for tracked in self.routes.values() if not tracked.plan.refusal]
        self.rules = RuleSet(
            {rule for tracked in active for query in tracked.queries for rule in query.rules}
        )
        return plans != self.plans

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

    def _outdated(self, route: Route, moved: Installed | None) -> bool:
        tracked = self.routes.get(route)
        if not tracked:
            return True
        if tracked.plan.refusal and not tracked.queries:
            # It did not compile, so there is no telling which relation it waits for.
            return moved is not None or time.monotonic() >= self._retry_at
        return moved is not None and tracked.plan.basis != basis(tracked.queries, moved)


def track(queries: tuple[Query, ...] | MapError, wide: tuple[Tag, ...], installed: Installed) -> Tracked:
    if isinstance(queries, MapError):
        return Tracked((), Plan(wide=wide, refusal=str(queries)))
    faults = [fault for watch in watches(queries).values() if (fault := installed.drift(watch))]
    plan = Plan(
        recipes=tuple(dict.fromkeys(recipe for query in queries for recipe in query.recipes)),
        wide=wide,
        basis=basis(queries, installed),
        refusal=f"{'; '.join(sorted(faults))}. Run `unstale install`" if faults else "",
    )
    return Tracked(queries, plan)


def basis(queries: Iterable[Query], installed: Installed) -> str:
    parts = {f"{name} {installed.fingerprints[name]}" for query in queries for name in query.relations}
    parts |= {query.definitions for query in queries}
    return digest("\n".join(sorted(parts)), 16)
