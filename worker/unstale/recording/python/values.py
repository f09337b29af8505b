"""The values that pass between a site and its driver."""

import datetime as dt
from collections.abc import Iterable, Iterator
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

# The ids of date, timestamp, timestamptz, time and timetz; of their arrays; and of the ranges.
TIME_TYPES = frozenset({1082, 1114, 1184, 1083, 1266, 1182, 1115, 1185, 1183, 1270, 3912, 3908, 3910})

_TIMELESS = frozenset({type(None), str, int, bool, float})
_ENDS = ("lower", "upper")


class PastedSql(Exception):
    """psycopg2 pastes an `AsIs` argument into the text, so the statement could be any."""


def as_json(value: Any) -> Any:
    """A copy of a statement's argument, with None wherever we cannot tell what the driver sends."""
    match value:
        case Enum():  # some drivers send its name, and some its value
            return None
        case str():
            return str.__str__(value)  # a subclass is no JSON
        case int() | float():
            return value if type(value) is bool else +value
        case list() | tuple():
            return [as_json(item) for item in value]
        case dt.datetime() | dt.time():
            return {"time": value.isoformat()}
        case dt.date() | UUID() | Decimal() if "E" not in str(value):  # Postgres writes 1E+2 as 100
            return str(value)
    if type(value).__name__ == "AsIs":
        raise PastedSql
    return {end: as_json(getattr(value, end, None)) for end in _ENDS} if _is_range(value) else None


def holds_time(value: Any) -> bool:
    if type(value) in _TIMELESS:
        return False
    if isinstance(value, list | tuple):
        return any(map(holds_time, value))
    if _is_range(value):
        return any(holds_time(getattr(value, end, None)) for end in _ENDS)
    return isinstance(value, dt.date | dt.time)


def moments(values: Iterable[Any]) -> Iterator[float]:
    """The moments at which these times stop being in the future, in seconds since 1970."""
    for value in values:
        if type(value) in _TIMELESS:
            continue
        if isinstance(value, list | tuple):
            yield from moments(value)
        elif not isinstance(value, dt.date):
            yield from moments(getattr(value, end, None) for end in _ENDS if _is_range(value))
        elif not 2000 < value.year < 9000:  # which would overflow
            continue
        elif not isinstance(value, dt.datetime):  # a day counts from its start, or until its end
            start = dt.datetime.combine(value, dt.time())
            yield from moments((start, start + dt.timedelta(days=1)))
        else:
            yield value.timestamp()
            if not value.tzinfo:  # the site may mean its own zone, or UTC
                yield value.replace(tzinfo=dt.UTC).timestamp()


def _is_range(value: object) -> bool:
    return type(value).__name__.endswith("Range")  # each driver has its own
