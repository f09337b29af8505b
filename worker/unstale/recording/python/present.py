"""Whether a render may have compared the present with a time from a row, as in `now() > created + week`.

We cannot see the comparison, so it is enough that the render held both. A reading of the clock that
went into a statement does not count, since the worker tracks that one.
"""

import datetime as dt
from collections.abc import Iterable
from typing import NamedTuple

from unstale.recording.python.values import moments

MAX_READINGS = 100  # of the clock, that are matched against the values of statements
_DAY = 86_400
_ROUNDING = 2e-6  # a datetime holds whole microseconds


class Reading(NamedTuple):
    """The site read the clock between these two moments, in seconds since 1970."""

    earliest: float
    latest: float

    def may_have_given(self, moment: float) -> bool:
        return self.earliest - _ROUNDING <= moment <= self.latest + _ROUNDING


class Present:
    def __init__(self) -> None:
        self.has_row_time = False
        self.has_date = False  # the site took today's date, and no more of the clock
        self.zones: dict[object, dt.tzinfo] = {}  # those that the render converted a time into
        # The readings that no statement has carried, each with where it was taken. The key None stands for
        # all those past MAX_READINGS.
        self._unsent: dict[Reading | None, str] = {}

    def took_time(self, reading: Reading, where: str) -> None:
        self._unsent[reading if len(self._unsent) < MAX_READINGS else None] = where

    def midnight(self, after: float) -> float:
        """The next midnight in UTC, in the process's own zone (None), or in a zone that the render used."""
        return min(_midnight(int(after), zone) for zone in (None, dt.UTC, *self.zones.copy().values()))

    def sent(self, arguments: Iterable[object]) -> None:
        if not self._unsent:
            return
        for moment in moments(value for value in arguments if isinstance(value, dt.datetime)):
            for reading in list(self._unsent):
                if reading and reading.may_have_given(moment):
                    self._unsent.pop(reading, None)
                    break

    def first_unsent(self) -> str | None:
        """Where the site first took a reading of the clock that went into no statement."""
        return next(iter(self._unsent.copy().values()), None)


def _midnight(after: int, zone: dt.tzinfo | None) -> int:
    def time_of_day(moment: int) -> int:
        clock = dt.datetime.fromtimestamp(moment, zone)
        return clock.hour * 3600 + clock.minute * 60 + clock.second

    expected = after + _DAY - time_of_day(after)
    late_by = time_of_day(expected)  # an hour, if summer time begins meanwhile
    return expected - late_by if late_by < _DAY / 2 else expected
