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

WAIT_SECONDS = 2.0
IMPATIENT_SECONDS = 10.0

_impatient_until: WeakKeyDictionary[Map, float] = WeakKeyDictionary()


def ask(config: Map, shard: Shard, shapes: Sequence[Shape]) -> Operation[tuple[dict[Shape, Plan], bool]]:
    """The plans that could be had, and whether they were all there at the first look."""
    plans: dict[Shape, Plan] = {}
    if not (missing := (yield from _fetch(shard, shapes, plans))):
        return plans, True
    yield from inbox.post(*missing)
    began, pause = time.monotonic(), 0.005
    while missing and time.monotonic() >= _impatient_until.get(config, 0):
        yield Pause(pause)
        pause = min(pause * 1.5, 0.05)
        missing = yield from _fetch(shard, missing, plans)
        if missing and time.monotonic() - began > WAIT_SECONDS:
            # The worker is down or full. That must not slow every request.
            _impatient_until[config] = time.monotonic() + IMPATIENT_SECONDS
    return plans, False


def _fetch(shard: Shard, shapes: Sequence[Shape], plans: dict[Shape, Plan]) -> Operation[list[Shape]]:
    found = (yield from fetch_plans(shard, [shape.id for shape in shapes])) if shapes else []
    plans |= {shape: plan for shape, plan in zip(shapes, found, strict=True) if plan}
    return [shape for shape in shapes if shape not in plans]
