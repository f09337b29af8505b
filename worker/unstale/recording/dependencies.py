"""From a render log to what its page depends on. Nothing here does any I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from unstale.config import Map
from unstale.reasons import SKIP_SECONDS, Reason, Refusal
from unstale.recording.asking import Plans
from unstale.recording.coverage import forgotten
from unstale.recording.log import RenderLog
from unstale.recording.shapes import Params, ShapeRuns
from unstale.recording.source import mismatch
from unstale.store.inbox import Shape
from unstale.store.pages import Lease
from unstale.store.plans import Plan, ReadsPlan, RefusedPlan, ShapePlan
from unstale.tags import Tag, page_tags

MAX_SHAPES = 300
MAX_RUNS = 200  # of one shape. Past that, the page depends on it whatever the values
MAX_TAGS = 1000
SHORT_TTL = 30.0  # or max_staleness, if that is less


class Dependencies(NamedTuple):
    tags: Collection[Tag]
    shapes: Collection[str]  # the ids of the recorded plans that made some of the tags
    ttl: float
    doubt: Refusal | None = None  # why `ttl` is less than the route's


def declared(lease: Lease, params: Mapping[str, str]) -> Dependencies:
    """What the map says, which is all that can be known with no log."""
    return Dependencies(page_tags(lease.plan.recipes, params), (), lease.address.route.ttl)


def plans_needed(log: RenderLog, read: ShapeRuns, config: Map, lease: Lease) -> list[Shape]:
    if not lease.address.route.record:
        return list(read.runs)[:MAX_SHAPES]
    writes = [Shape(sql, check=True) for sql in log.shapes("write")]
    return [] if _obstacle(log, config, lease) else [*read.runs, *writes]


def decide(
    log: RenderLog, read: ShapeRuns, config: Map, lease: Lease, params: Mapping[str, str], plans: Plans
) -> Dependencies | Refusal:
    route, found = lease.address.route, declared(lease, params)
    doubts = [Refusal(*doubt) for doubt in log.doubts.items() if route.record]
    if log.address and "address" not in route.accept:
        return Refusal(Reason.ADDRESS, seconds=SKIP_SECONDS)
    for reason in log.refusals.keys() - {Reason.UNHOOKED_DRIVER, Reason.UNTRACKED_SQL, Reason.OLD_SESSION}:
        return Refusal(reason, log.refusals[reason], SKIP_SECONDS)
    if not route.record:
        if names := forgotten(lease.plan, plans.values()):
            return Refusal(Reason.FORGOTTEN, ", ".join(names), SKIP_SECONDS)
        if log.partial or any(not p or (isinstance(p, RefusedPlan) and p.passing) for p in plans.values()):
            doubts.append(Refusal(Reason.UNCHECKED))
    elif refusal := _obstacle(log, config, lease) or _plans_refusal(plans.values()):
        return refusal
    else:
        found = Dependencies({*found.tags, *_tags(read.runs, plans)}, [s.id for s in read.runs], route.ttl)
        if read.from_clock and "now" not in route.accept:
            doubts.append(Refusal(Reason.CLOCK))
    return (
        found._replace(ttl=min(found.ttl, SHORT_TTL, config.short_life), doubt=doubts[0]) if doubts else found
    )


def _obstacle(log: RenderLog, config: Map, lease: Lease) -> Refusal | None:
    """What stops a recorded page from being stored, whatever the plans say."""
    if log.partial:
        return Refusal(Reason.LEARNING, "a database library was imported during the render")
    found = [Refusal(*refusal) for refusal in log.refusals.items()]
    found += [Refusal(Reason.UNTRACKED_SQL, what) for what in log.shapes("opaque")]
    if len(reads := log.shapes("read")) + len(log.shapes("write")) > MAX_SHAPES:
        found.append(Refusal(Reason.UNTRACKED_SQL, f"more than {MAX_SHAPES} different statements"))
    found += filter(None, (mismatch(v, lease.plan.database, bool(config.replicas)) for v in log.connections))
    found += [] if reads else [Refusal(Reason.NO_SQL)]
    return found[0]._replace(seconds=SKIP_SECONDS) if found else None


def _plans_refusal(plans: Collection[Plan | None]) -> Refusal | None:
    for plan in plans:
        if isinstance(plan, RefusedPlan):
            return Refusal(Reason.UNTRACKED_SQL, plan.refusal, 0 if plan.passing else SKIP_SECONDS)
        if isinstance(plan, ReadsPlan) and (tables := [name for name in plan.reads if plan.reads[name]]):
            return Refusal(Reason.WRITES, tables[0])  # the next render may have nothing left to write
    return None if all(plans) else Refusal(Reason.LEARNING)


def _tags(runs: Mapping[Shape, list[Params]], plans: Plans) -> set[Tag]:
    """The shapes with the fewest tags keep them. When there is no more room, the others widen."""
    exact = []
    for shape, plan in plans.items():
        if isinstance(plan, ShapePlan):
            values = runs[shape] if len(runs[shape]) <= MAX_RUNS else [{}]
            exact.append((plan, {tag for params in values for tag in page_tags(plan.recipes, params)}))
    tags: set[Tag] = set()
    for plan, own in sorted(exact, key=lambda found: len(found[1])):
        tags |= own if len(tags) + len(own) <= MAX_TAGS else page_tags(plan.recipes, {})
    return tags
