"""What a declared route's render read, and its map leaves out."""

from collections.abc import Iterable, Iterator

from unstale.store.plans import Plan


def forgotten(route: Plan, shapes: Iterable[Plan]) -> list[str]:
    """Tables, as `public.posts`, and columns, as `public.posts.title`."""
    return sorted({name for plan in shapes for name in _uncovered(route, plan)})


def _uncovered(route: Plan, plan: Plan) -> Iterator[str]:
    for table, columns in plan.reads.items():
        covering = [table] if table in route.reads else _namesakes(route, plan, table)
        if not covering:
            yield table
        elif all(route.reads[name] is not None for name in covering):
            known = {column for name in covering for column in route.reads[name] or ()}
            yield from (f"{table}.{column}" for column in columns or () if column not in known)


def _namesakes(route: Plan, plan: Plan, table: str) -> list[str]:
    """With no schema named, the site's search path may find another table than the worker's."""
    schema, _, name = table.partition(".")
    if f"{schema}.".replace('"', "") in (plan.shape.sql if plan.shape else "").replace('"', ""):
        return []
    return [other for other in route.reads if other.partition(".")[2] == name]
