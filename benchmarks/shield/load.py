"""An open loop: each request goes out on time, as real visitors' do, however slow the earlier ones are."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPException
from typing import NamedTuple

from benchmarks.sites.contender import Response

MOST_IN_FLIGHT = 600


class Visit(NamedTuple):
    url: str
    sent: float  # when it was due, by `time.monotonic`
    seconds: float  # from then, so that a late start counts as a wait
    response: Response | None  # None if there was no connection, or no whole answer

    @property
    def failed(self):
        return not self.response or self.response.status != 200

    @property
    def hit(self):
        return not self.failed and self.response.hit


class Outcome(NamedTuple):
    began: float  # the moment of second 0, by `time.monotonic`
    visits: dict[str, list[Visit]]  # by contender
    done: dict[tuple[str, int], float]  # when each contender's event ended, by name and the event's second

    def between(self, name, start, end):
        """The contender's visits that were sent between two seconds of the run."""
        return [visit for visit in self.visits[name] if self.began + start <= visit.sent < self.began + end]


def run(contenders, reads, events):
    """All contenders get each read at once. `reads` has pairs of a second and a read.

    `events` gives, for some seconds, a function that is called with each contender while the reads go on.
    """
    turns = sorted([*reads, *events.items()], key=lambda turn: turn[0])
    visits, done = {contender.name: [] for contender in contenders}, {}
    with ThreadPoolExecutor(MOST_IN_FLIGHT) as pool, ExitStack() as stack:
        # One thread for each contender's events, so that a slow one cannot be overtaken by the next.
        operators = {contender: stack.enter_context(ThreadPoolExecutor(1)) for contender in contenders}
        began = time.monotonic()
        for second, turn in turns:
            time.sleep(max(0, began + second - time.monotonic()))
            for contender in contenders:
                if callable(turn):
                    done[contender.name, second] = operators[contender].submit(_finish, turn, contender)
                else:
                    visits[contender.name].append(pool.submit(_visit, contender, turn, began + second))
    return Outcome(
        began,
        {name: [future.result() for future in futures] for name, futures in visits.items()},
        {event: future.result() for event, future in done.items()},
    )


def _finish(event, contender):
    event(contender)
    return time.monotonic()


def _visit(contender, read, due):
    try:
        response = contender.read(read, may_fail=True)
    except (OSError, HTTPException):
        response = None
    return Visit(read.url, due, time.monotonic() - due, response)
