"""The I/O around `decide`: it gets the plans, and asks the worker for those that are not published yet."""

import time
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from unstale.config import Map
from unstale.reasons import Reason, Refusal
from unstale.recording.coverage import forgotten
from unstale.recording.dependencies import Dependencies, decide, plans_needed
from unstale.recording.log import RenderLog
from unstale.store import inbox
from unstale.store.inbox import Forgotten, Shape
from unstale.store.keys import Shard
from unstale.store.operation import Operation, Pause
from unstale.store.pages import Lease
from unstale.store.plans import Plan, fetch_plans, leave_doubt

WAIT_SECONDS = 2.0
IMPATIENT_SECONDS = 10.0

_impatient_until: WeakKeyDictionary[Map, float] = WeakKeyDictionary()


def settle(
    log: RenderLog, config: Map, lease: Lease, params: Mapping[str, str]
) -> Operation[Dependencies | Refusal]:
    plans, in_time = yield from ask(config, lease.shard, plans_needed(log, config, lease))
    found = decide(log, config, lease, params, plans)
    if isinstance(found, Refusal):
        if found.reason == Reason.FORGOTTEN:
            yield from inbox.post(Forgotten(lease.address.route.id, forgotten(lease.plan, plans.values())))
    elif found.shapes and not in_time:  # the worker was not yet looking for changes to what it read
        return Refusal(Reason.LEARNING)
    elif found.doubt:
        yield from leave_doubt(lease.address, found.doubt, found.ttl)
    return found


def ask(
    config: Map, shard: Shard, shapes: Sequence[Shape]
) -> Operation[tuple[dict[Shape, Plan | None], bool]]:
    """The plans, and whether they were all there at the first look."""
    plans: dict[Shape, Plan | None] = dict.fromkeys(shapes)
    if not (missing := (yield from _fetch_missing(shard, plans))):
        return plans, True
    yield from inbox.post(*missing)
    began, pause = time.monotonic(), 0.005
    while missing and time.monotonic() >= _impatient_until.get(config, 0):
        yield Pause(pause)
        pause = min(pause * 1.5, 0.05)
        missing = yield from _fetch_missing(shard, plans)
        if missing and time.monotonic() - began > WAIT_SECONDS:
            # The worker is down or full. That must not slow every request.
            _impatient_until[config] = time.monotonic() + IMPATIENT_SECONDS
    return plans, False


def _fetch_missing(shard: Shard, plans: dict[Shape, Plan | None]) -> Operation[list[Shape]]:
    if missing := [shape for shape, plan in plans.items() if not plan]:
        plans.update(zip(missing, (yield from fetch_plans(shard, [s.id for s in missing])), strict=True))
    return [shape for shape in missing if not plans[shape]]
