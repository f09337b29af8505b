"""What `check` says of a rule: how it narrows, why it does not narrow more, and what would make it slow."""

from collections.abc import Iterator, Sequence

from unstale.compiler import predicates
from unstale.compiler.clock import has_clock, turn_shift
from unstale.compiler.emit import is_writable
from unstale.compiler.join_paths import JoinStep
from unstale.compiler.predicates import KeyColumn
from unstale.compiler.rule import Notes
from unstale.compiler.side_tables import SideTable
from unstale.compiler.top_n import TopN
from unstale.compiler.zones import zone_shift
from unstale.query.tree import Out, Param, Source, Sub, refs, walk


def explain(
    path: Sequence[JoinStep],
    keys: Sequence[KeyColumn],
    top: TopN | None,
    widened: Sequence[str],
    has_params: bool,
    side: SideTable | None = None,
) -> Notes:
    source = path[0].source
    reasons = [*widened, *_unused_conditions(source, keys)]
    if has_params and not keys and not reasons:
        reasons.append("no equality that holds for all its rows leads from this table to a parameter")
    beside = [side.step] if side else []
    queried = [step.source.relation for step in (*path[0 if source.clocks else 1 :], *beside)]
    reasons += [
        f"if row security on {t.short} applies to the worker's role" for t in queried if t.row_security
    ]
    reasons += [
        f"{' and '.join(sorted(predicates.columns(time)))} turns by the session's time zone, so rows within"
        f" {hours:,} hours of their turn drop their pages every quarter hour. Name the zone with AT TIME ZONE"
        for time, present in source.clocks
        if (hours := turn_shift(time, present))
    ]
    times = [ref for time, _ in source.clocks for ref in refs(time)]
    # Each is a search that the rule's SQL makes. An index on any one of its columns will do.
    searches = [[link.theirs for link in step.via] for step in path[:-1]] + [[ref] for ref in times]
    if top and not keys:
        searches.append(refs(top.sort_keys[0]))
    unindexed = [
        (search[0].source.relation.name, search[0].column.name)
        for search in searches
        if search and not any(ref.column.name in ref.source.relation.indexed for ref in search)
    ]
    return Notes(
        by=tuple(dict.fromkeys(map(_key_name, keys))),
        through=tuple(step.source.relation.short for step in (*path[1:], *beside)),
        where=tuple(sorted({name for term in path[0].filters for name in predicates.columns(term)})),
        top=top.rows if top and not top.steps else None,
        clock=tuple(sorted({ref.column.name for ref in times})),
        widened=tuple(dict.fromkeys(reasons)),
        unindexed=tuple(dict.fromkeys(unindexed)),
    )


def _key_name(key: KeyColumn) -> str:
    return key.ref.column.name + " prefix" * (key.part.kind == "prefix") + " digest" * key.part.secret


def _unused_conditions(source: Source, keys: Sequence[KeyColumn]) -> Iterator[str]:
    tagged = {name for key in keys for name in key.part.params}
    for condition in source.conditions:
        parts = list(walk(condition))
        if {ref.source for ref in refs(condition)} != {source} or any(
            isinstance(p, Out | Sub) for p in parts
        ):
            continue
        tested = " and ".join(sorted(predicates.columns(condition)))
        if params := [part.name for part in parts if isinstance(part, Param)]:
            yield from (
                f"the test of {tested} against :{name} cannot pick out pages"
                for name in params
                if name not in tagged
            )
        elif not is_writable(condition, source, zoned=True):
            yield f"the test of {tested} is not understood, so it does not filter"
        elif zone_shift(condition) and not has_clock(condition):
            yield f"the test of {tested} rests on the session's time zone, so it does not filter"
