"""A query with its names resolved, its views opened, and only the distinctions that rules need.

Nodes compare by identity: two mentions of one table are two sources.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from unstale.postgres import Column, Relation
from unstale.tags import Kind

# The types whose values are captured and compared, and how each is spelled in a tag, if it can be.
KINDS: dict[str, Kind | None] = {
    **{"int2": "int", "int4": "int", "int8": "int", "numeric": "numeric", "uuid": "uuid", "bool": "bool"},
    **{"text": "text", "varchar": "text", "enum": "text", "bpchar": "padded", "citext": "folded"},
    **{"date": "date", "timestamp": None, "timestamptz": None, "time": None, "interval": None},
    **{"float4": None, "float8": None, "inet": None},
}
COMPARISONS = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}  # each with its mirror image


@dataclass(eq=False)
class Source:
    """One mention of a table. It gets one rule."""

    relation: Relation
    only: bool = False
    ignored: frozenset[str] = frozenset()  # columns whose changes are ignored
    policies: list["Expr"] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    reads_all: bool = False
    conditions: list["Expr"] = field(default_factory=list)  # each is true of every row that matters
    clocks: list[tuple["Expr", "Expr"]] = field(default_factory=list)  # `a <= now()` as (a, now())


@dataclass(eq=False)
class Ref:
    source: Source
    column: Column

    @property
    def usable(self) -> bool:
        """Whether a rule may test its value."""
        column = self.column
        return column.base in KINDS and not column.virtual and column.name not in self.source.ignored


@dataclass(eq=False)
class Out:
    """A column of a subquery, a view or a CTE."""

    query: "Subquery"
    index: int


@dataclass(eq=False)
class Param:
    name: str


@dataclass(eq=False)
class Const:
    kind: Literal["string", "number", "keyword"]
    text: str


@dataclass(eq=False)
class Op:
    """An operator or a function. With no name, it is one that is not understood."""

    name: str
    args: tuple["Expr", ...] = ()
    detail: str = ""  # a cast's type, a call's function, or the clock's spelling


@dataclass(eq=False)
class Sub:
    query: "Subquery"
    use: Literal["value", "rows", "exists"]


class Sort(NamedTuple):
    key: "Expr"
    direction: str


@dataclass(eq=False)
class Join:
    left: "Node"
    right: "Node"
    kind: Literal["inner", "left", "full"]
    on: list["Expr"] = field(default_factory=list)


@dataclass(eq=False)
class OtherRows:
    """Rows from no table that is followed here: a function, VALUES, a recursive CTE's own name."""

    args: tuple["Expr", ...] = ()


@dataclass(eq=False)
class Select:
    names: list[str]
    outputs: list["Expr"]
    node: "Node"
    where: list["Expr"] = field(default_factory=list)
    others: list["Expr"] = field(default_factory=list)  # read whichever outputs are used
    order: list[Sort] = field(default_factory=list)
    limit: "Expr | None" = None
    offset: "Expr | None" = None
    grouped: bool = False  # GROUP BY or DISTINCT
    cross_row: bool = False  # a row's result depends on other rows: OVER, DISTINCT ON, ROLLUP
    one_to_one: bool = False  # each row that passes WHERE gives one row, before any LIMIT
    open: bool = False  # it has more columns than `names`, from a function's star
    starred: list["Node"] = field(default_factory=list)  # what each `*` among its outputs stands for

    @property
    def is_barrier(self) -> bool:
        """Whether a condition on its result says nothing about which rows inside it matter."""
        return self.cross_row or self.open or self.limit is not None or self.offset is not None


@dataclass(eq=False)
class SetOp:
    names: list[str]
    arms: list["Subquery"]
    others: list["Expr"] = field(default_factory=list)
    is_barrier: bool = False
    open: bool = False
    appends: bool = False  # a plain UNION ALL, in which no column decides which rows there are


Expr = Ref | Out | Param | Const | Op | Sub
Subquery = Select | SetOp
Node = Source | Join | OtherRows | Select | SetOp


def walk(expr: Expr) -> Iterator[Expr]:
    """The expression and its parts, short of what is inside subqueries."""
    yield expr
    if isinstance(expr, Op):
        for arg in expr.args:
            yield from walk(arg)


def refs(expr: Expr) -> list[Ref]:
    return [part for part in walk(expr) if isinstance(part, Ref)]


def replace(expr: Expr, swap: Callable[[Expr], Expr]) -> Expr:
    """Swap the leaves. Parts with nothing to swap keep their identity."""
    if not isinstance(expr, Op):
        return swap(expr)
    args = tuple(replace(arg, swap) for arg in expr.args)
    return expr if args == expr.args else Op(expr.name, args, expr.detail)


def terms(expr: Expr) -> list[Expr]:
    if isinstance(expr, Op) and expr.name == "and":
        return [term for arg in expr.args for term in terms(arg)]
    return [expr]


def origin(expr: Expr) -> Expr:
    """The table's column that a subquery's column copies, if it does. Its value is that of a row, or NULL."""
    match expr:
        case Out(Select(open=False) as query, index):
            found = origin(query.outputs[index])
        case Sub(query, "value") if query.names:
            found = origin(Out(query, 0))
        case _:
            return expr
    return found if isinstance(found, Ref) else expr


def column_of(expr: Expr) -> Column | None:
    """A column that has the expression's type and collation, if it copies only such columns."""
    match origin(expr):
        case Ref(_, column):
            return column
        case Out(Select(open=False) as query, index):
            return column_of(query.outputs[index])
        case Out(SetOp(open=False) as query, index):
            columns = [column_of(Out(arm, index)) for arm in query.arms]
            if len({column and family(column) for column in columns}) == 1:
                return columns[0]
    return None


def family(column: Column) -> tuple[str, str | None]:
    """Columns of one family can be merged with no change to how their values compare."""
    wider = {"int2": "bigint", "int4": "bigint", "varchar": "text"}
    return wider.get(column.base, column.type), column.collation


def kind_of(column: Column) -> Kind | None:
    return KINDS.get(column.base) if column.deterministic else None


def is_plain(column: Column) -> bool:
    """Whether equal values of it are identical."""
    return kind_of(column) in ("int", "text", "uuid", "bool", "date") or column.base.startswith("timestamp")


def members(node: Node) -> Iterator[Node]:
    """What a FROM clause joins."""
    if isinstance(node, Join):
        yield from members(node.left)
        yield from members(node.right)
    else:
        yield node


def read_later_columns(node: Node | None) -> None:
    """Notes that its whole row is read, so that a column which a table gains later matters too."""
    match node:
        case Source():
            node.reads_all = True
        case Select(starred=parts) | SetOp(arms=parts):
            for part in parts:
                read_later_columns(part)


def owner(expr: Expr) -> Node | None:
    """The member of a FROM clause that a column belongs to."""
    return expr.source if isinstance(expr, Ref) else expr.query if isinstance(expr, Out) else None
