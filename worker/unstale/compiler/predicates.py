"""Sorts conditions into keys (`slug = :slug`), links (`author_id = a.id`) and filters (`not draft`)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from unstale.compiler.clock import at_any_time
from unstale.compiler.emit import is_writable
from unstale.compiler.rule import ValueTest
from unstale.compiler.zones import zone_shift
from unstale.query.tree import Const, Expr, Op, Param, Ref, Source, is_plain, kind_of, origin, refs, replace
from unstale.tags import DIGEST_KINDS, Kind, Part

# The casts that leave a parameter of each kind as it is.
_TEXT = ("text", "varchar")
_CASTS: dict[Kind, tuple[str, ...]] = {
    **{"int": ("int2", "int4", "int8"), "numeric": ("numeric",), "padded": (*_TEXT, "bpchar")},
    **{"text": _TEXT, "folded": _TEXT, "uuid": ("uuid",), "bool": ("bool",), "date": ("date",)},
}


@dataclass(frozen=True)
class KeyColumn:
    """A row matters only to pages whose parameter equals its value."""

    ref: Ref
    value: Expr  # the row's side of the comparison: the column, or lower() or a cast of it
    given: Expr  # the parameter's side
    part: Part

    @property
    def picks_one_list(self) -> bool:
        """Whether `value = <a changed row's value>` selects only rows of the same list as the changed row."""
        # Against text, citext is compared as text: `tag = lower(:tag)` tells capitals apart.
        as_text = self.value is self.ref and self.ref.column.base == "citext"
        exact = self.part.kind != "prefix" and not self.part.secret
        return exact and not (as_text and not isinstance(self.given, Param))


@dataclass(frozen=True)
class JoinLink:
    """A row matters only if a row of another source has the same value."""

    mine: Ref
    theirs: Ref
    term: Expr

    @property
    def suits_digests(self) -> bool:
        """Whether the two columns' digests are equal whenever the term holds."""
        return isinstance(self.term, Op) and all(_kind(side) in DIGEST_KINDS for side in self.term.args)


def keys(source: Source) -> Iterator[KeyColumn]:
    for condition in source.conditions:
        if isinstance(condition, Op) and condition.name in ("=", "in", "~~"):
            ways = [condition.args, condition.args[::-1]] if condition.name == "=" else [condition.args]
            for value, given in ways:
                if (key := _key(value, given, like=condition.name == "~~")) and key.ref.source is source:
                    yield key
    yield from _ranges(source)


def links(source: Source) -> Iterator[JoinLink]:
    for condition in source.conditions:
        if isinstance(condition, Op) and condition.name == "=" and not zone_shift(condition):
            for near, far in (condition.args, condition.args[::-1]):
                term = replace(condition, origin)
                mine, theirs = _strict_column(near), _strict_column(replace(far, origin))
                if mine and theirs and mine.source is source and theirs.source is not source:
                    yield JoinLink(mine, theirs, term)


def filters(source: Source) -> list[Expr]:
    """The conditions that can be checked on a row of this source alone."""
    loosened = (
        at_any_time(condition)
        for condition in source.conditions
        if is_writable(condition, source, zoned=True)
    )
    return [term for term in loosened if term and columns(term) and not zone_shift(term)]


def inherit(key: KeyColumn, link: JoinLink) -> KeyColumn | None:
    """From `a.x = b.y` and `b.y = :p` follows `a.x = :p`, which needs no lookup."""
    mine, theirs = link.mine.column, link.theirs.column
    direct = isinstance(link.term, Op) and all(isinstance(arg, Ref) for arg in link.term.args)
    alike = is_plain(mine) and is_plain(theirs) and kind_of(mine) == kind_of(theirs)
    if direct and alike and key.value is key.ref and key.ref.column == theirs:
        return KeyColumn(link.mine, link.mine, key.given, key.part)
    return None


def columns(expr: Expr) -> set[str]:
    return {ref.column.name for ref in refs(expr)}


def column_uses(expr: Expr) -> Iterator[tuple[str, bool]]:
    """Each mention of a column, and whether it is only tested for NULL there."""
    match expr:
        case Op("is", (Ref(_, column), Const("keyword", "null"))):
            yield column.name, True
        case Ref(_, column):
            yield column.name, False
        case Op(_, args):
            for arg in args:
                yield from column_uses(arg)


def as_test(term: Expr, negated: bool = False) -> ValueTest | None:
    """The filter as a test of the logged text, if that is exact. The worker then needs no query for it."""
    values: set[str | None]
    match term:
        case Op("not", (inner,)):
            return as_test(inner, not negated)
        case Op("<>", args):
            return as_test(Op("=", args), not negated)
        case Op("is", (Ref(_, column), Const(_, word))):
            return ValueTest(column.name, (None if word == "null" else word[0],), negated)
        case Ref(_, column) if column.base == "bool":
            values = {"t"}
        case Op("=" | "in", (left, right)):
            ref = left.args[0] if isinstance(left, Op) and left.detail == "text" else left
            if not isinstance(ref, Ref) or (ref is not left and ref.column.base not in _TEXT):
                return None
            items = right.args if isinstance(right, Op) and right.name == "list" else (right,)
            column, values = ref.column, {_output_text(item, ref) for item in items}
            if None in values:
                return None
        case _:
            return None
    # NULL passes neither a comparison nor its opposite.
    return ValueTest(column.name, (*sorted(values, key=str), *[None] * negated), negated)


def _output_text(expr: Expr, ref: Ref) -> str | None:
    """A constant as Postgres would print it in that column."""
    match kind_of(ref.column), expr:
        case "text", Op("cast", (inner,), name) if name in (*_TEXT, ref.column.type):
            return _output_text(inner, ref)
        case "text", Const("string", text):
            return text
        case "int", Const("number", text) if re.fullmatch(r"0|-?[1-9][0-9]*", text):
            return text
        case "bool", Const("keyword", "true" | "false" as word):
            return word[0]
    return None


def _strict_column(expr: Expr) -> Ref | None:
    """The column, if the expression is NULL whenever that is."""
    match expr:
        case Ref() if expr.usable:
            return expr
        case Op("cast", (inner,)) | Op("call", (inner,), "lower" | "upper"):
            return _strict_column(inner)
    return None


def _key(value: Expr, given: Expr, like: bool = False) -> KeyColumn | None:
    if not (ref := _strict_column(value)) or not (kind := _kind(value)):
        return None
    array = isinstance(given, Op) and given.name == "elements"
    items = given.args if isinstance(given, Op) and given.name in ("list", "elements") else (given,)
    names = []
    for item in items:
        while isinstance(item, Op) and len(item.args) == 1:
            if item.name == "call" and item.detail in ("lower", "upper") and kind in ("text", "folded"):
                kind = "folded"
            elif item.name != "cast" or not _keeps(item.detail, kind, ref):
                return None
            item = item.args[0]
        if not isinstance(item, Param):
            return None
        names.append(item.name)
    if like and kind != "text":
        return None
    return KeyColumn(ref, value, given, Part("prefix" if like else kind, tuple(names), array))


def _ranges(source: Source) -> Iterator[KeyColumn]:
    """Makes a prefix key of `low <= column <= high`.

    If text sorts by bytes, every value between two strings starts with the prefix that they share.
    """
    lows: dict[str, KeyColumn] = {}
    highs: dict[str, KeyColumn] = {}
    for condition in source.conditions:
        if isinstance(condition, Op) and condition.name in (">", ">=", "<", "<="):
            key = _key(condition.args[0], condition.args[1])
            if key and key.ref.source is source and key.value is key.ref and key.part.kind == "text":
                (lows if condition.name[0] == ">" else highs)[key.ref.column.name] = key
    for name, low in lows.items():
        if name in highs and low.ref.column.bytewise:
            ends = low.part.params + highs[name].part.params
            yield KeyColumn(low.ref, low.ref, low.given, Part("prefix", ends, between=True))


def _keeps(cast: str, kind: Kind, ref: Ref) -> bool:
    return cast in _CASTS[kind] or (ref.column.base in ("enum", "citext") and cast == ref.column.type)


def _kind(value: Expr) -> Kind | None:
    """How to normalize the column's logged text and the parameter, so that equal values make one tag."""
    match value:
        case Ref(_, column):
            return kind_of(column)
        case Op("cast", (inner,), "text" | "varchar") if kind := _kind(inner):
            return (
                "text" if kind in ("int", "uuid") else kind if kind in ("text", "folded", "padded") else None
            )
        case Op("call", (inner,)) if _kind(inner) in ("text", "folded"):
            return "folded"
    return None
