"""Walks a query from its result down, and tells each source what is read of it and which rows can matter.

A *fact* is a condition that every row which matters has met. Taking the other rows out of the table
would leave the result as it is, whatever the tables hold.
"""

from collections.abc import Sequence

from unstale.compiler.clock import clock_term, inner_comparisons
from unstale.query.references import MOMENT, ON_TIME, References
from unstale.query.tree import (
    Const,
    Expr,
    Join,
    Node,
    Op,
    Out,
    Param,
    Ref,
    Rows,
    Select,
    SetOp,
    Source,
    Sub,
    Subquery,
    column_of,
    is_plain,
    replace,
    walk,
)

MAX_FACTS = 300  # for one source. Forgetting a fact only widens its rule


class Relevance:
    def __init__(self, query: Subquery, trace: References) -> None:
        self.trace = trace
        self.sources: list[Source] = []
        # Each query with ORDER BY and LIMIT, and a marker. It travels as a fact, and so reaches just the
        # sources that every row of that query has a part of.
        self.limited: dict[Expr, Select] = {}
        self.params: set[str] = set()  # those that choose rows, as against those in LIMIT and OFFSET
        self._used: set[Expr] = set()
        self._wanted: dict[Sub, list[Expr]] = {}
        self._use(Sub(query, "rows"))

    def _node(self, node: Node, facts: Sequence[Expr]) -> None:
        match node:
            case Source():
                node.facts = list(facts[:MAX_FACTS])
                self.sources.append(node)
                self._use(*node.policies)
            case Join(left, right, kind, on):
                for side, known in zip((left, right), sides(kind, facts, self._implied(on)), strict=True):
                    self._node(side, known)
                self._use(*on)
            case Rows(args):
                self._use(*args)
            case Select():
                known = [*_inward(facts, node, node), *self._implied(node.where)]
                if node.order and node.limit:
                    known.append(marker := Op(""))
                    self.limited[marker] = node
                self._node(node.node, known)
                self._use(*node.where, *node.others, *(sort.key for sort in node.order))
                tested = set(self.params)
                self._use(*filter(None, (node.limit, node.offset)))
                self.params = tested
            case SetOp():
                for arm in node.arms:
                    self._node(arm, _inward(facts, node, arm))
                    self._use(*_columns(arm))
                self._use(*node.others)

    def _implied(self, terms: Sequence[Expr]) -> list[Expr]:
        """The terms, and what follows from those that are joins in disguise."""
        facts = list(terms)
        for term in terms:
            match term:
                case Op("in", (value, Sub(query) as sub)) if len(query.names) == 1:
                    self._wanted[sub] = [Op("=", (value, Out(query, 0)))]
                    facts += self._wanted[sub]
                case Sub(Select(one_to_one=True) as query, "exists"):
                    facts += self._implied(query.where)
        return facts

    def _use(self, *exprs: Expr) -> None:
        for expr in exprs:
            if expr in self._used:
                continue
            self._used.add(expr)
            match expr:
                case Ref(source, column):
                    source.reads.add(column.name)
                case Param(name):
                    self.params.add(name)
                case Out(Select() as query, index):
                    self._use(*(query.outputs if query.open else [query.outputs[index]]))
                case Sub(query, use):
                    self._node(query, self._wanted.get(expr, ()))
                    self._use(*(() if use == "exists" else _columns(query)))
                case Const("string", text) if moment := MOMENT.fullmatch(text):
                    self.trace.refuse(moment[1].lower(), ON_TIME)
                case Op("now", _, spelling):
                    self.trace.refuse(spelling, ON_TIME)
                case Op() if clock := clock_term(expr):
                    clock.source.clocks.append((clock.time, clock.present))
                    self._use(clock.time, *(arg for arg in expr.args if arg is not clock.present))
                    self._use(*(part for part in walk(clock.present) if isinstance(part, Const)))
                case Op() if inner := inner_comparisons(expr):
                    self._use(*inner, *(arg for arg in expr.args if isinstance(arg, Out)))
                case Op("=" | "<>" | "in" | "~~" | "~~*", (first, second)) if _is_text(first):
                    # Beside text, 'today' is only a word.
                    self._used.update(_words(second))
                    self._use(first, second)
                case Op(_, args):
                    self._use(*args)


def sides(kind: str, above: Sequence[Expr], on: Sequence[Expr]) -> tuple[Sequence[Expr], Sequence[Expr]]:
    """The facts of a join's two sides.

    A preserved row shows whether or not it meets ON. A nullable row that fails WHERE still matters: it
    holds back the row of NULLs that might pass.
    """
    if kind == "inner":
        return [*above, *on], [*above, *on]
    return (above, on) if kind == "left" else ((), ())


def _inward(facts: Sequence[Expr], query: Subquery, inner: Subquery) -> list[Expr]:
    """Facts about a query's result, restated about what it selects from, or about one of its arms."""
    if query.sealed:
        return []
    merges = isinstance(query, SetOp) or query.merges

    def swap(expr: Expr) -> Expr:
        if not isinstance(expr, Out) or expr.query is not query:
            return expr
        column = column_of(expr)
        if not column or (merges and not is_plain(column)):  # 1.0 and 1.00 merge, yet a test can part them
            return Op("")
        return query.outputs[expr.index] if isinstance(query, Select) else Out(inner, expr.index)

    return [replace(fact, swap) for fact in facts]


def _columns(query: Subquery) -> list[Expr]:
    return query.outputs if isinstance(query, Select) else []


def _words(expr: Expr) -> list[Expr]:
    """The constants in it that are never read as a time."""
    if (
        isinstance(expr, Op)
        and expr.name in ("list", "cast")
        and not expr.detail.startswith(("date", "time"))
    ):
        return [word for arg in expr.args for word in _words(arg)]
    return [expr] if isinstance(expr, Const) else []


def _is_text(expr: Expr) -> bool:
    if isinstance(expr, Op):
        return expr.detail in ("text", "lower", "upper")
    column = column_of(expr)
    return bool(column and column.base in ("text", "varchar", "bpchar", "citext", "enum"))
