"""Which recorded statements a stored page depends on, for `explain`."""

import math
from collections.abc import Collection

from unstale import capture
from unstale.compiler import CompiledQuery
from unstale.config import Map
from unstale.daemon.planner import Planner
from unstale.errors import Problem
from unstale.store.plans import Plan, ShapePlan
from unstale.tags import ID_LENGTH, Tag


def recorded_queries(
    config: Map, database_url: str, plans: Collection[Plan], tags: Collection[Tag]
) -> list[CompiledQuery]:
    """The statements of those plans whose rules are all among a page's tags.

    A plan holds only the ids of its rules, so its statement is compiled again, as the worker did it.
    """
    rules = {tag[:ID_LENGTH] for tag in tags}
    shapes = [plan.shape for plan in plans if isinstance(plan, ShapePlan) and rules.issuperset(plan.wide)]
    planner = Planner(config)
    planner.shapes.ask(shapes)
    with capture.connect(database_url) as conn:
        planner.refresh(conn, math.inf)
    planned = planner.shapes.planned.values()
    if len(planned) < len(shapes) or not all(queries for _, queries in planned):
        raise Problem("A table that it reads is locked or has changed, or the worker has another map")
    return sorted((queries[0] for _, queries in planned), key=lambda query: query.sql)
