"""Chooses for each table the one joined table, its parent, that it queries to find its pages.

To find an author's pages we query `posts`. If the post was deleted too, that finds nothing, but the post's
own log entry still holds its slug. This works only if no two tables query each other, so the parents form
trees.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from unstale.compiler import predicates
from unstale.compiler.predicates import JoinLink, KeyColumn
from unstale.query.tree import Expr, Source


@dataclass(eq=False)
class JoinStep:
    source: Source
    keys: list[KeyColumn]
    links: list[JoinLink]
    filters: list[Expr]
    parent: "JoinStep | None" = None
    via: list[JoinLink] = field(default_factory=list)  # the links to the parent

    def path(self) -> Iterator["JoinStep"]:
        yield self
        if self.parent:
            yield from self.parent.path()

    @property
    def is_unique(self) -> bool:
        """Whether its keys pick out one row for each value."""
        keyed = {key.ref.column.name for key in self.keys if key.part.kind != "prefix"}
        return any(unique <= keyed for unique in self.source.relation.unique)


def choose_parents(sources: Sequence[Source], limited: Collection[Source]) -> list[JoinStep]:
    steps = {
        s: JoinStep(s, list(predicates.keys(s)), list(predicates.links(s)), predicates.filters(s))
        for s in sources
    }
    _share_keys(steps)

    def rank(step: JoinStep) -> tuple[bool, ...]:
        indexed = any(key.ref.column.name in step.source.relation.indexed for key in step.keys)
        return step.is_unique, indexed, bool(step.keys), step.source in limited, bool(step.filters)

    def root_rank(step: JoinStep) -> tuple[bool, ...]:
        # Some links go one way: an outer join's nullable side, or a subquery, can look up its outer table,
        # but not the reverse. Such a table makes a poor root while the outer one has no place yet.
        partners = [steps[link.theirs.source] for link in step.links if link.theirs.source in steps]
        one_way = any(
            partner in waiting and all(link.theirs.source is not step.source for link in partner.links)
            for partner in partners
        )
        return not one_way, *rank(step)

    waiting = list(steps.values())
    while waiting:
        placed = [max(waiting, key=root_rank)]
        waiting.remove(placed[0])
        for parent in placed:
            for step in list(waiting):
                if via := [link for link in step.links if link.theirs.source is parent.source]:
                    if _worth_a_lookup(step, parent, limited):
                        step.parent, step.via = parent, via
                    waiting.remove(step)
                    placed.append(step)
    return list(steps.values())


def _share_keys(steps: dict[Source, JoinStep]) -> None:
    for _ in steps:
        shared = False
        for step in steps.values():
            for link in step.links:
                for key in steps[link.theirs.source].keys if link.theirs.source in steps else ():
                    new = predicates.inherit(key, link)
                    if new and all(key.given is not own.given for own in step.keys):
                        step.keys.append(new)
                        shared = True
        if not shared:
            return


def _worth_a_lookup(step: JoinStep, parent: JoinStep, limited: Collection[Source]) -> bool:
    """Whether a lookup would tell enough to be worth its round trip."""
    if not step.keys:
        return True
    if step.is_unique:
        return False
    known = {key.part for key in step.keys}
    return any(
        (above.source in limited and not above.is_unique) or any(key.part not in known for key in above.keys)
        for above in parent.path()
    )
