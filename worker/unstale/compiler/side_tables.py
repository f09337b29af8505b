"""A row whose state is kept in a side table, as a page's is in `versions (page_id, state)`.

The side table looks the row up, so the row may not look it up in turn: both may have been deleted. But
that takes a row which has gone, or has left its place in the join. One that stays is still there for the
side table's own rule to find. So its source gets two rules. One asks the side table, and so passes over a
draft. The other does not ask, and is only for rows that are deleted or that move.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from unstale.compiler import predicates
from unstale.compiler.join_paths import JoinStep
from unstale.compiler.predicates import JoinLink
from unstale.query.tree import Source


class SideTable(NamedTuple):
    step: JoinStep
    links: list[JoinLink]  # to it


def find_side_table(
    start: JoinStep, steps: Sequence[JoinStep], limited: Collection[Source]
) -> SideTable | None:
    """One that points at the source's rows, narrows them, and has a unique index that finds its own."""
    # With a LIMIT, a row may also move by its sort key, or by another row's.
    if start.is_unique or limited:
        return None
    known = {key.part for step in start.path() for key in step.keys}
    for step in steps:
        links = [link for link in start.links if link.theirs.source is step.source]
        if step.parent is not start or not _cover_a_unique_index(
            start, {link.mine.column.name for link in links}
        ):
            continue
        narrows = step.filters or any(key.part not in known for key in step.keys)
        searched = {link.theirs.column.name for link in links} | {key.ref.column.name for key in step.keys}
        if narrows and _cover_a_unique_index(step, searched):
            return SideTable(step, links)
    return None


def placing_columns(start: JoinStep, steps: Sequence[JoinStep]) -> frozenset[str]:
    """A row moves if one of these changes: they are all that other tables' lookups read of it."""
    ends = [end for step in steps for link in step.links for end in (link.mine, link.theirs)]
    linked = {end.column.name for end in ends if end.source is start.source}
    filtered = {name for term in start.filters for name in predicates.columns(term)}
    return frozenset(linked | filtered | {key.ref.column.name for key in start.keys})


def _cover_a_unique_index(step: JoinStep, columns: set[str]) -> bool:
    return any(unique <= columns for unique in step.source.relation.unique)
