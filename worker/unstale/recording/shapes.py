"""From the queries in a render log to the shapes that the worker compiles."""

from collections.abc import Mapping
from typing import NamedTuple

from unstale.config import Route
from unstale.recording.clock import is_from_clock
from unstale.recording.log import RenderLog
from unstale.store.inbox import Shape

Params = Mapping[str, object]


class ShapeRuns(NamedTuple):
    runs: dict[Shape, list[Params]]  # the values with which each shape was read
    from_clock: bool  # some value may come from the time, in a way that no shape tracks


def read_shapes(log: RenderLog, route: Route) -> ShapeRuns:
    if not route.record:
        return ShapeRuns({Shape(sql, check=True): [] for sql in log.shapes("read")}, False)
    runs: dict[Shape, list[Params]] = {}
    for query in log.queries:
        for statement in (statement for statement in query.statements if statement.kind == "read"):
            try:
                params = statement.bind(query.arguments)
            except (LookupError, TypeError):  # not known, as with `executemany`
                params = {}
            runs.setdefault(Shape(statement.shape, route.accepted_functions), []).append(params)
    return ShapeRuns(runs, is_from_clock([*runs.values()], log.began, log.ended))
