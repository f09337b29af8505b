"""Turns sqlglot's expressions into ours.

An operator or a function keeps its name only if `emit` is sure to write it back unchanged. Any other becomes
a nameless `Op`, of which we know only what it reads.
"""

import re
from collections.abc import Callable

from sqlglot import exp

from unstale.postgres import Catalog
from unstale.query.errors import Unreadable
from unstale.query.pasted import CLOCK_READING
from unstale.query.references import CLOCK_CALLS
from unstale.query.scope import Scope, name_of
from unstale.query.syntax import PARAM_MARK, output_name, unwrap
from unstale.query.tree import Const, Expr, Op, Param, Source, Sub, Subquery

MAX_PARTS = 20_000

_BINARY: dict[type[exp.Expr], str] = {
    **{exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="},
    **{exp.Like: "~~", exp.ILike: "~~*", exp.NullSafeNEQ: "is distinct from"},
    **{exp.DPipe: "||", exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"},
}
# How tightly each binds in Postgres. sqlglot ranks the tests differently among themselves.
_TEST = 1
_BINDING: dict[type[exp.Expr], int] = {
    **dict.fromkeys((*_BINARY, exp.Not, exp.Is, exp.In, exp.Between), _TEST),
    **{exp.DPipe: 2, exp.Add: 3, exp.Sub: 3, exp.Mul: 4, exp.Div: 4},
}
_CALLS = frozenset(
    {"lower", "upper", "length", "abs", "coalesce", "nullif", "greatest", "least", "date_trunc", "timezone"}
)
_TYPES = {
    **{"SMALLINT": "int2", "INT": "int4", "BIGINT": "int8", "DECIMAL": "numeric", "DOUBLE": "float8"},
    **{"TEXT": "text", "VARCHAR": "varchar", "BPCHAR": "bpchar", "BOOLEAN": "bool", "UUID": "uuid"},
    **{"DATE": "date", "TIMESTAMP": "timestamp", "TIMESTAMPTZ": "timestamptz", "INTERVAL": "interval"},
}
_NUMBER = r"[0-9]{1,50}(\.[0-9]{1,50})?"
_QUERIES = (exp.Select, exp.SetOperation, exp.Subquery)


class Expressions:
    def __init__(self, catalog: Catalog, query: Callable[[exp.Expr, Scope], Subquery]) -> None:
        self.catalog = catalog
        self.query = query
        self.count = 0
        # Where the user has overloaded an operator or a cast, its usual meaning cannot be assumed.
        self.overloaded = {hook.symbol or "::" for hook in catalog.hooks if hook.scalar}

    def read(self, node: exp.Expr, scope: Scope) -> Expr:
        self.count += 1
        if self.count > MAX_PARTS:
            raise Unreadable(f"more than {MAX_PARTS:,} parts, with its views and CTEs written out")
        node = unwrap(node)
        if known := (_is_unambiguous(node) and (self._value(node, scope) or self._operator(node, scope))):
            return Op("not", (known,)) if node.args.get("negate") else known
        if isinstance(node, exp.Table | exp.Lambda | exp.Command | exp.Placeholder | exp.Parameter):
            raise Unreadable(f"a {node.key} inside an expression")
        return Op("", tuple(self.read(child, scope) for child in node.iter_expressions()))

    def binary(self, symbol: str, *operands: Expr) -> Op:
        uses = "=" if symbol in ("in", "is distinct from") else symbol
        return Op("" if uses in self.overloaded else symbol, operands)

    def _value(self, node: exp.Expr, scope: Scope) -> Expr | None:
        match node:
            case exp.Column():
                return _column(node, scope)
            case exp.Identifier():  # a field, a window or a collation, unless it is a misread column
                columns = [column for names in scope.levels() for column in names.columns]
                return Op("", tuple(column for name, column in columns if name == name_of(node)))
            case exp.Literal() if CLOCK_READING.fullmatch(node.name):
                # A time pasted from a log is not used as a filter, since it would hide every later row.
                return Op("")
            case exp.Literal() if node.is_string:
                return Const("string", node.name)
            case exp.Literal() if re.fullmatch(_NUMBER, node.name):
                return Const("number", node.name)
            case exp.Neg() if isinstance(node.this, exp.Literal) and re.fullmatch(_NUMBER, node.this.sql()):
                return Const("number", f"-{node.this.name}")
            case exp.RawString() | exp.ByteString() | exp.National() | exp.UnicodeString():
                return Op("", (Const("string", node.name),))
            case exp.Boolean():
                return Const("keyword", "true" if node.this else "false")
            case exp.Null():
                return Const("keyword", "null")
            case exp.CurrentTimestamp() | exp.CurrentDate() | exp.Localtimestamp():
                return _clock(node)
            case exp.Exists():
                return Sub(self.query(node.this, scope), "exists")
            case exp.Array() | exp.Any() | exp.All() if rows := _rows(node):
                return Op("", (Sub(self.query(rows, scope), "rows"),))
            case exp.Select() | exp.SetOperation() | exp.Subquery():
                return Sub(self.query(node, scope), "value")
        return None

    def _operator(self, node: exp.Expr, scope: Scope) -> Expr | None:
        def read(*nodes: exp.Expr) -> tuple[Expr, ...]:
            return tuple(self.read(child, scope) for child in nodes)

        match node:
            case exp.And() | exp.Or():
                return Op(node.key, read(*node.flatten(unnest=False)))
            case exp.Not():
                return Op("not", read(node.this))
            case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
                return Op("is", read(node.this, node.expression))
            case exp.Between() if not node.args.get("symmetric") and not node.this.find(exp.Between):
                value, low, high = read(node.this, node.args["low"], node.args["high"])
                return Op("and", (self.binary(">=", value, low), self.binary("<=", value, high)))
            case exp.In() if node.args.get("query"):
                return self.binary("in", *read(node.this), self._elements(node.args["query"], scope))
            case exp.In() if node.expressions:
                return self.binary("in", *read(node.this), Op("list", read(*node.expressions)))
            case exp.EQ(this=exp.Tuple() as left, expression=exp.Tuple() as right) if not node.find(exp.Star):
                pairs = zip(left.expressions, right.expressions, strict=False)
                return Op("and", tuple(self.binary("=", *read(*pair)) for pair in pairs))
            case exp.EQ() if isinstance(node.expression, exp.Any):
                return self.binary("in", *read(node.this), self._elements(node.expression.this, scope))
            case exp.NEQ() if (every := _all(node.expression)) and "<>" not in self.overloaded:
                return Op("not", (self.binary("in", *read(node.this), self._elements(every, scope)),))
            case exp.Collate():
                return Op("", read(node.this))
            case exp.Cast() if type(node) is exp.Cast and (name := self._type(node.to)):
                return Op("cast", read(node.this), name)
            case exp.AtTimeZone():
                return Op("call", read(node.args["zone"], node.this), "timezone")
            case exp.Dot() if isinstance(node.expression, exp.Anonymous):  # a call that names its schema
                return Op("", read(node.expression))
            case exp.Anonymous():
                return self._call(output_name(node), read(*node.expressions))
            case _ if type(node) in _BINARY:
                return self.binary(_BINARY[type(node)], *read(node.this, node.expression))
        return None

    def _call(self, name: str, args: tuple[Expr, ...]) -> Expr:
        overloads = self.catalog.functions([name]) if name in _CALLS | CLOCK_CALLS else []
        theirs = any(found.body and found.visible and not found.extension for found in overloads)
        if name in CLOCK_CALLS:
            return Op("", (Op("now", (), name), *args)) if theirs else Op("now", (), name)
        return Op("call", args, name) if name in _CALLS and not theirs else Op("", args)

    def _elements(self, node: exp.Expr, scope: Scope) -> Expr:
        """The right side of `= ANY`."""
        node = unwrap(node)
        if isinstance(node, _QUERIES):
            return Sub(self.query(node, scope), "rows")
        cast = None
        if isinstance(node, exp.Cast) and node.to.is_type("array"):
            cast = self._type(node.to.expressions[0])
            node = unwrap(node.this) if cast else node

        def item(node: exp.Expr) -> Expr:
            return Op("cast", (self.read(node, scope),), cast) if cast else self.read(node, scope)

        if isinstance(node, exp.Array) and node.expressions and not _rows(node):
            return Op("list", tuple(map(item, node.expressions)), "array")
        return Op("elements", (item(node),))

    def _type(self, node: exp.Expr) -> str | None:
        if not isinstance(node, exp.DataType) or node.expressions or "::" in self.overloaded:
            return None
        if isinstance(kind := node.args.get("kind"), exp.Expr):
            parts = kind.find_all(exp.Identifier, bfs=False)
            return self.catalog.label_types.get(".".join(map(name_of, parts)))
        return _TYPES.get(getattr(node.this, "name", ""))


def _is_unambiguous(node: exp.Expr) -> bool:
    """False where Postgres might group the operands differently than sqlglot has."""
    if isinstance(node, exp.Not) or not (binding := _BINDING.get(type(node))):
        return True
    return all(
        (inner := _BINDING.get(type(child), 9)) > binding
        or (inner == binding != _TEST and child is node.this)
        or (isinstance(node, exp.In) and child is not node.this)
        for child in node.iter_expressions()
    )


def _rows(node: exp.Expr) -> exp.Expr | None:
    """The subquery of ARRAY(…), ANY (…) or ALL (…)."""
    children = list(node.iter_expressions())
    bracketed = isinstance(node, exp.Array) and any(isinstance(child, exp.Subquery) for child in children)
    return children[0] if len(children) == 1 and isinstance(children[0], _QUERIES) and not bracketed else None


def _all(node: exp.Expr) -> exp.Expr | None:
    """What ALL (…) holds."""
    is_all = isinstance(node, exp.All) or (
        isinstance(node, exp.Anonymous) and str(node.this).lower() == "all"
    )
    return next(node.iter_expressions(), None) if is_all else None


def _column(node: exp.Column, scope: Scope) -> Expr:
    table = node.args.get("table")
    if isinstance(node.this, exp.Star) and table:
        return Op("", tuple(column for _, column in scope.item(name_of(table)).star()))
    if node.name.startswith(PARAM_MARK):
        return Param(node.name[1:])
    name = name_of(node.this)
    if table:
        if schema := node.args.get("db"):
            source = scope.item(name_of(table)).source
            if not isinstance(source, Source) or source.relation.schema != name_of(schema):
                raise Unreadable("a column that names its schema")
        return scope.qualified(name_of(table), name)
    return scope.column(name)


def _clock(node: exp.Expr) -> Expr:
    spelling, cast = {
        "currenttimestamp": ("current_timestamp", None),
        "currentdate": ("current_date", "date"),
        "localtimestamp": ("localtimestamp", "timestamp"),
    }[node.key]
    now = Op("now", (), spelling)
    if node.this:  # rounded to some precision, which may be up
        return Op("", (now,))
    return Op("cast", (now,), cast) if cast else now
