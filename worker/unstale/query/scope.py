"""What a name means at one place in a query, by Postgres's rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from unstale.query.errors import UnknownName, Unreadable, suggest
from unstale.query.tokens import fold_name
from unstale.query.tree import Expr, Op, Source, Subquery, read_later_columns

Columns = Sequence[tuple[str, Expr]]


def name_of(node: exp.Expr) -> str:
    if not isinstance(node, exp.Identifier):
        raise Unreadable(f"{node.key} in place of a name")
    return fold_name(node.name, node.quoted)


@dataclass(frozen=True)
class FromItem:
    """Something in FROM that has a name."""

    alias: str
    columns: Columns
    source: Source | Subquery | None = None
    open: bool = False  # it may have more columns, whose names are not known

    def star(self) -> Columns:
        read_later_columns(self.source)
        return self.columns


@dataclass(frozen=True)
class Names:
    """The tables and columns that part of a FROM clause makes visible."""

    items: Sequence[FromItem] = ()
    columns: Columns = ()  # those that need no qualifier, in the order of `*`

    def __add__(self, other: "Names") -> "Names":
        return Names([*self.items, *other.items], [*self.columns, *other.columns])

    @property
    def open(self) -> bool:
        return any(found.open for found in self.items)


@dataclass(eq=False)
class Cte:
    """A WITH query. It is resolved again at each mention, since each may need other rows."""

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
    # Words that the parser took for keywords. If one is a column's name after all, the column counts as read.
    unparsed: frozenset[str] = frozenset()

    def within(self, names: Names) -> "Scope":
        return replace(self, names=names, outer=self)

    def levels(self) -> list[Names]:
        return [self.names, *(self.outer.levels() if self.outer else ())]

    def item(self, alias: str) -> FromItem:
        for names in self.levels():
            if found := [candidate for candidate in names.items if candidate.alias == alias]:
                if len(found) > 1:
                    raise Unreadable(f'two tables are called "{alias}"')
                return found[0]
        raise Unreadable(f'"{alias}" is not in FROM')

    def qualified(self, alias: str, name: str) -> Expr:
        found = self.item(alias)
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
        items = [found for names in self.levels() for found in names.items]
        if any(found.alias == name for found in items):  # the whole row
            return Op("", tuple(column for _, column in self.item(name).star()))
        if unsure:
            return Op("")
        raise _missing(name, items)


def pick(columns: Columns, name: str) -> Expr | None:
    found = [column for candidate, column in columns if candidate == name]
    return Op("", tuple(found)) if len(found) > 1 else found[0] if found else None


def _missing(name: str, items: Sequence[FromItem]) -> UnknownName:
    tables = dict.fromkeys(
        found.source.relation.short if isinstance(found.source, Source) else found.alias for found in items
    )
    known = [column for found in items for column, _ in found.columns]
    place = f" in {' or '.join(tables)}" if tables else ""
    return UnknownName(name, f'column "{name}" does not exist{place}{suggest(name, known)}')
