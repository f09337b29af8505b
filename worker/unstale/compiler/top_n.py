"""ORDER BY with LIMIT N: a changed row matters only if fewer than N rows of the list now sort before it.

It is safe to count after the change. If no changed row ranks in the first N now, those N rows are unchanged,
and filled the list before too. The same holds for a row that a lookup reaches through the sorted table.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from unstale.compiler.clock import has_clock, in_any_zone
from unstale.compiler.emit import Emitter, Unwritable, is_writable
from unstale.compiler.predicates import KeyColumn
from unstale.compiler.relevance import Relevance
from unstale.query.tree import Const, Expr, Op, Param, Select, Source, origin, refs, replace

MAX_ROWS = 10_000
MAX_STEP = 1_000  # every lookup reads this far down a paginated list
# For a LIMIT that is itself a parameter: the usual page sizes, then doubling.
_USUAL_STEPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 200, 400)

Polynomial = dict[tuple[str, ...], int]  # from a product of parameters to its coefficient


@dataclass(frozen=True)
class TopN:
    select: Select
    sort_keys: tuple[Expr, ...]  # all from one source
    rows: int  # how far down the list to count
    steps: tuple[int, ...]  # empty if every page ends at `rows`
    depth: tuple[tuple[int, tuple[str, ...]], ...]  # LIMIT plus OFFSET, as in `Recipe`


def find_top_n(relevance: Relevance) -> tuple[dict[Source, TopN], dict[Source, str]]:
    """The usable LIMITs, by the sorted source; and for each source under an unusable one, the reason."""
    tops: dict[Source, TopN] = {}
    reasons: dict[Source, str] = {}
    for marker, select in relevance.limited.items():
        inside = [source for source in relevance.sources if marker in source.conditions]
        try:
            source, top = _top_n(select, inside)
            tops[source] = top
        except Unwritable as error:
            reasons |= dict.fromkeys(inside, str(error))
    return tops, reasons


def top_n_sql(top: TopN, found: str, keys: Sequence[KeyColumn], bound: Sequence[KeyColumn]) -> str:
    """SQL for the keys of those rows of `found` that rank in the top N, each with its depth in the list.

    `found` selects keys k0, k1… and sort keys s0, s1…. The `bound` keys say which list a row is in.
    """
    select = dataclasses.replace(top.select, where=list(map(in_any_zone, top.select.where)))
    names = [f"k{n}" for n in range(len(keys))]
    listed = {key.given: name for name, key in zip(names, keys, strict=True) if key in bound}
    emitter = Emitter()
    emitter.given = {given: f"list.{name}" for given, name in listed.items()}
    rows = emitter.rows(select, [sort.key for sort in select.order])
    sort_keys = ", ".join(f"{emitter.expr(sort.key)} as s{n}" for n, sort in enumerate(select.order))
    order = ", ".join(f"s{n} {sort.direction}" for n, sort in enumerate(select.order))
    lists = ", ".join(listed.values())
    padded = "".join(f"list.{name}, " if name in listed.values() else "null, " for name in names)
    # The changed rows are sorted in among the list's by the ORDER BY itself, ahead of any that they tie with.
    return f"""
        with found as ({found})
        select array[{"".join(f"{name}::text, " for name in names)}min(depth)::text] from (
          select *, count(*) filter (where not changed) over (
            {f"partition by {lists}" if lists else ""} order by {order}, changed desc rows unbounded preceding
          ) as depth
          from (
            select *, true as changed from found
            union all
            select {padded}top.*, false
            from (select {f"distinct {lists} from found" if lists else "from found limit 1"}) list,
            lateral (select {sort_keys} {rows} order by {order} limit {top.rows}) top
          ) mixed
        ) ranked
        where changed {"" if top.steps else f"and depth < {top.rows}"}
        group by {", ".join(names) or "changed"}"""


def _top_n(select: Select, inside: Sequence[Source]) -> tuple[Source, TopN]:
    if not select.one_to_one:
        raise Unwritable("grouping, DISTINCT, a window function, or no plain column")
    sort_keys = tuple(replace(sort.key, origin) for sort in select.order)
    owners = {ref.source for key in sort_keys for ref in refs(key)}
    if len(owners) != 1 or (source := owners.pop()) not in inside:
        raise Unwritable("sort keys that are not all from one table outside any outer join")
    if not all(is_writable(key, source) and not has_clock(key) for key in sort_keys):
        raise Unwritable("a sort key that is not understood, or rests on the session's time zone")
    limit = _polynomial(select.limit)
    depth = _add(limit, _polynomial(select.offset) if select.offset else {})
    rows = depth.get((), 0)
    steps: tuple[int, ...] = ()
    if any(depth):  # it has a parameter
        first = 0 if any(limit) else limit.get((), 0)
        doubling = tuple(first << n for n in range(10) if n == 0 or first << n <= MAX_STEP)
        steps = doubling if first > 0 else _USUAL_STEPS
        rows = steps[-1]
    if not 0 < rows <= MAX_ROWS:
        raise Unwritable(f"a LIMIT that is not between 1 and {MAX_ROWS:,}")
    terms = tuple((coefficient, names) for names, coefficient in sorted(depth.items())) if steps else ()
    return source, TopN(select, sort_keys, rows, steps, terms)


def _polynomial(expr: Expr | None) -> Polynomial:
    match expr:
        case Const("number", text) if text.lstrip("-").isdigit() and len(text) < 10:
            return {(): int(text)}
        case Param(name):
            return {(name,): 1}
        case Op("cast", (inner,), "int2" | "int4" | "int8"):
            return _polynomial(inner)
        case Op("+" | "-" as sign, (left, right)):
            return _add(_polynomial(left), _polynomial(right), 1 if sign == "+" else -1)
        case Op("*", (left, right)):
            product: Counter[tuple[str, ...]] = Counter()
            factors = _polynomial(right)
            for names, coefficient in _polynomial(left).items():
                for more, factor in factors.items():
                    product[tuple(sorted(names + more))] += coefficient * factor
            if all(len(names) <= 2 and abs(n) < 10**9 for names, n in product.items()):
                return dict(product)
    raise Unwritable("a LIMIT or OFFSET that is more than sums and products")


def _add(left: Polynomial, right: Polynomial, sign: int = 1) -> Polynomial:
    return {names: left.get(names, 0) + sign * right.get(names, 0) for names in left | right}
