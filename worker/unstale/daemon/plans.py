"""Pure functions from compiled queries and a snapshot to the plans that readers get."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from unstale.compiler import CompiledQuery, Watch, watches
from unstale.config import Route
from unstale.daemon.snapshot import Snapshot
from unstale.errors import MapError
from unstale.query import Ignore
from unstale.recording.source import USES_NOW
from unstale.store.inbox import Shape
from unstale.store.plans import Plan, ReadsPlan, RefusedPlan, RoutePlan, ShapePlan
from unstale.tags import Recipe, digest

MAX_FAULTS = 5  # named in one refusal

K = TypeVar("K")


class Planned(NamedTuple):
    plan: Plan
    queries: tuple[CompiledQuery, ...] = ()  # none if they did not compile


class AgeingQuery(CompiledQuery):
    """A statement whose result depends on the time that the site sent, in a way that no rule follows."""


def plan_route(route: Route, queries: tuple[CompiledQuery, ...] | MapError, snapshot: Snapshot) -> Planned:
    if isinstance(queries, MapError):
        return Planned(RefusedPlan(refusal=str(queries)))
    if drift := _drift(watches(queries).values(), snapshot):
        return Planned(RefusedPlan(refusal=drift), queries)
    reads: dict[str, tuple[str, ...] | None] = {}
    for table, columns in (item for query in queries for item in query.reads.items()):
        known = reads.get(table, ())
        reads[table] = None if known is None or columns is None else tuple(sorted({*known, *columns}))
    recipes = tuple(dict.fromkeys(recipe for query in queries for recipe in query.recipes))
    rules = {query.sql: tuple(rule.id for rule in query.rules) for query in queries}
    plan = RoutePlan((route.tag,), _basis(queries, snapshot), recipes, reads, snapshot.database, rules)
    return Planned(plan, queries)


def plan_shape(
    shape: Shape, query: CompiledQuery | RefusedPlan, snapshot: Snapshot, ignore: Ignore
) -> Planned:
    if isinstance(query, RefusedPlan):
        return Planned(query)
    queries = (query,)
    timed = bool(USES_NOW.search(query.definitions))
    ignored = tuple(sorted(query.ignored_tables))
    if shape.check:
        reads = {}
        for table, named in query.reads.items():
            columns = frozenset(snapshot.installed.seen[table].columns if named is None else named)
            reads[table] = tuple(sorted(columns - ignore.columns_of(table)))
        basis = _basis(queries, snapshot)
        check = ReadsPlan(basis=basis, ignored_tables=ignored, shape=shape, reads=reads, views_use_now=timed)
        return Planned(check, queries)
    if drift := _drift(watches(queries).values(), snapshot):
        return Planned(RefusedPlan(shape=shape, refusal=drift), queries)
    recipes = tuple(dict.fromkeys(query.recipes))
    # Give the statement a tag of its own if no rule would find just its pages when a view or a function
    # changes.
    if not recipes or query.definitions or query.relations - {rule.table for rule in query.rules}:
        recipes += (Recipe(digest(shape.id)),)
    wide = tuple(sorted({recipe.rule for recipe in recipes}))
    basis, ages = _basis(queries, snapshot), isinstance(query, AgeingQuery)
    plan = ShapePlan(
        wide,
        basis,
        ignored,
        shape=shape,
        recipes=recipes,
        views_use_now=timed,
        ages=ages,
        is_shuffled=query.is_shuffled,
    )
    return Planned(plan, queries)


def still_valid(planned: Mapping[K, Planned], before: Snapshot, now: Snapshot) -> dict[K, Planned]:
    """The plans that are still valid in the new snapshot. No refusal is, since any change may end it."""
    if before == now:
        return dict(planned)
    redefined = {name for name, _ in before.code ^ now.code}
    return {
        key: Planned(plan, queries)
        for key, (plan, queries) in planned.items()
        if before.database == now.database
        and not isinstance(plan, RefusedPlan)
        and not (redefined and any(query.mentions(redefined) for query in queries))
        and not any(now.installed.differs(before.installed, query.relations) for query in queries)
    }


def recorded_drift(shapes: Iterable[Planned], snapshot: Snapshot) -> str | None:
    """Why recorded pages may not be cached, if so. Any broken trigger counts: they may read any table."""
    installed = snapshot.installed
    bare = [
        Watch(table, frozenset(), frozenset()) for table in installed.watches if installed.seen[table].kind
    ]
    refused = [query for plan, queries in shapes if isinstance(plan, RefusedPlan) for query in queries]
    return _drift((*bare, *watches(refused).values()), snapshot)


def _drift(needed: Iterable[Watch], snapshot: Snapshot) -> str | None:
    faults = sorted({fault for watch in needed if (fault := snapshot.installed.drift(watch))})
    more = [f"and {len(faults) - MAX_FAULTS} more"] if len(faults) > MAX_FAULTS else []
    return f"{'; '.join(faults[:MAX_FAULTS] + more)}. Run `unstale install`" if faults else None


def _basis(queries: tuple[CompiledQuery, ...], snapshot: Snapshot) -> str:
    parts = {f"{name} {snapshot.installed.fingerprints[name]}" for q in queries for name in q.relations}
    return digest("\n".join(sorted(parts | {query.definitions for query in queries})), 16)
