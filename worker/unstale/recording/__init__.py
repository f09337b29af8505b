"""What a render under a middleware depends on.

`hooks` put the site's statements on a `tape`, as shapes and values. The worker compiles each shape into
a plan, and the plans turn the values into tags.

Invariants:

- A page is stored only with the plan of every shape that it read, as published before its lease began.
- No value leaves the process but as part of a tag's digest.
- Outside a render, a hook only calls what it wraps.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.reasons import SKIP_SECONDS, Reason, Refusal
from unstale.recording.asking import ask
from unstale.recording.coverage import forgotten
from unstale.recording.python import hooks
from unstale.recording.python.drivers import unhooked_connections
from unstale.recording.python.wrapping import playing
from unstale.recording.source import mismatch
from unstale.recording.tape import MAX_RUNS, Params, Tape, current
from unstale.store import inbox
from unstale.store.inbox import Forgotten, Shape
from unstale.store.operation import Operation
from unstale.store.pages import Lease
from unstale.store.plans import ReadsPlan, RefusedPlan, ShapePlan, leave_doubt
from unstale.tags import Tag, page_tags

MAX_TAGS = 1000
SHORT_TTL = 30.0  # or max_staleness, if that is less


class Dependencies(NamedTuple):
    tags: Collection[Tag]
    shapes: Collection[str]  # the ids of the recorded plans that made some of the tags
    ttl: float


def declared(lease: Lease, params: Mapping[str, str]) -> Dependencies:
    """What the map says, which is all that the proxy can know."""
    return Dependencies(page_tags(lease.plan.recipes, params), (), lease.address.route.ttl)


def is_recording() -> bool:
    """Whether the caller is inside a render that may be stored."""
    return current.get() is not None


class Recording:
    """One render of one page."""

    def __init__(self, config: Map, route: Route, params: Mapping[str, str]) -> None:
        self._config, self._route, self._params = config, route, params
        self._unhooked = hooks.install()
        self._tape = Tape(whole=route.record, recompute=config.record.recompute)

    def active(self) -> AbstractContextManager[object]:
        """Entered whenever the site's code runs: under WSGI, again for each part of the body."""
        return playing(self._tape)

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Refusal]:
        """Called once, when the body is whole. Under ASGI that is still inside `active`."""
        self._tape.stop()
        return self._recorded(lease) if self._route.record else self._checked(lease)

    def wrote(self, lease: Lease) -> Operation[bool]:
        """Whether the render has written to something that the map does not ignore."""
        writes = [Shape(sql, check=True) for sql in list(self._tape.writes)]
        plans, _ = yield from ask(self._config, lease.shard, writes)
        return any(isinstance(plan, ReadsPlan) and any(plan.reads.values()) for plan in plans.values())

    def _checked(self, lease: Lease) -> Operation[Dependencies | Refusal]:
        shapes = [Shape(sql, check=True) for sql in list(self._tape.reads)]
        plans, _ = yield from ask(self._config, lease.shard, shapes)
        if names := forgotten(lease.plan, plans.values()):
            yield from inbox.post(Forgotten(self._route.id, names[: inbox.MAX_FORGOTTEN]))
            return Refusal(Reason.FORGOTTEN, ", ".join(names[: inbox.MAX_FORGOTTEN]), SKIP_SECONDS)
        found = declared(lease, self._params)
        if (
            sum(not (isinstance(plan, RefusedPlan) and plan.passing) for plan in plans.values()) < len(shapes)
            or hooks.install() != self._unhooked
        ):
            return (yield from self._doubt(lease, found, Refusal(Reason.UNCHECKED)))
        return found

    def _recorded(self, lease: Lease) -> Operation[Dependencies | Refusal]:
        tape, accept = self._tape, tuple(sorted(self._route.accept))
        if hooks.install() != self._unhooked:
            return Refusal(Reason.LEARNING, "a database library was imported during the render")
        if blind := self._blind(lease):
            return blind._replace(seconds=SKIP_SECONDS)
        reads = {Shape(sql, accept): runs for sql, runs in list(tape.reads.items())}
        writes = [Shape(sql, check=True) for sql in list(tape.writes)]
        plans, in_time = yield from ask(self._config, lease.shard, [*reads, *writes])
        for plan in plans.values():
            if isinstance(plan, RefusedPlan):
                return Refusal(Reason.UNTRACKED_SQL, plan.refusal, 0 if plan.passing else SKIP_SECONDS)
            if isinstance(plan, ReadsPlan) and (
                tables := [table for table, columns in plan.reads.items() if columns]
            ):
                return Refusal(Reason.WRITES, tables[0])  # the next render may have nothing left to write
        if not in_time:
            return Refusal(Reason.LEARNING)
        ran = [(plan, reads[shape]) for shape, plan in plans.items() if isinstance(plan, ShapePlan)]
        tags = {*declared(lease, self._params).tags, *_tags(ran)}
        found = Dependencies(tags, [shape.id for shape in reads], self._route.ttl)
        for reason, detail in list(tape.doubts.items()):
            if reason != Reason.CLOCK or "now" not in accept:
                return (yield from self._doubt(lease, found, Refusal(reason, detail)))
        return found

    def _blind(self, lease: Lease) -> Refusal | None:
        tape = self._tape
        if hooks.failed:
            return Refusal(Reason.UNHOOKED_DRIVER, f"this version of {hooks.failed[0]}")
        if any(not conn.closed for conn in list(unhooked_connections)):
            return Refusal(Reason.UNHOOKED_DRIVER, "psycopg2 with no ORM")
        if tape.blind or not tape.reads:
            return tape.blind or Refusal(Reason.NO_SQL)
        faults = (mismatch(v, lease.plan.database, replicas=bool(self._config.replicas)) for v in tape.views)
        return next(filter(None, faults), None)

    def _doubt(self, lease: Lease, found: Dependencies, doubt: Refusal) -> Operation[Dependencies]:
        ttl = min(found.ttl, SHORT_TTL, self._config.max_staleness or SHORT_TTL)
        yield from leave_doubt(lease.address, doubt, ttl)
        return found._replace(ttl=ttl)


def _tags(reads: Sequence[tuple[ShapePlan, Sequence[Params]]]) -> set[Tag]:
    """The shapes with the fewest tags keep them. When there is no more room, the others widen."""
    exact = [
        (plan, {tag for params in runs for tag in page_tags(plan.recipes, params)}, len(runs) <= MAX_RUNS)
        for plan, runs in reads
    ]
    tags: set[Tag] = set()
    for plan, own, complete in sorted(exact, key=lambda found: len(found[1])):
        fits = complete and len(tags) + len(own) <= MAX_TAGS
        tags |= own if fits else page_tags(plan.recipes, {})
    return tags
