"""Each request is counted once, in the process. A timer passes the counts on, so that no request waits.

They go to Redis, and to prometheus-client's default registry, which the site exposes as it likes. Only that
registry can show a reader that has lost Redis. The worker paces its refreshes by the counts in Redis.
"""

import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from unstale.config import Route
from unstale.reader.messages import Headers
from unstale.reader.response import NO_NAME, cookie_name
from unstale.reader.target import Target
from unstale.reasons import About, Bypass, Reason
from unstale.recording import unrecorded
from unstale.store import pages, traffic
from unstale.store.link import Link
from unstale.store.operation import Unavailable
from unstale.store.traffic import Met, ReaderKind, Series

REPORT_SECONDS = 1.0  # between two reports
# The first report after a quiet spell is quick, so that `explain` knows of a page that was just tried.
FIRST_REPORT_SECONDS = 0.1
MAX_PENDING = 200  # names in one report, and likewise URLs

# A valid cookie name. Any other is probably part of a value that held a semicolon, so it is not reported.
_COOKIE_NAME = re.compile(r"[\w!#$%&'*+.^`|~:@\[\]-]+", re.ASCII)

Counts = Counter[tuple[Route | None, str, str]]  # by route, result and reason


class Tally:
    """One reader's counts. Safe to share between threads."""

    def __init__(self, link: Link, reader_kind: Callable[[], ReaderKind]) -> None:
        self.release = ""  # the site's, as of the latest visitor. A new one has the worker warm it
        self._reader_kind = reader_kind
        self._link, self._lock, self._next_report = link, threading.RLock(), 0.0
        # `_counts` is never reset, so counting needs no lock. `_reported` and `_exposed` say how much of it
        # has gone to Redis and to Prometheus.
        self._counts = defaultdict[tuple[Route | None, str, str], int](int)
        self._reported, self._exposed = Counts(), Counts()
        self._named = Counter[Series]()
        self._bypasses: dict[tuple[str, bool], Met | None] = {}
        self._site_names: set[str] = set()
        _tallies.add(self)

    def hit(self, route: Route, flaw: Bypass | None = None) -> None:
        """Counts a hit. `flaw` is why the page has the short life, or was served past its life."""
        self._counts[route, "hit", flaw.reason if flaw else ""] += 1
        if flaw and flaw.detail:
            with self._lock:
                self._count_by_name(route, "hit", flaw)
        if time.monotonic() > self._next_report:
            self._report_soon()

    def count(self, result: str, target: Target | None, host: str, bypass: Bypass | None) -> None:
        """Counts a "miss" or a "bypass". `bypass` says why the page was not stored, and is None if it was."""
        route = target.route if target else None
        self._counts[route, result, bypass.reason if bypass else ""] += 1
        if bypass and bypass.reason is Reason.COOKIE and not _COOKIE_NAME.fullmatch(bypass.detail):
            bypass = Bypass(Reason.COOKIE, NO_NAME)
        with self._lock:
            if bypass and bypass.detail and bypass.reason.counted_by_name:
                self._count_by_name(route, result, bypass)
            if target and len(self._bypasses) < MAX_PENDING:
                if not bypass or bypass.reason is Reason.NEW_URL:
                    self._bypasses[target.text, False] = self._bypasses[target.text, True] = None
                elif not bypass.reason.momentary:
                    about = target.text, bypass.reason.about is About.VISITOR
                    self._bypasses[about] = Met(bypass, host, time.time())
        if time.monotonic() > self._next_report:
            self._report_soon()

    def note_site_names(self, response: Headers, looked_up: Iterable[str] = ()) -> None:
        """Notes the cookies that a response sets, and the cookies and headers that its render looked up."""
        names = {*looked_up, *(cookie_name(value) for name, value in response if name == "set-cookie")}
        with self._lock:
            if len(self._site_names) < MAX_PENDING:
                self._site_names |= names
        if names and time.monotonic() > self._next_report:
            self._report_soon()

    def report(self) -> None:
        self.expose()
        with self._lock:
            counts, self._named = self._named, Counter()
            bypasses, self._bypasses = self._bypasses, {}
            site_names, self._site_names = self._site_names, set()
            new = self._take_new(self._reported)
        for (route, result, reason), count in new.items():
            counts[Series(route.tag if route else "", result, reason)] += count
        try:
            self._link.run(pages.report_uses())
            self._link.run(traffic.report(counts, bypasses, site_names, self._reader_kind(), self.release))
        except Unavailable:
            with self._lock:
                self._reported.subtract(new)  # send them again, so that the outage shows once it is over

    def expose(self) -> None:
        with self._lock:
            new = self._take_new(self._exposed)
        for (route, result, reason), count in new.items() if _REQUESTS else ():
            _REQUESTS.labels(route.pattern.text if route else "", result, reason).inc(count)

    def _count_by_name(self, route: Route | None, result: str, bypass: Bypass) -> None:
        series = Series(route.tag if route else "", result, bypass.reason, bypass.detail[: traffic.MAX_NAME])
        if series in self._named or len(self._named) < MAX_PENDING:
            self._named[series] += 1

    def _take_new(self, passed_on: Counts) -> Counts:
        new = Counts(self._counts.copy()) - passed_on
        passed_on.update(new)
        return new

    def _report_soon(self) -> None:
        """Starts a timer for the next report. Each is a new thread, since a fork would lose a lasting one."""
        now = time.monotonic()
        self._next_report = max(now + FIRST_REPORT_SECONDS, self._next_report + REPORT_SECONDS)
        timer = threading.Timer(self._next_report - now, self.report)
        timer.name, timer.daemon = "unstale-tally", True
        # Keep the timer out of any render log. If no thread can be started, the visitor still gets their
        # page.
        with unrecorded(), suppress(RuntimeError):
            timer.start()


_tallies = WeakSet[Tally]()
_REQUESTS: Any = None

with suppress(ImportError):  # a site that exposes metrics has it
    import prometheus_client

    class _Requests(prometheus_client.Counter):
        def collect(self) -> Iterable[prometheus_client.Metric]:
            for tally in list(_tallies):
                tally.expose()
            return super().collect()

    _REQUESTS = _Requests(
        "unstale_reader_requests",
        "Requests by route pattern, result (hit, miss or bypass) and the reason for not storing.",
        ("route", "result", "reason"),
    )
