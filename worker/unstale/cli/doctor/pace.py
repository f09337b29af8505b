"""The site gets one request at a time, so `doctor` never takes more than one of its workers."""

import asyncio
import time

MAX_FAILURES = 5  # in a row


class SiteInTrouble(Exception):
    """Stops the crawl, to spare the site. What was found so far is still reported."""


class Pace:
    def __init__(self, per_second: float) -> None:
        self.requests = 0
        self._interval, self._next, self._failures = 1 / per_second, 0.0, 0

    async def wait(self) -> None:
        """Call it before each request."""
        await asyncio.sleep(self._next - time.monotonic())
        self._next = time.monotonic() + self._interval
        self.requests += 1

    def note(self, status: int) -> None:
        """Counts a response, and stops the crawl if the site is in trouble. Status 0 means no answer."""
        if status == 429:
            raise SiteInTrouble("the site answered 429. Try a lower --rate")
        self._failures = self._failures + 1 if status == 0 or status >= 500 else 0
        if self._failures >= MAX_FAILURES:
            raise SiteInTrouble(f"{MAX_FAILURES} requests in a row failed. See the site's log")
