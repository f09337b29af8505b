"""Finds the values in a statement that come from the site's clock.

ORMs seldom write now(). They send the time as a value, so the result goes out of date though no row changes.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime

MAX_SKEW_SECONDS = 0.1  # past this, the site's present is not the database's
NEAR_SECONDS = 26 * 3600  # a time this close to now may be the start of today, in some zone
STEP_SECONDS = 900  # "a week ago" is a whole number of these from now, in any zone
NEAR_DAYS = 2  # a date this close to today may be yesterday or tomorrow, in some zone
WEEK_SECONDS = 7 * 86400

_DATE = re.compile(r"\d{4}-?\d\d-?\d\d")
# A time of day is near now in some zone.
_PRESENT = re.compile(r"\d\d:\d\d:\d\d|[ \d:]{0,9}(now|today|tomorrow|yesterday)[ \d:]*$", re.IGNORECASE)


def present_as_sql(params: Mapping[str, object], began: float, sent: float, ttl: float) -> dict[str, str]:
    """Finds the parameters that hold the present time, and gives SQL such as `now()` to replace each.

    A value counts only if it lies between the render's start and the sending of its statement. A stored
    timestamp may fall there by chance, which does no harm: the statement still gave the rows that now() would
    have, and does so until some row's time comes, which drops the page. An earlier time is not safe, since a
    row's time may have come between it and the render.
    """
    found = {}
    for name, value in params.items():
        if isinstance(value, dict) and isinstance(text := value.get("time"), str):
            with suppress(ValueError, OverflowError, OSError):  # a time of day, or one far from now
                if sql := _clock(datetime.fromisoformat(text), began, sent, ttl):
                    found[name] = sql
    return found


def _clock(value: datetime, began: float, sent: float, ttl: float) -> str | None:
    def is_present(moment: datetime) -> bool:
        return began - 0.001 <= moment.timestamp() <= sent + 1e-6  # some languages round to milliseconds

    if value.tzinfo:
        return "now()" if is_present(value) else None
    if is_present(value):  # datetime.now(), in this process's zone
        later = [sent + ttl, *range(int(sent), int(sent + ttl), WEEK_SECONDS)]
        offset, *others = {time.localtime(moment).tm_gmtoff for moment in later}
        if others:  # summer time begins or ends within the page's life. The compiler allows for any zone
            return "cast(now() as timestamp)"
        if offset:
            return f"(timezone('utc', now()) + interval '{offset} seconds')"
    return "timezone('utc', now())" if is_present(value.replace(tzinfo=UTC)) else None


def is_from_clock(value: object, began: float, ended: float) -> bool:
    """Whether a value in a render log may have been worked out from that render's time of day."""
    if isinstance(value, (int, float)):
        return ended - NEAR_SECONDS < value < ended + NEAR_SECONDS
    if isinstance(value, (list, tuple, dict)):
        return any(is_from_clock(v, began, ended) for v in (value.values() if type(value) is dict else value))
    if isinstance(value, str) and _DATE.match(value) and not _DATE.fullmatch(value):
        with suppress(ValueError, OverflowError, OSError):  # no date after all, or one far from now
            moment = datetime.fromisoformat(value)
            ago = ended - moment.timestamp()
            stepped = bool(moment.microsecond) and ago % STEP_SECONDS <= ended - began + 1
            return abs(ago) < NEAR_SECONDS or stepped
    return isinstance(value, str) and bool(_PRESENT.match(value))


def holds_today(value: object, began: float) -> bool:
    """Whether a value in a render log has a date that may have been worked out from that render's."""
    today = datetime.fromtimestamp(began, UTC).date()
    return any(abs((day - today).days) <= NEAR_DAYS for day in _dates(value))


def next_midnight_anywhere(after: float) -> float:
    return (after // STEP_SECONDS + 1) * STEP_SECONDS


def _dates(value: object) -> Iterator[date]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _dates(item)
    elif isinstance(value, str) and _DATE.fullmatch(value):
        with suppress(ValueError):  # no date after all
            yield date.fromisoformat(value)
