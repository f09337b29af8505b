"""ORMs seldom write now(). They send the time as a value, and the result then ages with no change."""

import re
from contextlib import suppress
from datetime import datetime

NEAR_SECONDS = 26 * 3600  # takes in the start of today, in any zone
STEP_SECONDS = 900  # "a week ago" is a whole number of these from now, in any zone

_DATE = re.compile(r"\d{4}-?\d\d-?\d\d")
# A time of day is near now in some zone.
_PRESENT = re.compile(r"\d\d:\d\d:\d\d|[ \d:]{0,9}(now|today|tomorrow|yesterday)[ \d:]*$", re.IGNORECASE)


def is_from_clock(value: object, began: float, ended: float) -> bool:
    """Whether a value in a render log may have been worked out from the time of that render."""
    if isinstance(value, (int, float)):
        return ended - NEAR_SECONDS < value < ended + NEAR_SECONDS
    if isinstance(value, (list, tuple, dict)):
        return any(is_from_clock(v, began, ended) for v in (value.values() if type(value) is dict else value))
    if isinstance(value, str) and _DATE.match(value):
        with suppress(ValueError, OverflowError, OSError):  # no date after all, or one far from now
            moment = datetime.fromisoformat(value)
            ago = ended - moment.timestamp()
            stepped = bool(moment.microsecond) and ago % STEP_SECONDS <= ended - began + 1
            return abs(ago) < NEAR_SECONDS or stepped
    return isinstance(value, str) and bool(_PRESENT.match(value))
