"""Comparisons of a column with the present. When `published_at <= now()` turns true, the row has changed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unstale.compiler.emit import Emitter, is_writable
from unstale.compiler.fields import field_sql
from unstale.compiler.zones import zone_shift
from unstale.query.tree import (
    COMPARISONS,
    Const,
    Expr,
    Op,
    Out,
    Ref,
    Select,
    Source,
    column_of,
    origin,
    refs,
    replace,
    walk,
)

SINCE = "\0since"  # stands for the last tick in a rule's SQL. No name or string can hold it


class ClockTerm(NamedTuple):
    source: Source
    time: Expr
    operator: str
    present: Expr


def clock_term(expr: Expr) -> ClockTerm | None:
    """Reads `published_at <= now()` and its kin, written either way round."""
    if not isinstance(expr, Op) or expr.name not in COMPARISONS:
        return None
    first, second = expr.args
    for time, operator, present in ((first, expr.name, second), (second, COMPARISONS[expr.name], first)):
        if _is_present(present):
            time = replace(time, origin)
            source = next((ref.source for ref in refs(time)), None)
            if source and is_writable(time, source, zoned=True) and _is_time(time):
                return ClockTerm(source, time, operator, present)
    return None


def inner_comparisons(expr: Op) -> list[Expr]:
    """Restates a comparison of a subquery's column with the present, for each expression behind it."""
    if expr.name not in COMPARISONS:
        return []
    column, present = sorted(expr.args, key=_is_present)
    if not isinstance(column, Out) or column.query.open or not _is_present(present):
        return []
    query, index = column.query, column.index
    if isinstance(query, Select):
        return [Op("=", (query.outputs[index], present))]
    return [Op("=", (Out(arm, index), present)) for arm in query.arms] if column_of(column) else []


def has_clock(expr: Expr) -> bool:
    return any(isinstance(part, Op) and part.name == "now" for part in walk(expr))


def at_any_time(term: Expr) -> Expr | None:
    """Loosens a term that uses the clock, so that it holds for every row that has ever met the original.

    Returns None if no useful term does.
    """
    if not has_clock(term):
        return term
    if isinstance(term, Op) and term.name in ("and", "or"):
        args = tuple(at_any_time(arg) or Const("keyword", "true") for arg in term.args)
        return Op(term.name, args)
    if not (clock := clock_term(term)):
        return None
    if clock.operator in ("<", "<=") and _never_steps_back(clock.present) and not zone_shift(term):
        return term
    return Op("not", (Op("is", (clock.time, Const("keyword", "null"))),))


def in_any_zone(term: Expr) -> Expr:
    """The term, made so strict that a row which meets it does so in every time zone."""
    if not isinstance(term, Op):
        return term
    if term.name in ("and", "or"):
        return Op(term.name, tuple(map(in_any_zone, term.args)))
    if term.name in ("<", "<=", ">", ">=") and clock_term(term) and (hours := zone_shift(term)):
        early, late = term.args if term.name[0] == "<" else term.args[::-1]
        margin = Op("cast", (Const("string", f"{hours} hours"),), "interval")
        return Op("any zone", (Op("<", (Op("+", (early, margin)), late)),))
    return term


def turn_shift(time: Expr, present: Expr) -> int:
    """By how many hours the session's time zone might move the moment when the comparison flips."""
    return zone_shift(Op("=", (time, present)))


def due_sql(source: Source, captured: Sequence[str]) -> str:
    """SQL for the rows whose comparison with the clock has flipped since the last tick.

    It selects the same fields that a trigger would log, so that those rows can be treated as changes.
    """
    turned = {f"({_turned(source, time, present)})" for time, present in source.clocks}
    logged = (field_sql(field, "t0") for field in captured)
    values = ", ".join(f"case when {sql} is not null then format('%s', {sql}) end" for sql in logged)
    return (
        f"select array[{values}]::text[] from {source.relation.name} t0 where {' or '.join(sorted(turned))}"
    )


def _turned(source: Source, time: Expr, present: Expr) -> str:
    """SQL for "the comparison has flipped since the last tick", in whichever zone the site uses.

    Every zone is a whole number of quarter hours from UTC, so only those offsets are allowed for.
    """

    def present_at(moment: str) -> str:
        return Emitter(now=moment).in_utc(present)

    row, then, now = Emitter([source]).in_utc(time), present_at(SINCE), present_at("now()")
    low, high = f"least({then}, {now})", f"greatest({then}, {now})"
    if not (hours := turn_shift(time, present)):
        return f"{then} <> {now} and {row} between {low} and {high}"
    near = f"{row} between {low} - interval '{hours} hours' and {high} + interval '{hours} hours'"
    if any(isinstance(part, Op) and part.detail in ("date", "date_trunc") for part in walk(present)):
        before, after = (present_at(f"({moment} + n * interval '15 min')") for moment in (SINCE, "now()"))
        return f"exists (select from generate_series(-64, 64) n where {before} <> {after}) and {near}"
    in_step = _quarter_between(low, high, f"extract(epoch from {row})")
    if zone_shift(present):  # it jumps when a zone's summer time, or its month, begins
        in_step += f" or {_quarter_between(SINCE, 'now()', '0')}"
    return f"{then} <> {now} and {near} and ({in_step})"


def _quarter_between(low: str, high: str, epoch: str) -> str:
    """Whether a time between the two is a whole number of quarter hours from `epoch`."""
    first, last = (f"(extract(epoch from {end}) - {epoch}) / 900" for end in (low, high))
    return f"ceil({first}) <= floor({last})"


def _is_present(expr: Expr) -> bool:
    """Whether it is the clock, shifted or rounded: something that moves forward with it."""
    match expr:
        case Op("now"):
            return True
        case Op("cast", (inner,), "date" | "timestamp" | "timestamptz"):
            return _is_present(inner)
        case Op("+" | "-", (inner, fixed)) | Op("call", (fixed, inner), "date_trunc" | "timezone"):
            if expr.name == "+" and has_clock(fixed):
                inner, fixed = fixed, inner
            return _is_present(inner) and is_writable(fixed) and not has_clock(fixed)
    return False


def _never_steps_back(present: Expr) -> bool:
    """Whether this form of the present only moves forward. Local time and calendar arithmetic may not.

    Casts to local time pass here, since the caller finds those with `zone_shift`.
    """
    match present:
        case Op("cast", (inner,), "timestamp" | "timestamptz"):
            return _never_steps_back(inner)
        case Op("call", (Const("string", zone), inner), "timezone") if zone.lower() == "utc":
            return _never_steps_back(inner)
        case Op("+" | "-", (inner, Op("cast", (Const("string", length),), "interval"))):
            return bool(re.fullmatch(r"-?\d+ (second|minute|hour)s?", length, re.I)) and _never_steps_back(
                inner
            )
    return isinstance(present, Op) and present.name == "now"


def _is_time(expr: Expr) -> bool:
    """Whether it is a time from a row's columns, which is NULL or infinite when they are all NULL.

    An outer join's row of NULLs is in no table, so the search for due rows could not find it. Its comparison
    must therefore never flip.
    """
    match expr:
        case Ref():
            return True
        case Op("call", args, "coalesce" | "greatest" | "least"):
            return all(_is_time(arg) or _is_infinity(arg) for arg in args)
        case Op("+" | "-" | "*" | "cast", args) | Op("call", args, "date_trunc" | "timezone"):
            return any(map(_is_time, args)) and not has_clock(expr)
    return False


def _is_infinity(expr: Expr) -> bool:
    if isinstance(expr, Op) and expr.name == "cast":
        return _is_infinity(expr.args[0])
    return isinstance(expr, Const) and expr.text.lstrip("-").lower() == "infinity"
