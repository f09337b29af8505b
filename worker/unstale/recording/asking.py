"""Gets the plans of a render's shapes, and asks the worker for those that it has not published."""

import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from unstale.config import Map
from unstale.store import inbox
from unstale.store.inbox import Shape
from unstale.store.keys import Shard
from unstale.store.operation import Operation, Pause
from unstale.store.plans import Plan, fetch_plans

Plans = dict[Shape, Plan | None]  # None for each that the worker has not published

WAIT_SECONDS = 2.0
# After a wait has timed out, nobody waits for this long, so that a worker that is down or full does not slow
# every request.
IMPATIENT_SECONDS = 10.0

_impatient_until: WeakKeyDictionary[Map, float] = WeakKeyDictionary()


def ask(config: Map, shard: Shard, shapes: Sequence[Shape]) -> Operation[tuple[Plans, bool]]:
    """The plans, and whether they were all there at the first look."""
    plans: Plans = {}
    began, pause = time.monotonic(), 0.0
    while wanted := [shape for shape in shapes if not plans.get(shape)]:
        if plans:  # they have been looked for already
            if not pause:
                yield from inbox.post(*wanted)
            elif time.monotonic() - began > WAIT_SECONDS:
                _impatient_until[config] = time.monotonic() + IMPATIENT_SECONDS
            if time.monotonic() < _impatient_until.get(config, 0):
                return plans, False
            yield Pause(pause := min(pause * 1.5, 0.05) or 0.005)
        plans.update(zip(wanted, (yield from fetch_plans(shard, [s.id for s in wanted])), strict=True))
    return plans, not pause
