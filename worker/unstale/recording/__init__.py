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
from unstale.recording.asking import ask, settle
from unstale.recording.dependencies import Dependencies, declared
from unstale.recording.python import hooks
from unstale.recording.python.recorder import Recorder, is_recording, recording_to
from unstale.store.inbox import Shape
from unstale.store.operation import Operation
from unstale.store.pages import Lease
from unstale.store.plans import ReadsPlan

__all__ = ["Dependencies", "Recording", "declared", "is_recording"]


class Recording:
    """One render of one page."""

    def __init__(self, config: Map, route: Route, params: Mapping[str, str]) -> None:
        self._config, self._params = config, params
        self._not_imported = hooks.install()
        self.recorder = Recorder(keeps_values=route.record, recompute=config.record.recompute)
        self.log = self.recorder.log

    def active(self) -> AbstractContextManager[object]:
        """Entered whenever the site's code runs: under WSGI, again for each part of the body."""
        return recording_to(self.recorder)

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Refusal]:
        """Called once, when the body is whole. Under ASGI that is still inside `active`."""
        self.recorder.stop()
        self.log.partial = hooks.install() != self._not_imported
        if blind_spot := hooks.blind_spot():
            self.recorder.refuse(Reason.UNHOOKED_DRIVER, blind_spot)
        return settle(self.log, self._config, lease, self._params)

    def wrote(self, lease: Lease) -> Operation[bool]:
        """Whether the render has written to something that the map does not ignore."""
        writes = [Shape(sql, check=True) for sql in self.log.shapes("write")]
        plans, _ = yield from ask(self._config, lease.shard, writes)
        return any(isinstance(plan, ReadsPlan) and any(plan.reads.values()) for plan in plans.values())
