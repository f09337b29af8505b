"""Chooses for each source the one neighbour that it looks up, so that no two look up each other.

Lookups run after the change, when a link may be gone. That is safe in a forest. Take the changed source
nearest to a root: all above it is as it was, so its old and new rows still find their way up.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from unstale.compiler import predicates
from unstale.compiler.predicates import JoinLink, KeyColumn
from unstale.query.tree import Expr, Source


@dataclass(eq=False)
class Branch:
    source: Source
    keys: list[KeyColumn]
    links: list[JoinLink]
    filters: list[Expr]
    parent: "Branch | None" = None
    via: list[JoinLink] = field(default_factory=list)  # the links to the parent

    def path(self) -> Iterator["Branch"]:
        yield self
        if self.parent:
            yield from self.parent.path()

    @property
    def is_single(self) -> bool:
        """Whether its keys pick out one row for each value."""
        keyed = {key.ref.column.name for key in self.keys if key.part.kind != "prefix"}
        return any(unique <= keyed for unique in self.source.relation.unique)


def grow(sources: Sequence[Source], windowed: Collection[Source]) -> list[Branch]:
    branches = {
        s: Branch(s, list(predicates.keys(s)), list(predicates.links(s)), predicates.filters(s))
        for s in sources
    }
    _share_keys(branches)

    def merit(branch: Branch) -> tuple[bool, ...]:
        indexed = any(key.ref.column.name in branch.source.relation.indexed for key in branch.keys)
        return branch.is_single, indexed, bool(branch.keys), branch.source in windowed, bool(branch.filters)

    def root_merit(branch: Branch) -> tuple[bool, ...]:
        # An outer join's nullable side, or a subquery, can look up its outer table but not be looked up.
        partners = [branches[link.theirs.source] for link in branch.links if link.theirs.source in branches]
        one_way = any(
            partner in waiting and all(link.theirs.source is not branch.source for link in partner.links)
            for partner in partners
        )
        return not one_way, *merit(branch)

    waiting = list(branches.values())
    while waiting:
        placed = [max(waiting, key=root_merit)]
        waiting.remove(placed[0])
        for parent in placed:
            for branch in list(waiting):
                if via := [link for link in branch.links if link.theirs.source is parent.source]:
                    if _gains(branch, parent, windowed):
                        branch.parent, branch.via = parent, via
                    waiting.remove(branch)
                    placed.append(branch)
    return list(branches.values())


def _share_keys(branches: dict[Source, Branch]) -> None:
    for _ in branches:
        shared = False
        for branch in branches.values():
            for link in branch.links:
                partner = branches.get(link.theirs.source)
                for key in partner.keys if partner else ():
                    if all(key.given is not own.given for own in branch.keys) and (
                        new := predicates.inherit(key, link)
                    ):
                        branch.keys.append(new)
                        shared = True
        if not shared:
            return


def _gains(branch: Branch, parent: Branch, windowed: Collection[Source]) -> bool:
    """Whether a lookup would tell enough to be worth its round trip."""
    if not branch.keys:
        return True
    if branch.is_single:
        return False
    known = {key.part for key in branch.keys}
    return any(
        (step.source in windowed and not step.is_single) or any(key.part not in known for key in step.keys)
        for step in parent.path()
    )
