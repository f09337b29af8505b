"""What a name means at one place in a query, by Postgres's rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from unstale.query.errors import Missing, Unreadable, suggest
from unstale.query.tokens import identifier
from unstale.query.tree import Expr, Op, Source, Subquery

Columns = Sequence[tuple[str, Expr]]


def name_of(node: exp.Expr) -> str:
    if not isinstance(node, exp.Identifier):
        raise Unreadable(f"{node.key} in place of a name")
    return identifier(node.name, node.quoted)


@dataclass(frozen=True)
class Range:
    """Something in FROM that has a name."""

    alias: str
    columns: Columns
    source: Source | None = None
    open: bool = False  # it may have more columns, whose names are not known

    def star(self) -> Columns:
        if self.source:
            self.source.reads_all = True
        return self.columns


@dataclass(frozen=True)
class Names:
    """What some part of a FROM clause offers."""

    ranges: Sequence[Range] = ()
    columns: Columns = ()  # those that need no qualifier, in the order of `*`

    def __add__(self, other: "Names") -> "Names":
        return Names([*self.ranges, *other.ranges], [*self.columns, *other.columns])

    @property
    def open(self) -> bool:
        return any(found.open for found in self.ranges)


@dataclass(eq=False)
class Cte:
    """Read anew at each mention, since each may need other rows."""

    node: exp.CTE
    scope: "Scope"
    reading: bool = False
    recursive: bool = False
    anchor: Subquery | None = None


@dataclass(frozen=True)
class Scope:
    names: Names = Names()
    outer: "Scope | None" = None
    ctes: Mapping[str, Cte] = field(default_factory=dict)
    # Words of the SQL that the parser took for something other than a name. Should one be a column's
    # name after all, that column counts as read.
    strays: frozenset[str] = frozenset()

    def within(self, names: Names) -> "Scope":
        return replace(self, names=names, outer=self)

    def levels(self) -> list[Names]:
        return [self.names, *(self.outer.levels() if self.outer else ())]

    def range(self, alias: str) -> Range:
        for names in self.levels():
            if found := [candidate for candidate in names.ranges if candidate.alias == alias]:
                if len(found) > 1:
                    raise Unreadable(f'two tables are called "{alias}"')
                return found[0]
        raise Unreadable(f'"{alias}" is not in FROM')

    def qualified(self, alias: str, name: str) -> Expr:
        found = self.range(alias)
        if column := pick(found.columns, name):
            return column
        if found.open:
            return Op("")
        raise _missing(name, [found])

    def column(self, name: str) -> Expr:
        unsure = False
        for names in self.levels():
            if column := pick(names.columns, name):
                return Op("", (column,)) if unsure else column
            unsure |= names.open
        ranges = [found for names in self.levels() for found in names.ranges]
        if any(found.alias == name for found in ranges):  # the whole row
            return Op("", tuple(column for _, column in self.range(name).star()))
        if unsure:
            return Op("")
        raise _missing(name, ranges)


def pick(columns: Columns, name: str) -> Expr | None:
    found = [column for candidate, column in columns if candidate == name]
    return Op("", tuple(found)) if len(found) > 1 else found[0] if found else None


def _missing(name: str, ranges: Sequence[Range]) -> Missing:
    tables = dict.fromkeys(found.source.relation.short if found.source else found.alias for found in ranges)
    known = [column for found in ranges for column, _ in found.columns]
    place = f" in {' or '.join(tables)}" if tables else ""
    return Missing(name, f'column "{name}" does not exist{place}{suggest(name, known)}')
