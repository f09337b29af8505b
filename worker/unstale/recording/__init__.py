"""What a render under a middleware depends on.

The hooks in `python/` fill a render log. The worker compiles each shape in it into a plan, and
`dependencies.decide` turns the log and the plans into tags and a lifetime, or a refusal.

Invariants:

- A page is stored only with the plan of every shape that it read, as published before its lease began.
- No value reaches Redis but as part of a tag's digest.
- Outside a render, a hook only calls what it wraps. A hook that fails raises nothing in the site.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from unstale.config import Map, Route
from unstale.reasons import Reason, Refusal
from unstale.recording.asking import ask
from unstale.recording.coverage import forgotten
from unstale.recording.dependencies import Dependencies, decide, declared, plans_needed
from unstale.recording.python.hooks import blind_spot, install
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.recorder import running as is_recording
from unstale.recording.shapes import read_shapes
from unstale.store.inbox import Notice, Shape, post
from unstale.store.operation import Operation
from unstale.store.pages import Lease
from unstale.store.plans import ReadsPlan, leave_doubt

__all__ = ["Dependencies", "Recording", "declared", "install", "is_recording"]


class Recording:
    """One render of one page."""

    def __init__(self, config: Map, route: Route, params: Mapping[str, str]) -> None:
        self._config, self._params = config, params
        self._not_imported = install()
        self.recorder = Recorder(keeps_values=route.record, recompute=config.record.recompute)
        self.log = self.recorder.log

    def active(self) -> AbstractContextManager[object]:
        """Entered whenever the site's code runs: under WSGI, again for each part of the body."""
        return recording_to(self.recorder)

    def stop(self) -> None:
        """Finishes the log. It is safe to call again."""
        self.recorder.stop()

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Refusal]:
        """Called once, when the body is whole. Under ASGI that is still inside `active`."""
        log, config = self.recorder.stop(), self._config
        log.partial = install() != self._not_imported
        if unhooked := blind_spot():
            self.recorder.refuse(Reason.UNHOOKED_DRIVER, unhooked)
        read = read_shapes(log, lease.address.route)
        plans, in_time = yield from ask(config, lease.shard, plans_needed(log, read, config, lease))
        found = decide(log, read, config, lease, self._params, plans)
        if isinstance(found, Refusal):
            if found.reason == Reason.FORGOTTEN:
                yield from post(
                    Notice(lease.address.route.id, Reason.FORGOTTEN, forgotten(lease.plan, plans.values()))
                )
        elif found.shapes and not in_time:  # the worker was not yet looking for changes to what it read
            return Refusal(Reason.LEARNING)
        elif found.doubt:
            yield from leave_doubt(lease.address, found.doubt, found.ttl)
        return found

    def wrote(self, lease: Lease) -> Operation[bool]:
        """Whether the render has written to something that the map does not ignore."""
        writes = [Shape(sql, check=True) for sql in self.log.shapes("write")]
        plans, _ = yield from ask(self._config, lease.shard, writes)
        return any(isinstance(plan, ReadsPlan) and any(plan.reads.values()) for plan in plans.values())
