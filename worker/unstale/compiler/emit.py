"""Writes SQL from our tree. Only what is written here is run, never a query's own text."""

from collections.abc import Mapping, Sequence

from unstale.compiler.fields import digest_sql
from unstale.compiler.zones import zone_shift
from unstale.postgres.quoting import identifier, literal
from unstale.query.tree import (
    COMPARISONS,
    Const,
    Expr,
    Join,
    Node,
    Op,
    Out,
    Param,
    Ref,
    Select,
    Source,
    Sub,
    members,
    owner,
    walk,
)

_INFIX = {*COMPARISONS, "and", "or", "is", "is distinct from", "~~", "~~*", "||", "+", "-", "*", "/"}


class Unwritable(Exception):
    """The expression cannot be written as SQL for a rule. Its message completes "the query has …"."""


def is_writable(expr: Expr, *sources: Source, zoned: bool = False) -> bool:
    """Whether it can be worked out from one row of these sources, the clock and, if `zoned`, a zone."""
    if any(isinstance(part, Sub) for part in walk(expr)) or (zone_shift(expr) and not zoned):
        return False
    try:
        Emitter(sources).in_utc(expr)
    except Unwritable:
        return False
    return True


class Emitter:
    """Aliases are numbered as they are met, so queries that mean the same give the same text."""

    def __init__(self, sources: Sequence[Source] = (), now: str = "now()") -> None:
        self.aliases: dict[Node | None, str] = {source: f"t{n}" for n, source in enumerate(sources)}
        self.now = now
        self.given: Mapping[Expr, str] = {}  # SQL to write in place of some expressions
        self._written: set[tuple[Select, int]] = set()  # the columns that subqueries were written with

    def expr(self, expr: Expr) -> str:
        sql = self.in_utc(expr)
        if zone_shift(expr):
            raise Unwritable("a condition that rests on the session's time zone")
        return sql

    def in_utc(self, expr: Expr) -> str:
        """The SQL, even if it depends on the time zone. The caller must allow for the site's zone."""
        if expr in self.given:
            return self.given[expr]
        match expr:
            case Ref(source, column) if source in self.aliases:
                if not expr.usable:
                    raise Unwritable(f"a test of {column.name}, whose values are not followed")
                return f"{self.aliases[source]}.{identifier(column.name)}"
            case Out(Select() as query, index) if query in self.aliases:
                if (query, index) not in self._written:
                    raise Unwritable("a test of a subquery's column that is not understood")
                return f"{self.aliases[query]}.c{index}"
            case Ref() | Out():
                raise Unwritable("a column of an outer query")
            case Param(name) | Op("elements", (Param(name),)):
                raise Unwritable(f"a test of :{name} that no row gives a value for")
            case Const(kind, text):
                return literal(text) if kind == "string" else f"({text})" if text[0] == "-" else text
            case Sub(Select() as query, use):
                return f"{'exists ' * (use == 'exists')}({self._select(query, strict=use != 'exists')})"
            case Op("now"):
                return self.now
            case Op("any zone", (arg,)):
                return self.in_utc(arg)
            case Op("digest", (arg,)):
                return digest_sql(self.in_utc(arg))
            case Op("not", (arg,)):
                return f"(not {self.in_utc(arg)})"
            case Op("cast", (arg,), name):
                return f"cast({self.in_utc(arg)} as {name})"
            case Op("call", args, name):
                return f"{name}({', '.join(map(self.in_utc, args))})"
            case Op("list", args):
                return ", ".join(map(self.in_utc, args))
            case Op("in", (value, Op("list", _, "array") as among)) if among not in self.given:
                # An array's items settle their type among themselves. A list's take the value's.
                return f"({self.in_utc(value)} = any(array[{self.in_utc(among)}]))"
            case Op("in", (value, among)):
                return f"({self.in_utc(value)} in ({self.in_utc(among)}))"
            case Op(name, args) if name in _INFIX:
                return f"({f' {name} '.join(map(self.in_utc, args))})"
        raise Unwritable("a condition or a sort key that is not understood")

    def where(self, terms: Sequence[Expr]) -> str:
        return " and ".join(map(self.expr, terms)) or "true"

    def rows(self, select: Select, needed: Sequence[Expr]) -> str:
        """FROM and WHERE for counting a query's rows. The count may be too low, and is never too high."""
        node = _without_unused(select.node, [*select.where, *needed])
        return f"from {self._node(node)} where {self.where(select.where)}"

    def _select(self, select: Select, strict: bool) -> str:
        if not select.one_to_one or select.is_barrier:
            raise Unwritable("a subquery that groups or limits")
        rows = f"from {self._node(select.node)} where {self.where(select.where)}"
        outputs = []
        for index, output in enumerate(select.outputs):
            try:
                outputs.append(f"{self.expr(output)} as c{index}")
                self._written.add((select, index))
            except Unwritable:
                if strict:
                    raise
        return f"select {', '.join(outputs)} {rows}"

    def _node(self, node: Node) -> str:
        if isinstance(node, Join):
            left, right = self._node(node.left), self._node(node.right)
            return f"({left} {node.kind} join {right} on {self.where(node.on)})"
        if isinstance(node, Source):
            if node.relation.row_security:
                raise Unwritable(f"row security on {node.relation.short}")
            sql = "only " * node.only + node.relation.name
        elif isinstance(node, Select):
            sql = f"lateral ({self._select(node, strict=False)})"
        else:
            raise Unwritable("a union, a function or an untracked table in FROM")
        return f"{sql} {self.aliases.setdefault(node, f't{len(self.aliases)}')}"


def _without_unused(node: Node, needed: Sequence[Expr]) -> Node:
    """Drop trailing left joins that nothing tests. They can only add rows."""
    if not isinstance(node, Join) or node.kind == "full":
        return node
    parts = [part for expr in needed for part in walk(expr)]
    # A subquery might name any table.
    tested = any(isinstance(part, Sub) or owner(part) in list(members(node.right)) for part in parts)
    if node.kind == "left" and not tested:
        return _without_unused(node.left, needed)
    if not isinstance(node.right, Source):
        return node
    return Join(_without_unused(node.left, [*needed, *node.on]), node.right, node.kind, node.on)
