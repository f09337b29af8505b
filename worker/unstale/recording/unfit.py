"""Tells the worker which integrations a site does without, for its log and for `status`."""

import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from unstale.config import Map
from unstale.reasons import Reason
from unstale.store.inbox import WHOLE_SITE, Notice, post
from unstale.store.operation import Operation

REPEAT_SECONDS = 60

_next_reports: WeakKeyDictionary[Map, dict[str, float]] = WeakKeyDictionary()


def report_unfit(config: Map, causes: Iterable[str]) -> Operation[None]:
    next_reports, now = _next_reports.setdefault(config, {}), time.monotonic()
    due = sorted({cause for cause in causes if now >= next_reports.get(cause, 0)})
    if due:
        next_reports.update(dict.fromkeys(due, now + REPEAT_SECONDS))
        yield from post(Notice(WHOLE_SITE, Reason.UNFIT_LIBRARY, due))
