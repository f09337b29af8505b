"""From a render log to what its page depends on. Nothing here does any I/O."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.reasons import Bypass, Reason
from unstale.recording.asking import Plans
from unstale.recording.calls import in_api
from unstale.recording.clock import holds_today, next_midnight_anywhere
from unstale.recording.coverage import forgotten, ignored_tables, overlaps
from unstale.recording.log import RenderLog
from unstale.recording.shapes import Params, ShapeRuns, read_shapes
from unstale.recording.source import USES_NOW, mismatches
from unstale.store.inbox import Shape
from unstale.store.pages import Lease
from unstale.store.plans import Plan, ReadsPlan, RefusedPlan, ShapePlan
from unstale.tags import Tag, page_tags

MAX_SHAPES = 300
MAX_RUNS = 200  # of one shape. Past that, the page depends on it whatever the values
MAX_TAGS = 1000
SHORT_TTL = 30.0  # or max_staleness, if that is less
# The render used a signature that expires, or a missing hook may have hidden one.
_MAY_BE_SIGNED = (Reason.SIGNATURE, Reason.UNFIT_LIBRARY, Reason.UNCHECKED)


class Dependencies(NamedTuple):
    tags: Collection[Tag]
    shapes: Collection[str]  # the ids of the recorded plans that made some of the tags
    ttl: float
    doubt: Bypass | None = None  # why the page's life is less than the route's
    within: float = math.inf  # seconds from the render's start to the first time ahead that it read


@dataclass(frozen=True)
class Rendered:
    """A finished render, and what it is judged against."""

    log: RenderLog
    config: Map
    lease: Lease
    params: Mapping[str, str]
    replicas: Collection[str] = ()  # when each of those that the worker follows started

    @property
    def route(self) -> Route:
        return self.lease.address.route

    @cached_property
    def read(self) -> ShapeRuns:
        return read_shapes(self.log, self.route)

    @cached_property
    def faults(self) -> list[Bypass]:
        return list(_faults(self))

    @cached_property
    def obstacle(self) -> Bypass | None:
        """What stops the page from being stored, whatever the plans say."""
        found = (fault for fault in self.faults if self.route.record or not fault.reason.reads_cover_it)
        return next(found, None)

    @cached_property
    def writes(self) -> list[Shape]:
        """The writes to check. With `reads`, only uncommitted ones: a commit fires the trigger as usual."""
        shapes = self.log.shapes("write", only_uncommitted=not self.route.record)
        return [Shape(sql, check=True, write=True) for sql in shapes[:MAX_SHAPES]]

    def plans_needed(self) -> list[Shape]:
        return [] if self.obstacle else [*self.read.runs][:MAX_SHAPES] + self.writes


def declared(lease: Lease, params: Mapping[str, str]) -> Dependencies:
    """What the map says, which is all that can be known with no log."""
    return Dependencies(page_tags(lease.plan.recipes, params), (), lease.address.route.ttl)


def decide(page: Rendered, plans: Plans) -> Dependencies | Bypass:
    if obstacle := page.obstacle:
        return obstacle
    route, found = page.route, declared(page.lease, page.params)
    if _clock_stood_still(page, plans):
        return Bypass(Reason.FROZEN_CLOCK)
    if refusal := _recorded_refusal(plans.values()) if route.record else _declared_refusal(page, plans):
        return refusal
    if route.record:
        runs = page.read.runs
        found = Dependencies({*found.tags, *_tags(runs, plans)}, [shape.id for shape in runs], route.ttl)
    if doubt := _unaccepted_doubt(page, plans):
        found = found._replace(ttl=min(found.ttl, SHORT_TTL, page.config.short_life), doubt=doubt)
    end, detail = min((page.log.expires or math.inf, ""), (_midnight(page), "the end of a date that it sent"))
    within = end - page.log.began
    if within <= 0.001:
        return Bypass(Reason.OVERTAKEN)
    return found._replace(
        within=within, doubt=Bypass(Reason.TIME_AHEAD, detail) if within < found.ttl else found.doubt
    )


def _midnight(page: Rendered) -> float:
    """If a statement held a date near today's, the next midnight, when the site would send another."""
    log = page.log
    if not holds_today([*page.read.runs.values()], log.began):
        return math.inf
    # We do not know the time zones of an API that the render called.
    return log.midnight if log.midnight and not log.calls else next_midnight_anywhere(log.began)


def _faults(page: Rendered) -> Iterator[Bypass]:
    log, route = page.log, page.route
    yield from (Bypass(*refusal) for refusal in list(log.refusals.items()))
    yield from (Bypass(Reason.UNTRACKED_SQL, what) for what in log.shapes("opaque"))
    if len(page.read.runs) + len(page.writes) > MAX_SHAPES:
        yield Bypass(Reason.UNTRACKED_SQL, f"more than {MAX_SHAPES} different statements")
    for view in log.connections:
        for reason, detail in mismatches(view, page.lease.plan.database, page.replicas):
            yield Bypass(reason, in_api(detail, view.api))
    if any(query.uncommitted and {s.kind for s in query.statements} != {"write"} for query in log.queries):
        yield Bypass(Reason.UNCOMMITTED)  # as by MERGE, where we cannot tell what it changed
    if route.record and log.partial:
        yield Bypass(Reason.LEARNING, "a library was imported during the render")
    # A call to a followed API that brought no SQL has left a doubt, which gives the page the short life.
    if route.record and not (page.read.runs or log.prefetch or log.prerendered or log.calls):
        service = log.doubts.get(Reason.SERVICE)
        yield Bypass(Reason.NO_SQL) if service is None else Bypass(Reason.UNFOLLOWED, service)


def _clock_stood_still(page: Rendered, plans: Plans) -> bool:
    """Whether the render used now() in a transaction that began before it.

    now() is the transaction's start, which is then older than the lease. A row whose time came between the
    two would be missed.
    """
    if "now" in page.route.accept or not any(view.head_start for view in page.log.connections):
        return False
    in_views = any(isinstance(plan, ShapePlan | ReadsPlan) and plan.views_use_now for plan in plans.values())
    return in_views or any(map(USES_NOW.search, page.log.shapes("read")))


def _recorded_refusal(plans: Collection[Plan | None]) -> Bypass | None:
    for plan in plans:
        if isinstance(plan, RefusedPlan):
            return Bypass(Reason.LEARNING if plan.passing else Reason.UNTRACKED_SQL, plan.refusal)
        if isinstance(plan, ReadsPlan) and (tables := [name for name in plan.reads if plan.reads[name]]):
            return Bypass(Reason.WRITES, _written(plan, tables[0]))  # the next render may write nothing
    return None if all(plans) else Bypass(Reason.LEARNING)


def _written(write: ReadsPlan, table: str) -> str:
    """As `[record] ignore` would name it: the columns that an UPDATE sets, or else the table."""
    if write.shape.sql.startswith("select * "):
        return table
    return ", ".join(f"{table}.{column}" for column in write.reads[table])


def left_out(page: Rendered, plans: Plans) -> list[str]:
    """What a declared route's render read, and its queries do not."""
    return forgotten(page.lease.plan, map(plans.get, page.read.runs))


def _declared_refusal(page: Rendered, plans: Plans) -> Bypass | None:
    if names := left_out(page, plans):
        return Bypass(Reason.FORGOTTEN, ", ".join(names))
    if any(overlaps(page.lease.plan, plans[shape]) for shape in page.writes):
        return Bypass(Reason.UNCOMMITTED)
    return None


def _unaccepted_doubt(page: Rendered, plans: Plans) -> Bypass | None:
    if page.route.trusts_signatures:
        return None
    doubts = _doubts(page, plans)
    if page.route.may_lag:  # old news does no harm there, but an expired link does
        doubts = (doubt for doubt in doubts if doubt.reason in _MAY_BE_SIGNED)
    return next(doubts, None)


def _doubts(page: Rendered, plans: Plans) -> Iterator[Bypass]:
    """The reasons to keep the page only briefly."""
    yield from page.faults
    for reason, detail in list(page.log.doubts.items()):
        if reason != Reason.CLOCK or "now" not in page.route.accept:
            yield Bypass(reason, detail)
    if tables := ignored_tables(page.lease.plan, map(plans.get, page.read.runs)):
        yield Bypass(Reason.IGNORED_TABLE, ", ".join(tables))
    ages = any(isinstance(plan, ShapePlan) and plan.ages for plan in plans.values())
    if (page.read.from_clock or ages) and "now" not in page.route.accept:
        yield Bypass(Reason.CLOCK)
    if any(isinstance(plan, ShapePlan) and plan.is_shuffled for plan in plans.values()):
        yield Bypass(Reason.RANDOM)
    if page.log.partial or any(not p or (isinstance(p, RefusedPlan) and p.passing) for p in plans.values()):
        yield Bypass(Reason.UNCHECKED)


def _tags(runs: Mapping[Shape, list[Params]], plans: Plans) -> set[Tag]:
    """The tags of all the shapes. Past MAX_TAGS, the shapes with the most tags get wide ones instead."""
    exact = []
    for shape, plan in plans.items():
        if isinstance(plan, ShapePlan):
            values = runs[shape] if len(runs[shape]) <= MAX_RUNS else [{}]
            exact.append((plan, {tag for params in values for tag in page_tags(plan.recipes, params)}))
    tags: set[Tag] = set()
    for plan, own in sorted(exact, key=lambda found: len(found[1])):
        tags |= own if len(tags) + len(own) <= MAX_TAGS else page_tags(plan.recipes, {})
    return tags
