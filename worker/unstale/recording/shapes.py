"""From the queries in a render log to the shapes that the worker compiles."""

from collections.abc import Mapping
from typing import NamedTuple

from unstale.config import Route
from unstale.recording.clock import MAX_SKEW_SECONDS, is_from_clock, present_as_sql
from unstale.recording.log import Query, RenderLog
from unstale.recording.statements import Statement, put_sql
from unstale.store.inbox import Shape

Params = Mapping[str, object]


class ShapeRuns(NamedTuple):
    runs: dict[Shape, list[Params]]  # the values with which each shape was read
    from_clock: bool  # some value may come from the time, in a way that no shape tracks


def read_shapes(log: RenderLog, route: Route) -> ShapeRuns:
    clocks_agree = all(abs(view.skew) <= MAX_SKEW_SECONDS for view in log.connections)
    runs: dict[tuple[str, bool], list[Params]] = {}
    unused: dict[tuple[str, bool], set[int]] = {}
    from_clock = False
    for query in log.queries:
        # The span of the render that sent the statement comes first. Its callers' spans count too, since one
        # may have passed its own time in the call.
        spans = [*query.spans, (log.began, log.ended)]
        began = spans[0][0]
        for statement in (statement for statement in query.statements if statement.kind == "read"):
            params = _values(statement, query) if route.record else {}
            clocks = present_as_sql(params, began, query.at, route.ttl) if clocks_agree else {}
            key = put_sql(statement.shape, clocks), bool(clocks)
            untracked = {name: params[name] for name in params if name not in clocks}
            runs.setdefault(key, []).append(untracked)
            from_clock = from_clock or any(is_from_clock(untracked, *span) for span in spans)
            # A column counts for every run of a shape if any run used it, so a page has few shapes.
            own = query.unused if len(query.statements) == 1 else ()
            unused.setdefault(key, set(own)).intersection_update(own)
    accept = route.accepted_functions if route.record else ()
    shapes = {
        Shape(sql, accept, not route.record, tuple(sorted(unused[sql, clock])), clock): values
        for (sql, clock), values in runs.items()
    }
    return ShapeRuns(shapes, from_clock)


def _values(statement: Statement, query: Query) -> Params:
    try:
        return statement.bind(query.arguments)
    except (LookupError, TypeError):  # not known, as with `executemany`
        return {}
