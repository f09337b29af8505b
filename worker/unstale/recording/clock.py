"""ORMs seldom write now(). They send the time as a value, and the result then ages with no change."""

import re
import time
from contextlib import suppress
from datetime import date, datetime
from datetime import time as time_of_day

NEAR_SECONDS = 26 * 3600  # takes in the start of today, in any zone
STEP_SECONDS = 900  # "a week ago" is a whole number of these from now, in any zone

_TIME = re.compile(r"\d{4}-?\d\d-?\d\d|[ \d:]{0,9}(now|today|tomorrow|yesterday)[ \d:]*$", re.IGNORECASE)


def is_from_clock(value: object, since: float) -> bool:
    """Whether the value may have been worked out from the time. `since` is by the monotonic clock."""
    if isinstance(value, (int, float)):
        return value > 1e9 and time.time() - NEAR_SECONDS < value < time.time() + NEAR_SECONDS
    if isinstance(value, tuple):
        return any(is_from_clock(item, since) for item in value)
    if isinstance(value, str):
        if not (found := _TIME.match(value)) or found[1]:
            return bool(found)
    elif type(value).__name__.endswith("Range"):  # each driver has its own
        return any(is_from_clock(getattr(value, end, None), since) for end in ("lower", "upper"))
    with suppress(ValueError, OverflowError, OSError):  # no date after all, or one far from now
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
            ago, elapsed = time.time() - moment.timestamp(), time.monotonic() - since
            return abs(ago) < NEAR_SECONDS or (bool(moment.microsecond) and ago % STEP_SECONDS <= elapsed + 1)
    return isinstance(value, time_of_day)  # it is near now in some zone
