"""Walks a query from its result down, and notes on each source the columns read and its conditions.

A source's *condition* is a test, from WHERE or ON, such that rows which fail it cannot affect the result.
"""

from collections.abc import Sequence, Set

from unstale.compiler.clock import clock_term, inner_comparisons
from unstale.query.references import NOW_WORD, USES_TIME, References
from unstale.query.tree import (
    Const,
    Expr,
    Join,
    Node,
    Op,
    OtherRows,
    Out,
    Param,
    Ref,
    Select,
    SetOp,
    Source,
    Sub,
    Subquery,
    column_of,
    is_plain,
    read_later_columns,
    replace,
    walk,
)

MAX_CONDITIONS = 300  # for one source. Forgetting a condition only widens its rule


class Relevance:
    def __init__(self, query: Subquery, references: References, unused: Set[int]) -> None:
        self.references = references
        self.sources: list[Source] = []
        # Each query with ORDER BY and LIMIT, keyed by a dummy condition. The dummy is passed down like a real
        # condition, so it ends up on just those sources that are not on an outer join's nullable side.
        self.limited: dict[Expr, Select] = {}
        self.params: set[str] = set()  # those that choose rows, as against those in LIMIT and OFFSET
        self._used: set[Expr] = set()
        self._wanted: dict[Sub, list[Expr]] = {}
        self._node(query, ())
        self._use_all(query, unused)

    def _use_all(self, query: Subquery, unused: Set[int] = frozenset()) -> None:
        if isinstance(query, SetOp):
            for arm in query.arms:
                self._use_all(arm)
            return
        read_later_columns(query)
        for position, output in enumerate(query.outputs):
            # Only a plain column can be passed over: any other expression might add rows, or raise an error.
            if position not in unused or query.open or not column_of(output):
                self._use(output)

    def _node(self, node: Node, conditions: Sequence[Expr]) -> None:
        match node:
            case Source():
                node.conditions = list(conditions[:MAX_CONDITIONS])
                self.sources.append(node)
                self._use(*node.policies)
            case Join(left, right, kind, on):
                for side, known in zip(
                    (left, right), sides(kind, conditions, self._implied(on)), strict=True
                ):
                    self._node(side, known)
                self._use(*on)
            case OtherRows(args):
                self._use(*args)
            case Select():
                known = [*_inward(conditions, node, node), *self._implied(node.where)]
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
                    self._node(arm, _inward(conditions, node, arm))
                if not node.appends:
                    self._use_all(node)
                self._use(*node.others)

    def _implied(self, terms: Sequence[Expr]) -> list[Expr]:
        """The terms, and the join conditions that `IN (SELECT …)` and `EXISTS` imply."""
        conditions = list(terms)
        for term in terms:
            match term:
                case Op("in", (value, Sub(query) as sub)) if len(query.names) == 1:
                    self._wanted[sub] = [Op("=", (value, Out(query, 0)))]
                    conditions += self._wanted[sub]
                case Sub(Select(one_to_one=True) as query, "exists"):
                    conditions += self._implied(query.where)
        return conditions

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
                case Out(SetOp(appends=True) as query, index):
                    self._use(*(Out(arm, index) for arm in query.arms))
                case Sub(query, use):
                    self._node(query, self._wanted.get(expr, ()))
                    if use != "exists":
                        self._use_all(query)
                case Const("string", text) if moment := NOW_WORD.fullmatch(text):
                    self.references.refuse(moment[1].lower(), USES_TIME)
                case Op("now", _, spelling):
                    self.references.refuse(spelling, USES_TIME)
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
    """The conditions of a join's two sides.

    In `a LEFT JOIN b`, a row of `a` shows even if it fails ON. A row of `b` matters even if it fails WHERE:
    without it there would be a row of NULLs, which might pass.
    """
    if kind == "inner":
        return [*above, *on], [*above, *on]
    return (above, on) if kind == "left" else ((), ())


def _inward(conditions: Sequence[Expr], query: Subquery, inner: Subquery) -> list[Expr]:
    """Conditions about a query's result, restated about what it selects from, or about one of its arms."""
    if query.is_barrier:
        return []
    merges = isinstance(query, SetOp) or query.grouped

    def swap(expr: Expr) -> Expr:
        if not isinstance(expr, Out) or expr.query is not query:
            return expr
        column = column_of(expr)
        if not column or (merges and not is_plain(column)):  # 1.0 and 1.00 group, yet differ as text
            return Op("")
        return query.outputs[expr.index] if isinstance(query, Select) else Out(inner, expr.index)

    return [replace(condition, swap) for condition in conditions]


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
