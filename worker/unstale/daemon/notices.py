"""What readers and the audit have noticed about routes: counted, logged, and kept for `status`."""

import logging
import time
from collections.abc import Iterable

import msgspec

from unstale.config import Map
from unstale.daemon.metrics import Metrics
from unstale.reasons import Reason
from unstale.store.inbox import WHOLE_SITE, Notice

log = logging.getLogger("unstale")

MAX_LISTED = 50
MAX_KEPT = 100
# The log gets the first few examples of one kind on one route, and then one a minute.
FIRST_EXAMPLES = 5
QUIET_SECONDS = 60


class Noticed(msgspec.Struct):
    """All the notices of one kind about one route."""

    route: str  # its id, which changes with its definition
    reason: Reason
    count: int = 0
    details: list[tuple[str, float]] = []  # each with when it was last seen
    seen: float = 0
    logged: float = 0

    @property
    def texts(self) -> list[str]:
        return [text for text, _ in self.details]

    def describe(self) -> str:
        details = (", " if self.reason.notice_lists else " ").join(self.texts)
        return f"{self.reason.meaning}: {details}. {self.reason.advice}"


def recent(noticed: Iterable[Noticed]) -> list[Noticed]:
    return [
        msgspec.structs.replace(entry, details=[(text, seen) for text, seen in entry.details if seen > since])
        for entry in noticed
        if entry.seen > (since := time.time() - entry.reason.notice_seconds)
    ]


def take_notice(noticed: list[Noticed], notice: Notice, config: Map, metrics: Metrics) -> None:
    """Adds it to `noticed`, in which the most recent comes last."""
    patterns = {route.id: route.pattern.text for route in config.routes} | {WHOLE_SITE: WHOLE_SITE}
    pattern = patterns.get(notice.route)
    if pattern is None or not notice.reason.notice_seconds:
        return
    metrics.notices.labels(pattern, notice.reason).inc()
    if notice.reason is Reason.FORGOTTEN:
        metrics.forgotten.labels(pattern).inc()

    entries = {(entry.route, entry.reason): entry for entry in recent(noticed)}
    entry = entries.pop((notice.route, notice.reason), None) or Noticed(notice.route, notice.reason)
    noticed[:] = [*entries.values(), entry][-MAX_KEPT:]
    entry.count, entry.seen = entry.count + 1, time.time()
    before, details = entry.texts, [(text, entry.seen) for text in notice.details]
    if notice.reason.notice_lists:
        entry.details = list(dict(entry.details + details).items())[:MAX_LISTED]
        due = True
    else:
        entry.details = details
        due = entry.count <= FIRST_EXAMPLES or entry.seen > entry.logged + QUIET_SECONDS
    if due and (entry.count == 1 or entry.texts != before):
        entry.logged = entry.seen
        log.warning("%s, %s: %s", pattern, entry.reason, entry.describe())
