"""What a render under a middleware depends on.

The hooks in `python/` fill a render log. The worker compiles each shape in it into a plan, and
`dependencies.decide` turns the log and the plans into tags and a lifetime, or a refusal.

Invariants:

- A page is stored only with the plan of every shape that it read, as published before its lease began.
- No value reaches Redis but as part of a tag's digest.
- Outside a render, a hook only calls what it wraps, but in `open_writes`.
- A hook that fails raises nothing in the site.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from unstale.config import Map, Route
from unstale.reasons import Bypass, Reason
from unstale.recording.asking import ask
from unstale.recording.dependencies import Dependencies, Rendered, decide, declared, left_out
from unstale.recording.log import RenderLog
from unstale.recording.python import hooks
from unstale.recording.python.hooks import follow_writes, want_for
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.recorder import running as is_recording
from unstale.recording.unfit import report_unfit
from unstale.store.inbox import Notice, post
from unstale.store.operation import Operation
from unstale.store.pages import Lease
from unstale.store.plans import followed_replicas, leave_doubt

__all__ = [
    "Dependencies",
    "Recording",
    "declared",
    "follow_writes",
    "is_recording",
    "settle",
    "unrecorded",
    "want_for",
]


def unrecorded() -> AbstractContextManager[object]:
    """A context that turns recording off, for our own work in the middle of a render."""
    return recording_to(None)


class Recording:
    """One render of one page."""

    def __init__(
        self, config: Map, route: Route, params: Mapping[str, str], *, fragment: bool = False
    ) -> None:
        self._config, self._params, self._fragment = config, params, fragment
        self._installed = hooks.install()
        self.recorder = Recorder(keeps_values=route.record, recompute=config.record.recompute)
        self.log = self.recorder.log
        self._amid_writes = fragment and hooks.may_be_amid_writes()
        self.recorder.on_stop.append(self.charge_for_absences)  # a library may be imported late

    @property
    def fault(self) -> Bypass | None:
        return self.log.fault

    def active(self) -> AbstractContextManager[object]:
        """Entered whenever the site's code runs: under WSGI, again for each part of the body."""
        return recording_to(self.recorder)

    def charge_for_absences(self) -> None:
        """Notes in the log the cost of each absent integration that every render must bear.

        Call it when the response begins, since the reader consults the log's lookups and doubts from then on.
        """
        hooks.charge_for_absences(self.recorder)

    def stop(self) -> None:
        """Finishes the log. It is safe to call again."""
        self.recorder.stop()

    def dependencies(self, lease: Lease) -> Operation[Dependencies | Bypass]:
        """Called once, when the body is whole. Under ASGI that is still inside `active`."""
        log = self.recorder.stop()
        log.partial = hooks.install() != self._installed
        if self._fragment and lease.plan.reads and not log.shapes("read"):
            log.doubts[Reason.NO_SQL] = "so the fragment shows what was read before it began"
            if self._amid_writes:
                self.recorder.refuse(Reason.UNCOMMITTED)
        return settle(log, self._config, lease, self._params, list(hooks.absent.values()))


def settle(
    log: RenderLog, config: Map, lease: Lease, params: Mapping[str, str], unfit: Sequence[str] = ()
) -> Operation[Dependencies | Bypass]:
    """Fetches the plans that `decide` needs, calls it, and reports to the worker what it found.

    `unfit` holds the cause of each absent integration, whether or not this render used its library.
    """
    paid = [
        found[Reason.UNFIT_LIBRARY] for found in (log.refusals, log.doubts) if Reason.UNFIT_LIBRARY in found
    ]
    if unfit or paid:
        yield from report_unfit(config, [*unfit, *paid])
    named = config.replicas and any(view.replica for view in log.connections)
    page = Rendered(log, config, lease, params, (yield from followed_replicas(lease.shard)) if named else ())
    plans, in_time = yield from ask(config, lease.shard, page.plans_needed())
    found = decide(page, plans)
    if isinstance(found, Bypass):
        if found.reason == Reason.FORGOTTEN:
            yield from post(Notice(page.route.id, Reason.FORGOTTEN, left_out(page, plans)))
    elif found.shapes and not in_time:  # the worker was not yet looking for changes to what it read
        return Bypass(Reason.LEARNING)
    elif found.doubt:
        yield from leave_doubt(lease.address, found.doubt, min(found.ttl, found.within))
    return found
