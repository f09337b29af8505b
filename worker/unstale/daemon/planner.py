"""Keeps the plans and the rules up to date with the map, the recorded statements and the database."""

import time
from dataclasses import replace

import psycopg

from unstale import capture
from unstale.capture import Connection
from unstale.compiler import CompiledQuery, compile_map
from unstale.config import Map, Route
from unstale.daemon.plans import Planned, plan_route, plan_shape, recorded_drift, still_valid
from unstale.daemon.shapes import RETRY_SECONDS, Captured, ShapeRegistry
from unstale.daemon.snapshot import Snapshot, take_snapshot
from unstale.errors import MapError
from unstale.postgres import Catalog
from unstale.rules import RuleSet
from unstale.store.keys import plan_id
from unstale.store.plans import Plan, RefusedPlan, RoutePlan, ShapePlan
from unstale.store.session import Session

LOCK_TIMEOUT_MS = 5
COMPILE_SECONDS = 0.05  # spent on new shapes between two looks at the log


class Planner:
    def __init__(self, config: Map) -> None:
        self._config = config
        self.snapshot = Snapshot()
        self.routes: dict[Route, Planned] = {}
        self.shapes = ShapeRegistry(config)
        self.rules = RuleSet(())
        self._retry_at = 0.0

    @property
    def drift(self) -> dict[Route, str]:
        """The routes that cannot be cached now, and why. For a recorded route that may be only some pages."""
        drift = {r: plan.refusal for r, (plan, _) in self.routes.items() if isinstance(plan, RefusedPlan)}
        recorded = [route for route in self.routes if route.record]
        if recorded and (reason := recorded_drift(self.shapes.planned.values(), self.snapshot)):
            return dict.fromkeys(recorded, reason) | drift
        return drift

    def plans_for(self, session: Session) -> dict[str, Plan]:
        return {plan_id(r.id): plan for r, (plan, _) in self.routes.items()} | self.shapes.plans_for(session)

    def refresh(self, conn: Connection, seconds: float = COMPILE_SECONDS) -> bool:
        """Compiles what is new, or depends on something that has changed. True if plans need publishing."""
        before, now = self.snapshot, take_snapshot(conn, self._config, self.snapshot)
        kept = still_valid(self.routes, before, now)
        if time.monotonic() >= self._retry_at:
            # Retry the routes that did not compile. We do not know their tables, so we cannot watch for a
            # repair.
            kept = {r: p for r, p in kept.items() if p.queries or not isinstance(p.plan, RefusedPlan)}
        outdated = tuple(route for route in self._config.routes if route not in kept)
        if now == before and not outdated and not self.shapes.waiting:
            return bool(self.shapes.asked)

        catalog = Catalog(conn, LOCK_TIMEOUT_MS)
        captured = {table: watch.captured for table, watch in now.installed.watches.items()}
        routes = self._compile(catalog, outdated, captured) if outdated else {}
        shapes = self.shapes.compile(catalog, now, captured, seconds)
        queries = [query for found in routes.values() if not isinstance(found, MapError) for query in found]
        queries += (found for found in shapes.values() if isinstance(found, CompiledQuery))
        wider, seen = now, now.installed.seen.keys()
        if unseen := {name for query in queries for name in query.relations} - seen:
            wider = replace(now, installed=capture.inspect(conn, self._config.name, seen | unseen))

        # No result is kept before this line, so a refresh that fails earlier is done again from its start.
        self.snapshot = wider
        if outdated:
            self._retry_at = time.monotonic() + RETRY_SECONDS
        self.routes = kept | {route: plan_route(route, found, wider) for route, found in routes.items()}
        new = {s.id: plan_shape(s, found, wider, self.shapes.ignore) for s, found in shapes.items()}
        self.shapes.planned = still_valid(self.shapes.planned, before, now) | new
        self.shapes.asked.update(new)
        self.gather_rules()
        return True

    def gather_rules(self) -> None:
        planned = (*self.routes.values(), *self.shapes.planned.values())
        active = [
            query for plan, found in planned if isinstance(plan, RoutePlan | ShapePlan) for query in found
        ]
        rules = {rule for query in active for rule in query.rules}
        if rules != set(self.rules.rules):  # a new RuleSet would forget which lookups are slow
            self.rules = RuleSet(rules)

    def _compile(
        self, catalog: Catalog, routes: tuple[Route, ...], captured: Captured
    ) -> dict[Route, tuple[CompiledQuery, ...] | MapError]:
        """Halves the list until it finds the routes whose tables a migration has locked. The others go on."""
        try:
            return compile_map(catalog, replace(self._config, routes=routes), captured)
        except psycopg.errors.LockNotAvailable:
            if len(routes) == 1:
                return {routes[0]: MapError("a table that it reads is locked")}
        first, second = routes[: len(routes) // 2], routes[len(routes) // 2 :]
        return self._compile(catalog, first, captured) | self._compile(catalog, second, captured)
