"""Compares what a render read with what its route declares in `reads`."""

from collections.abc import Iterable, Iterator

from unstale.store.inbox import MAX_DETAILS
from unstale.store.plans import Plan, ReadsPlan, RefusedPlan, RoutePlan, StatementPlan


def forgotten(route: RoutePlan, shapes: Iterable[Plan | None]) -> list[str]:
    """What the render read and `reads` leaves out, as `public.posts` or `public.posts.title`."""
    checked = (plan for plan in shapes if isinstance(plan, ReadsPlan | RefusedPlan))
    return sorted({name for plan in checked for name in _uncovered(route, plan)})[:MAX_DETAILS]


def ignored_tables(route: RoutePlan, shapes: Iterable[Plan | None]) -> list[str]:
    """The tables that were read, and that `[record]` leaves out. A change to one would not drop the page."""
    read = {table for plan in shapes if isinstance(plan, StatementPlan) for table in plan.ignored_tables}
    # A route's own queries are followed in spite of `ignore`. We do not know which columns of an ignored
    # table the render used, so only a query of all of them is sure to cover it.
    covered = {table for table, columns in route.reads.items() if columns is None}
    return sorted(read - covered)[:MAX_DETAILS]


def _uncovered(route: RoutePlan, plan: ReadsPlan | RefusedPlan) -> Iterator[str]:
    reads = plan.reads if isinstance(plan, ReadsPlan) else dict.fromkeys(plan.tables, ())
    for table, columns in reads.items():
        covering = [table] if table in route.reads else _namesakes(route, plan, table)
        if not covering:
            yield table
        elif all(route.reads[name] is not None for name in covering):
            known = {column for name in covering for column in route.reads[name] or ()}
            yield from (f"{table}.{column}" for column in columns if column not in known)


def _namesakes(route: RoutePlan, plan: ReadsPlan | RefusedPlan, table: str) -> list[str]:
    """The route's tables of the same name in any schema, if the statement does not name the table's schema.

    The site's search path may then find another table than the worker's does.
    """
    schema, _, name = table.partition(".")
    if f"{schema}.".replace('"', "") in (plan.shape.sql if plan.shape else "").replace('"', ""):
        return []
    return [other for other in route.reads if other.partition(".")[2] == name]


def overlaps(route: RoutePlan, write: Plan | None) -> bool:
    """Whether a write may have changed something that the route reads."""
    if not isinstance(write, ReadsPlan):
        return True
    whole_rows = write.shape.sql.startswith("select * ")  # as for an INSERT, which changes even a count
    return any(
        whole_rows or (read := route.reads[name]) is None or not set(read).isdisjoint(columns)
        for table, columns in write.reads.items()
        for name in ([table] if table in route.reads else _namesakes(route, write, table))
        if columns
    )
