"""From the SQL that a driver is given to its shape: the same SQL, with names in place of its values.

This is no parser. Whatever it gets wrong, the worker then fails to read, and the page is not stored.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from typing import Any, Literal, NamedTuple

from unstale.lexer import lex
from unstale.store.inbox import MAX_SHAPE_LENGTH

# How the text marks its parameters: `%s` and `%(name)s`, `$1`, or not at all.
Style = Literal["percent", "dollar", "plain"]
Kind = Literal["read", "write", "setting", "opaque"]

MAX_LENGTH = 1_000_000  # before its lists are folded


class Slot(NamedTuple):
    """Where a value comes from: the driver's arguments, or with no key, the text itself."""

    key: int | str | None
    literal: object = None


class Statement(NamedTuple):
    kind: Kind
    # For a write, a SELECT of what it changes. For an opaque statement, a few words on what it is.
    shape: str = ""
    params: tuple[tuple[str, Slot | list[Slot]], ...] = ()

    def bind(self, arguments: Any) -> Mapping[str, object]:
        values: dict[str, object] = {}
        value: object
        for name, slot in self.params:
            if isinstance(slot, list):
                value = [literal if key is None else arguments[key] for key, literal in slot]
            else:
                value = slot.literal if slot.key is None else arguments[slot.key]
            values[name] = tuple(value) if isinstance(value, list) else value  # the site may reuse its list
        return values


# Until the end, a value stands in the text as its slot's number between NULs, which no SQL can hold.
_VALUE = r"\0\d+\0"
_NAME = r'(?:"(?:[^"]|"")*+"|[^\W\d][\w$]*+)'
_PERCENT = re.compile(r"%(?:%|(?:\(([^)]*)\))?[sbt])")
_TYPE = r"\w+(?: with(?:out)? time zone| precision)?"
_ITEM = rf"(?:{_VALUE}|\d+)"
# A quoted name is matched only to be passed over.
_LIST = re.compile(
    rf'"[^"]*"|\b(not )?in ?(?:\( ?({_ITEM}((?:::{_TYPE})?)(?: ?, ?{_ITEM}\3)*+) ?\)|({_VALUE}))', re.I
)
_PARAM = re.compile(r""""[^"]*"|'[^']*'|(?<!:):(p\d+)""")
_TYPED = re.compile(rf"\b(date|timestamptz|timestamp|uuid|jsonb?) ?({_VALUE})", re.I)
# Strings that the compiler has to see: units, zones, and the words that Postgres reads as the present.
_KEPT_STRING = re.compile(
    r"'(?:(?:-?\d{1,4} ?)?(?:second|minute|hour|day|week|month|quarter|year)s?|-?infinity|utc|\\"
    r"|[\s\d:]{0,9}(?:now|today|tomorrow|yesterday)[\s\d:]{0,9})'",
    re.I,
)
_BEFORE_SYNTAX = ("interval", "zone", "escape")
_BEFORE_VALUE = ("=", "<", ">", "between", "and", "offset")

_HARMLESS = re.compile(
    r"|(?:begin|start|commit|end|rollback|abort|savepoint|release|show|close|(?:un)?listen|deallocate)\b.*"
    # What drivers and pools ask on their own account.
    r"|select (?:1|(?:pg_catalog\.)?(?:version|current_schema|pg_advisory_unlock_all)\(\))"
    r"|select (?:oid, typarray|t\.oid, typarray|typname as name, oid, typarray)\b.* from pg_type\b.*",
    re.I,
)
_SETTING = re.compile(r"(?:set(?! transaction snapshot)|reset|discard)\b.*|select set_config\([^()]*\)", re.I)
# These change what later reads in the same string see, and we can ask about the session only before it.
_CHANGES_VIEW = re.compile(
    r"(?:set|reset|begin|start)\b.*\b(?:search_path|schema|role|authorization|isolation|deferrable|all)\b"
    r"|select set_config\(",
    re.I,
)
_READ = re.compile(r"[( ]*(?:select|with|values|table)\b", re.I)
_WRITE = re.compile(
    rf"(?:insert into|delete from|(update)) (?:only )?({_NAME}(?:\.{_NAME})?)(?!.*\b(?:select|table)\b)(.*)",
    re.I,
)
_ASSIGNED = re.compile(rf"(?:^ set|,) ?({_NAME}) ?=", re.I)


def read(sql: str, style: Style) -> tuple[Statement, ...]:
    """The statements in the text, without those that cannot affect a page, such as COMMIT."""
    return _cached(sql, style) if len(sql) <= MAX_SHAPE_LENGTH else _read(sql, style)


def _read(sql: str, style: Style) -> tuple[Statement, ...]:
    if len(sql) > MAX_LENGTH or re.search("[\0\ud800-\udfff]", sql):
        return (Statement("opaque", "a statement that is too long, or is not valid text"),)
    slots: list[Slot] = []
    positions = count()

    def placeholder(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return "%"
        return _mark(slots, Slot(next(positions) if found[1] is None else found[1]))

    # As the drivers do it: with no regard for quotes.
    texts = _split(_PERCENT.sub(placeholder, sql) if style == "percent" else sql, slots)
    if texts is None:
        return (Statement("opaque", "a statement with a comment or a quote that is never closed"),)
    found = [_statement(text, slots) for text in texts if not _HARMLESS.fullmatch(text)]
    reads = any(statement.kind == "read" for statement in found)
    if reads and any(map(_CHANGES_VIEW.match, texts)):
        found.append(Statement("opaque", "a read in one string with a change of search path or isolation"))
    return tuple(found)


_cached = lru_cache(maxsize=2048)(_read)


def _mark(slots: list[Slot], slot: Slot) -> str:
    slots.append(slot)
    return f"\0{len(slots) - 1}\0"


def _split(sql: str, slots: list[Slot]) -> list[str] | None:
    """Each statement on one line, with no comments, and its literals moved to slots."""
    statements: list[list[str]] = [[]]
    before = ""
    for kind, text in lex(sql):
        if kind == "unclosed":
            return None
        if kind == "position":
            text = _mark(slots, Slot(int(text[1:]) - 1))
        elif kind == "string" and (text[0] != "'" or "\0" in text):
            text = _mark(slots, Slot(None))  # a value that is not known, which widens
        elif kind == "string" and before not in _BEFORE_SYNTAX and not _KEPT_STRING.fullmatch(text):
            text = _mark(slots, Slot(None, text[1:-1].replace("''", "'")))
        elif kind == "number" and (before in _BEFORE_VALUE or len(text) > 3):
            # Other small numbers stay: a LIMIT, a position in ORDER BY, the length of a type.
            text = _mark(slots, Slot(None, text))
        if text == ";":
            statements.append([])
        elif kind != "space" or statements[-1][-1:] != [" "]:
            statements[-1].append(" " if kind == "space" else text)
        before = before if kind == "space" else text[-1] if kind == "symbol" else text.lower()
    return ["".join(parts).strip() for parts in statements]


def _statement(text: str, slots: list[Slot]) -> Statement:
    if _SETTING.fullmatch(text):
        return Statement("setting")
    if write := _WRITE.fullmatch(text):
        return _write(bool(write[1]), write[2], write[3])
    if not _READ.match(text):
        return Statement("opaque", f"a statement that starts with {re.split('[^A-Za-z]', text)[0].upper()}")
    lists: dict[str, list[Slot]] = {}
    params: list[tuple[str, Slot | list[Slot]]] = []

    def fold(found: re.Match[str]) -> str:
        negated, items, cast, mark = found.groups()
        if items:
            mark = _mark(slots, Slot(None))
            lists[mark] = [
                slots[int(number)] if marked else Slot(None, number)
                for marked, number in re.findall(r"(?:^|,) ?(\0?)(\d+)", items)
            ]
        return (
            f"{'<> ALL' if negated else '= ANY'}({mark}{cast + '[]' if cast else ''})" if mark else found[0]
        )

    def name(found: re.Match[str]) -> str:
        params.append((f"p{len(params) + 1}", lists.get(found[0]) or slots[int(found[0][1:-1])]))
        return f"{' ' * (found.string[found.start() - 1] == ':')}:{params[-1][0]}"

    shape = re.sub(_VALUE, name, _TYPED.sub(r"cast(\2 as \1)", _LIST.sub(fold, text)))
    if len(shape) > MAX_SHAPE_LENGTH:
        return Statement("opaque", f"a statement of over {MAX_SHAPE_LENGTH:,} characters")
    return Statement("read", shape, tuple(params))


def _write(is_update: bool, table: str, rest: str) -> Statement:
    if re.search(r"\b(from|using)\b", rest, re.I) or "\0" in table:
        return Statement("opaque", "a write that reads other tables")
    plain = is_update and not re.search(r"\breturning\b|, ?\(|\[", rest, re.I) and _ASSIGNED.match(rest)
    columns = ", ".join(_ASSIGNED.findall(rest)) if plain else "*"
    return Statement("write", f"select {columns} from {table}")


def put_sql(shape: str, sql: Mapping[str, str]) -> str:
    """The shape, with this SQL in place of some of its parameters."""
    return _PARAM.sub(lambda found: sql.get(found[1], found[0]), shape) if sql else shape
