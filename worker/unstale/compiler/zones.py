"""How much an expression depends on the session's time zone. The site may use any; rules run in UTC."""

import re
from typing import NamedTuple

from unstale.query.tree import Const, Expr, Op, Out, Ref, Select, Sub

# All in hours.
_OFFSET = 14  # the furthest that a zone is from UTC
_SUMMER = 2  # by how much a day can differ from 24 hours
_MONTH_END = 4 * 24  # how far apart "a month later" can be for February 28th and March 1st
_UNBOUNDED = 1_000_000
_UNITS = {"second": 1, "minute": 1, "hour": 1, "day": 24, "week": 7 * 24, "month": 31 * 24, "year": 366 * 24}

_LOCAL = ("timestamp", "date")
_ABSOLUTE = re.compile(r"-?infinity|epoch|[\d-]{10}([ t][\d:.]+ ?[-+][\d:]+|([ t][\d:.]+)? ?(z|utc))", re.I)
_HOURS = r"[-+\d\s:.]|(hour|hr|minute|min|second|sec)s?\b|ago"
_DAYS = rf"{_HOURS}|(day|week)s?\b"


class _Value(NamedTuple):
    type: str  # right for times and intervals. "literal" is a string that takes its neighbour's type
    zone_shift: int = 0
    text: str = ""  # of a constant


def zone_shift(expr: Expr) -> int:
    """The most hours by which another zone could move a time, or the two sides of a comparison apart.

    It is 0 only if the expression means the same in every zone.
    """
    return _measure(expr, {}).zone_shift


def _measure(expr: Expr, known: dict[Expr, _Value]) -> _Value:
    if expr not in known:
        match expr:
            case Ref(_, column):
                known[expr] = _Value(column.base)
            case Const("string", text):
                known[expr] = _Value("literal", text=text)
            case Const("keyword", "null"):
                known[expr] = _Value("null")
            case Out(Select(open=False) as query, index):
                known[expr] = _measure(query.outputs[index], known)
            case Sub(Select(outputs=[output]), "value" | "rows"):
                known[expr] = _measure(output, known)
            case Op("in", (value, Op("list", items))):
                known[expr] = _Value("bool", _meet([_measure(e, known) for e in (value, *items)]).zone_shift)
            case Op(_, args):
                known[expr] = _apply(expr, [_measure(arg, known) for arg in args])
            case _:
                known[expr] = _Value("")
    return known[expr]


def _apply(op: Op, args: list[_Value]) -> _Value:
    total = sum(arg.zone_shift for arg in args)
    match op.detail if op.name == "call" else op.name, args:
        case "now", _:
            return _Value("timestamptz")
        case "any zone", _:  # see `clock.in_any_zone`
            return _Value("bool")
        case "cast", [value]:
            return _cast(value, op.detail)
        case "timezone", [zone, value]:
            if value.type == "timestamp":
                return _Value("timestamptz", total)
            return _Value("timestamp", zone.zone_shift + _cast(value, "timestamptz").zone_shift)
        case "date_trunc", [unit, value]:
            size = _UNITS.get(unit.text.lower(), _UNBOUNDED)
            if value.type == "timestamp":
                return _Value("timestamp", total and total + size)
            return _Value("timestamptz", total + size + 2 * _OFFSET)
        case "date_trunc", _:  # in a zone that it names
            return _Value(
                "timestamptz", _UNBOUNDED * any(_cast(v, "timestamptz").zone_shift for v in args[1:2])
            )
        case "+" | "-", [left, right]:
            time, shift = (right, left) if op.name == "+" and not _is_time(left) else (left, right)
            if _is_time(time) and not _is_time(shift):
                return _shift(time, shift)
            met = _meet(args)
            return met._replace(type="" if met.type == "date" else "interval") if _is_time(time) else met
        case "||", _:
            return _Value("text", sum(_cast(arg, "text").zone_shift for arg in args))
        case "*" | "/", _:
            # A fraction of a month is days, and of a day hours, so the units can only get smaller.
            text = next((arg.text for arg in args if arg.type == "interval"), "")
            return _Value(_meet(args).type, total and _UNBOUNDED, text)
        case "coalesce" | "nullif" | "greatest" | "least", _:
            return _meet(args)
    return _Value("", _meet(args).zone_shift)


def _is_time(value: _Value) -> bool:
    return value.type in ("timestamptz", *_LOCAL)


def _meet(values: list[_Value]) -> _Value:
    """The result of values that Postgres converts to one common type, as in a comparison."""
    types = {value.type for value in values}
    common = next((name for name in ("timestamptz", *_LOCAL, "interval") if name in types), "")
    return _Value(common, sum((_cast(value, common) if common else value).zone_shift for value in values))


def _cast(value: _Value, to: str) -> _Value:
    hours = value.zone_shift
    if to == "timestamptz" != value.type:
        if value.type != "null" and not (value.type == "literal" and _ABSOLUTE.fullmatch(value.text)):
            hours += _OFFSET
    elif value.type == "timestamptz" != to:
        hours += _OFFSET if to in _LOCAL else _UNBOUNDED
    if hours and to == "date" != value.type:
        hours += 24
    return _Value(to, hours, value.text)


def _shift(time: _Value, by: _Value) -> _Value:
    hours = time.zone_shift + by.zone_shift
    if time.type == "date" and by.type not in ("interval", "literal"):  # days, or a time of day
        return _Value("timestamp" if by.type == "time" else "date", hours)
    zoned = time.type == "timestamptz"
    # `2020-01-01` is a time to subtract, and `1-2` is years and months.
    if re.search(r"\d-\d", by.text) or not re.fullmatch(f"({_DAYS})+", by.text, re.I):
        hours += _MONTH_END if zoned or hours else 0
    elif zoned and not (
        re.fullmatch(f"({_HOURS})+", by.text, re.I) and not re.search(r"\d +[-+\d]", by.text)
    ):
        hours += _SUMMER
    return _Value("timestamptz" if zoned else "timestamp", hours)
