"""Narrows the rule of a table whose rows keep their state elsewhere, as in `versions (page_id, state)`.

An edit to a draft page should drop nothing, but only `versions` knows that it is a draft. `versions` already
looks up `pages`, and two tables must not look each other up, since both rows may have been deleted. That
danger arises only when a page's row is deleted, or moves in the join. A row that stays in place can still be
found by the side table's own rule.

So `pages` gets two rules. One asks the side table, and so skips drafts. The other does not ask, and applies
only to rows that are deleted or that move.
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
    """A table that refers to the source's rows, narrows which of them matter, and has a unique key."""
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
    """The columns that place a row in the join: all that other tables' lookups read of it."""
    ends = [end for step in steps for link in step.links for end in (link.mine, link.theirs)]
    linked = {end.column.name for end in ends if end.source is start.source}
    filtered = {name for term in start.filters for name in predicates.columns(term)}
    return frozenset(linked | filtered | {key.ref.column.name for key in start.keys})


def _cover_a_unique_index(step: JoinStep, columns: set[str]) -> bool:
    return any(unique <= columns for unique in step.source.relation.unique)
