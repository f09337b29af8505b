"""What the leading worker does to a shard: open it, publish plans, invalidate, confirm."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from secrets import token_urlsafe
from typing import Any, NamedTuple

import msgspec

from unstale.store.drops import Cause
from unstale.store.inbox import clock
from unstale.store.keys import FORMAT, Shard
from unstale.store.link import Link
from unstale.store.operation import SHARDS, Argument, Call, Operation, Unavailable
from unstale.store.plans import Plan, RefusedPlan, RoutePlan, ShapePlan, all_plans, state_fields
from unstale.store.scripts import PAGES_PER_CALL, TOKEN_LENGTH, script
from unstale.tags import ID_LENGTH, TAG_LENGTH, Tag

# The session and counter that Postgres keeps between batches.
Position = tuple[str, int]
# With this many tags of one rule, the shard remembers only the rule's wide tag. To remember each would slow
# the batch, and push other rules' tags out sooner.
BULK_TAGS = 2500
_DIGEST_LENGTH = TAG_LENGTH - ID_LENGTH


class Refused(Unavailable):
    """The shard is not where this session left it. A new session finds out why."""


class Dropped(NamedTuple):
    """The pages that one call to Redis deleted."""

    joined_names: bytes = b""
    counts: Sequence[tuple[bytes, int]] = ()  # pairs of a route's tag and a number of its pages

    @property
    def names(self) -> list[str]:
        return self.joined_names.decode().split()


class Outdated(NamedTuple):
    """Some tags of one rule, in the form that invalidate.lua takes."""

    cause: bytes
    rule: str
    digests: str  # the tags without the rule's id, sorted and joined. "" stands for the rule's wide tag
    bulk: int  # 1 to refuse all of the rule's renders that are under way, rather than remember each tag

    @classmethod
    def of(cls, cause: Cause, rule: str, tags: Iterable[Tag] = ()) -> "Outdated":
        digests = sorted([tag[ID_LENGTH:] for tag in tags])
        joined = "" if "" in digests[:1] else "".join(digests)
        return cls(cause.encode(), rule, joined, int(len(digests) >= BULK_TAGS))


class Session:
    plans: dict[str, Plan]
    _suspended: set[str]

    def __init__(
        self,
        link: Link,
        shard: Shard,
        identity: str,
        position: Position | None,
        *,
        replicas: bool = False,
        max_memory: int | None = None,
    ) -> None:
        self._link, self.shard = link, shard
        self._memory = (max_memory or "", len(link.perform(SHARDS)))
        self._id, self._counter = token_urlsafe(), 0
        last_session, last_counter = position or ("", 0)
        arguments = (self._id, f"{FORMAT} {identity}", last_session, last_counter, _token(), token_urlsafe())
        keys = (shard.tripwire, *shard.former_keys)
        cause = link.perform(script("open", shard, *arguments, int(replicas), keys=keys))
        # Why the shard was flushed, if it was: "new", "lost", "database", "replica" or "behind".
        self.flushed: str | None = cause and cause.decode()
        self.plans = link.run(all_plans(shard))
        self._suspended = self.plans.keys() - link.run(state_fields(shard, "since:")).keys()

    @property
    def position(self) -> Position:
        return self._id, self._counter

    def now(self) -> int:
        return self._link.run(clock(self.shard))

    def invalidate(self, outdated: Iterable[Outdated]) -> Iterator[Dropped]:
        """Yields after each call to Redis, so that the caller can show that it is alive."""
        for groups in _in_calls(outdated):
            cursor = b""
            while groups:
                arguments: list[Any] = [part for group in groups for part in group]
                finished, cursor, *dropped = self._call("invalidate", "", cursor, *arguments)
                groups = _without_first(groups, finished)
                yield Dropped(*dropped)

    def confirm(self, noted: int, max_staleness: float | None) -> None:
        milliseconds = "" if max_staleness is None else int(max_staleness * 1000)
        self._call("confirm", noted, milliseconds, *self._memory, keys=(self.shard.tripwire,))

    def publish(self, plans: Mapping[str, Plan]) -> Iterator[Dropped]:
        """Makes these the shard's only plans. The pages of a plan that changes or goes are dropped."""
        outdated = [id for id, plan in self.plans.items() if id in self._suspended or plans.get(id) != plan]
        for id in outdated:
            self._call("suspend", id, keys=(self.shard.route_key(id),))
        yield from self.invalidate(Outdated.of(Cause("plan"), wide) for wide in self._tags_to_find(outdated))
        for id in [*outdated, *(plans.keys() - self.plans.keys())]:
            plan = plans.get(id)
            encoded = msgspec.json.encode(plan) if plan else ""
            token = _token() if plan and not isinstance(plan, RefusedPlan) else ""
            self._call("publish", id, encoded, token, keys=(self.shard.route_key(id),))
            yield Dropped()
        self.plans, self._suspended = dict(plans), set()

    def expire(self, ids: Sequence[str], idle_seconds: float) -> None:
        """Removes those of the plans that no page has needed for that long."""
        for start in range(0, len(ids), PAGES_PER_CALL):
            (expired,) = self._call("expire", int(idle_seconds * 1e6), *ids[start : start + PAGES_PER_CALL])
            for id in expired:
                self.plans.pop(id.decode(), None)

    def stamp(self) -> Operation[bytes]:
        """The number of the latest invalidation, by which leases are ordered against it."""
        found: bytes | None = yield Call(("HGET", self.shard.state, "stamp"))
        return found or b"0"

    def replayed(self, looked: int, stamp: bytes, runs: str) -> Operation[None]:
        yield script("replayed", self.shard, self._id, looked, stamp, runs)

    def _tags_to_find(self, ids: Sequence[str]) -> list[Tag]:
        """For each of these plans, one wide tag that finds all its pages.

        Any of a plan's wide tags would do, so take the one that the fewest other plans share. When `articles`
        is altered, a join of it to `pages` is found by its rule on `articles`, and other readers of `pages`
        stay.
        """
        others = (self.plans[id] for id in self.plans.keys() - ids)
        recipes = (plan.recipes for plan in others if isinstance(plan, RoutePlan | ShapePlan))
        shared = Counter(recipe.rule for some in recipes for recipe in some)
        return list({min(wide, key=shared.__getitem__) for id in ids if (wide := self.plans[id].wide)})

    def _call(self, name: str, *arguments: Argument, keys: tuple[str, ...] = ()) -> list[Any]:
        reply = self._link.perform(script(name, self.shard, self._id, self._counter, *arguments, keys=keys))
        if reply is None:
            raise Refused(f"Redis: {self.shard.name} has lost data, or has another worker")
        self._counter = reply[0]
        return list(reply[1:])


def sweep(shard: Shard, cursor: bytes) -> Operation[tuple[bytes, int]]:
    """Returns the next cursor, which is empty after a whole pass, and how much was cleared away."""
    cursor, cleared = yield script("sweep", shard, cursor)
    return cursor, cleared


def _in_calls(outdated: Iterable[Outdated]) -> Iterator[list[Outdated]]:
    """Splits and gathers the groups, so that each list has PAGES_PER_CALL tags at most."""
    groups, room, step = list[Outdated](), PAGES_PER_CALL, PAGES_PER_CALL * _DIGEST_LENGTH
    for cause, rule, digests, bulk in outdated:
        for start in range(0, len(digests) or 1, step):
            group = Outdated(cause, rule, digests[start : start + step], bulk)
            if _count_tags(group) > room:
                yield groups
                groups, room = [], PAGES_PER_CALL
            groups.append(group)
            room -= _count_tags(group)
    yield groups


def _without_first(groups: list[Outdated], tags: int) -> list[Outdated]:
    for number, group in enumerate(groups):
        if tags < _count_tags(group):
            return [group._replace(digests=group.digests[tags * _DIGEST_LENGTH :]), *groups[number + 1 :]]
        tags -= _count_tags(group)
    return []


def _count_tags(group: Outdated) -> int:
    return len(group.digests) // _DIGEST_LENGTH or 1


def _token() -> str:
    return token_urlsafe()[:TOKEN_LENGTH]
