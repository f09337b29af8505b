"""How fast the site may be asked for refreshes. The site's visitors come first. Nothing here does any I/O.

- Refreshes never outnumber hits. Each hit spared the site a render, so it never does more than with no cache.
- That holds from second to second too, but on a quiet site, which may be asked a few times a second.
- Starts are evenly spaced. In a burst they would queue up at a site with few processes, ahead of visitors.
- While most requests go to the site, as after a deploy, there is one refresh at a time.
- A slow answer halves how many run at once. A failure pauses them, for longer each time.
"""

import math
from collections import deque
from typing import NamedTuple

from unstale.store.queue import Demand

WINDOW_SECONDS = 1.0  # readers report this often
SHARE_OF_HITS = 0.75  # less than all, since the counts lag a second behind
FIRST_PAUSE_SECONDS = 1.0
MAX_PAUSE_SECONDS = 10.0
SLOW_FACTOR, SLOW_MARGIN_SECONDS = 2, 0.02  # an answer is slow by these, against the page's last render


class _Report(NamedTuple):
    time: float
    hits: int
    trips: int


class Pace:
    """Times are in seconds, by any one clock."""

    def __init__(self, most: int) -> None:
        """`most` is the map's `background_renders`."""
        self.failures = 0  # in a row
        self._most, self._at_once, self._running = most, 1, 0
        self._demand: Demand | None = None
        self._reports = deque[_Report]()
        self._paused_until, self._last_start = 0.0, -math.inf

    def observe(self, demand: Demand, now: float) -> None:
        before, self._demand = self._demand, demand
        if before and (demand.hits > before.hits or demand.trips > before.trips):
            hits, trips = max(demand.hits - before.hits, 0), max(demand.trips - before.trips, 0)
            self._reports.append(_Report(now, hits, trips))
        while self._reports and self._reports[0].time < now - WINDOW_SECONDS:
            self._reports.popleft()

    def seconds_to_wait(self, now: float) -> float:
        """Seconds until another refresh may start.

        Infinite if that takes more hits, or the end of a refresh.
        """
        if not self._demand or self._demand.refreshes + self._running >= self._demand.hits:
            return math.inf
        hits = sum(report.hits for report in self._reports)
        trips = sum(report.trips for report in self._reports)
        if self._running >= (1 if trips > hits else self._at_once):
            return math.inf
        each_second = max(SHARE_OF_HITS * hits, self._most - trips)
        if each_second < 1:
            return math.inf
        next_start = max(self._last_start + 1 / each_second, self._paused_until)
        return max(next_start - now, 0)

    def started(self, now: float) -> None:
        self._running += 1
        self._last_start = now

    def skipped(self, *, asked_site: bool) -> None:
        """A refresh needed no render after all. If the site was not even asked, another may start at once."""
        self._running -= 1
        if not asked_site:
            self._last_start = -math.inf

    def answered(self, now: float, seconds: float, usual_seconds: float) -> None:
        self._count()
        self.failures = 0
        if seconds > SLOW_FACTOR * usual_seconds + SLOW_MARGIN_SECONDS:
            self._at_once = max(self._at_once // 2, 1)
            self._paused_until = max(self._paused_until, now + min(seconds, MAX_PAUSE_SECONDS))
        else:
            self._at_once = min(self._at_once + 1, self._most)

    def failed(self, now: float) -> None:
        self._count()
        self._at_once = 1
        self._paused_until = now + min(FIRST_PAUSE_SECONDS * 2 ** min(self.failures, 10), MAX_PAUSE_SECONDS)
        self.failures += 1

    def end_pause(self) -> None:
        """A new release has answered a visitor. Failures while the site restarted say nothing of it."""
        self._paused_until, self.failures = 0.0, 0

    def _count(self) -> None:
        """Counts a finished refresh at once, since `observe` may bring Redis's count too late."""
        self._running -= 1
        if self._demand:
            self._demand = self._demand._replace(refreshes=self._demand.refreshes + 1)
