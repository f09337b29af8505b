"""Whether a render may have compared the present with a time from a row, as in `now() > created + week`.

We cannot see the comparison, so it is enough that the render held both. A reading of the clock that
went into a statement does not count, since the worker tracks that one.
"""

import datetime as dt
from collections.abc import Iterable
from typing import NamedTuple

from unstale.recording.python.values import moments

MAX_READINGS = 100  # that are followed into statements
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
        self.midnight: float | None = None  # when the site's `date.today()` stops being true
        self._unsent: dict[Reading | None, str] = {}  # each with where it was taken. None is all the rest

    def took_time(self, reading: Reading, where: str) -> None:
        self._unsent[reading if len(self._unsent) < MAX_READINGS else None] = where

    def took_date(self, reading: Reading) -> None:
        tomorrow = dt.date.fromtimestamp(reading.earliest) + dt.timedelta(days=1)
        self.midnight = self.midnight or dt.datetime.combine(tomorrow, dt.time()).timestamp()

    def sent(self, arguments: Iterable[object]) -> None:
        if not self._unsent:
            return
        for moment in moments(value for value in arguments if isinstance(value, dt.datetime)):
            for reading in list(self._unsent):
                if reading and reading.may_have_given(moment):
                    self._unsent.pop(reading, None)
                    break

    def first_unsent(self) -> str | None:
        """Where the site took a reading that it kept to itself."""
        return next(iter(self._unsent.copy().values()), None)
