"""SQL as people paste it from a log: with the log's own words, placeholders, and one request's values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from unstale.query.errors import QueryError
from unstale.query.tokens import NOTHING, Token, neighbours

NEAR = timedelta(hours=26)  # takes in the start of today, in any zone
MAX_ADVISED = 8

# Django and Rails put a duration before the statement. Postgres, SQLAlchemy and Node's ORMs put a label.
_BEFORE = re.compile(
    r"""\s*+(?:(?!--|/\*|\b(?:select|with|insert|update|delete|create)\b)[^\n'"]){0,200}?"""
    r"(?:\(\d+\.\d+(?:ms)?\)|:|:query|\.Engine)[ \t]+(?=\(*(?:select|with)\b)",
    re.IGNORECASE,
)
_AFTER = re.compile(r'; args=| \[\["')
# Nobody types a fraction of a second, unless it is for the end of a day.
CLOCK_READING = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\.(?!0+(?!\d)|9+0*(?!\d))\d+.{0,6}")
_BETWEEN_COLUMN_AND_VALUE = ("and", "any", "between", "cast", "ilike", "in", "like", "lower", "not", "upper")
_BEFORE_A_VALUE = (*_BETWEEN_COLUMN_AND_VALUE, "limit", "offset")


class Placeholders(QueryError):
    """The query has `$1`, `%s` or `?` where the site's driver puts a value."""

    def __init__(self, found: Sequence[tuple[str, str]]) -> None:
        self.found = found  # each with the column or the keyword that it belongs to
        super().__init__(self.advice(()))

    def advice(self, params: Sequence[str]) -> str:
        steps = " ".join(_instead(text, column, params) for text, column in self.found)
        return f"a placeholder does not say where its value comes from. {steps}".removesuffix(".")


def statement_of(line: str) -> str:
    """The SQL in a line of a log. Anything else stays as it is."""
    before = _BEFORE.match(line)
    return _AFTER.split(line[before.end() :])[0] if before else line


def refuse_placeholders(tokens: Sequence[Token]) -> None:
    if found := list(dict.fromkeys(islice(_placeholders(tokens), MAX_ADVISED))):
        raise Placeholders(found)


def frozen_times(tokens: Sequence[Token], now: datetime) -> Iterator[str]:
    """A message for each time that looks as if it was the present when the query was logged."""
    for before, token, _ in neighbours(tokens):
        # No ORM writes `timestamptz '…'`, so that form says that the time is meant.
        if token.kind != "string" or before.word in ("date", "timestamp", "timestamptz", "zone"):
            continue
        text = token.text.strip("'")
        with suppress(ValueError):  # no time at all
            moment = datetime.fromisoformat(text)
            near = abs(moment.replace(tzinfo=moment.tzinfo or UTC) - now) < NEAR
            if near or CLOCK_READING.fullmatch(text):
                clock, kind = ("now()", "timestamptz") if ":" in text else ("current_date", "date")
                yield (
                    f"{token.text} stays fixed, while the site's time moves on. Did you mean {clock}?"
                    f" If the site always sends this very value, write {kind} {token.text}"
                )


def sample_values(tokens: Sequence[Token], params: Sequence[str]) -> Iterator[str]:
    """A message for each value, as in `slug = 'hello'`, that stands where one of these parameters might."""
    for at, (before, token, _) in enumerate(neighbours(tokens)):
        if token.kind in ("string", "number") and before.text == "=":
            column = _column_before(tokens, at)
            if param := _namesake(column, params):
                yield f"it follows only the rows whose {column} is {token.text}. Did you mean :{param}?"


def _placeholders(tokens: Sequence[Token]) -> Iterator[tuple[str, str]]:
    for at, (before, token, _) in enumerate(neighbours(tokens)):
        if token.kind == "position":
            yield token.text, _column_before(tokens, at)
        elif token.kind == "symbol":
            # An operator may have swallowed the sign, as in `id=%s`. After a name, `%` and `?` are operators.
            joined = "".join(" " * later.spaced + later.text for later in tokens[at + 1 : at + 5])
            opens = before.word in _BEFORE_A_VALUE or (before.kind == "symbol" and before.text not in ")]")
            found = re.fullmatch(r"([<>=!]*)(%(?:\(\w+\))?s\b|\?).*", token.text + joined, re.DOTALL)
            if found and (found[1] or opens):
                yield found[2], _column_before(tokens, at)


def _column_before(tokens: Sequence[Token], at: int) -> str:
    """The nearest name before a value: the column that it is compared with, or a word such as LIMIT."""
    names = (
        token
        for before, token, _ in reversed(list(neighbours(tokens[max(at - 30, 0) : at])))
        if token.name and token.word not in _BETWEEN_COLUMN_AND_VALUE and before.text[-1:] not in ("%", ":")
    )
    return next(names, NOTHING).name


def _namesake(column: str, params: Sequence[str]) -> str | None:
    return next((param for param in params if param == column or param.endswith(f"_{column}")), None)


def _instead(placeholder: str, column: str, params: Sequence[str]) -> str:
    if column == "limit":
        return f"For {placeholder} after LIMIT, write the number."
    if column == "offset":
        return f"For {placeholder} after OFFSET, write the number, or the likes of (:page - 1) * 10."
    if param := _namesake(column, params):
        return f"For {placeholder} after {column}, write :{param}."
    names = " or ".join(f":{name}" for name in params) or ":name, with {name} in the route,"
    return (
        f"For {placeholder} after {column}, write {names} if it comes from the URL, now() if it is the"
        " present, or else the value itself."
    )
