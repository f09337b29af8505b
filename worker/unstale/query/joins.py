"""One JOIN: its kind, its condition, and the names that it offers."""

from sqlglot import exp

from unstale.query.errors import Unreadable
from unstale.query.expressions import Expressions
from unstale.query.scope import Names, Scope, name_of, pick
from unstale.query.syntax import expect
from unstale.query.tree import Expr, Join, Node, Op, column_of, family, is_plain, terms


def join(
    step: exp.Expr,
    left: tuple[Node, Names],
    right: tuple[Node, Names],
    scope: Scope,
    expressions: Expressions,
) -> tuple[Node, Names]:
    expect(step, "this", "on", "using", "side", "kind", "method")
    side, kind, method = (step.text(key).lower() for key in ("side", "kind", "method"))
    if kind not in ("", "inner", "outer", "cross") or method not in ("", "natural"):
        raise Unreadable(f"a {method or kind} join")
    names = left[1] + right[1]
    shared = [
        name_of(node.this if isinstance(node, exp.Column) else node) for node in step.args.get("using") or ()
    ]
    if method:
        if names.open:
            raise Unreadable("a natural join with a function")
        shared = [name for name, _ in left[1].columns if pick(right[1].columns, name)]
        for found in names.items:  # a column added later may join in
            found.star()
    on = terms(expressions.read(step.args["on"], scope.within(names))) if step.args.get("on") else []
    merged = []
    for name in shared:
        first, second = (Scope(offered).column(name) for _, offered in (left, right))
        on.append(expressions.binary("=", first, second))
        copies = side != "full" and _alike(first, second)
        merged.append((name, (second if side == "right" else first) if copies else Op("", (first, second))))
    names = Names(names.items, [*merged, *(column for column in names.columns if column[0] not in shared)])
    if side == "right":
        return Join(right[0], left[0], "left", on), names
    return Join(left[0], right[0], "full" if side == "full" else "left" if side else "inner", on), names


def _alike(first: Expr, second: Expr) -> bool:
    """Whether USING can merge two columns without converting either."""
    one, other = column_of(first), column_of(second)
    return bool(one and other and is_plain(one) and family(one) == family(other))
