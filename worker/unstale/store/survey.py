"""Looking at the cache without changing it."""

from collections.abc import Iterable
from typing import NamedTuple

from unstale.config import Route
from unstale.store import pages
from unstale.store.inbox import clock
from unstale.store.keys import FORMAT, Address, Shard, split_name
from unstale.store.operation import SHARDS, Call, Operation, Unavailable
from unstale.store.pages import Stored
from unstale.store.plans import Plan, all_plans
from unstale.store.scripts import FIELD_LENGTH, PAGES_PER_CALL, script
from unstale.tags import Tag


class Freshness(NamedTuple):
    serving: bool
    age: float | None  # seconds since the time that was last confirmed, if any was


class Memory(NamedTuple):
    used: int  # bytes
    limit: int
    full: bool  # Redis itself has no room, so nothing is stored
    guessed: bool  # Redis would not tell its maxmemory


def freshness() -> Operation[Freshness]:
    """Whether every shard is serving, and the age of the oldest confirmation."""
    serving, ages = True, []
    for shard in (yield SHARDS):
        serving &= bool((yield Call(("EXISTS", shard.live))))
        confirmed = yield Call(("HGET", shard.state, "confirmed"))
        if not confirmed:
            return Freshness(False, None)
        ages.append(((yield from clock(shard)) - int(confirmed)) / 1e6)
    return Freshness(serving, max(ages))


def sessions() -> Operation[dict[str, str]]:
    """The id of the worker's session that opened each shard last, or "", by the shard's name."""
    found = {}
    for shard in (yield SHARDS):
        found[shard.name] = ((yield Call(("HGET", shard.state, "session"))) or b"").decode()
    return found


def other_formats(seconds: float = 300) -> Operation[list[int]]:
    """The formats, other than ours, of readers that found no plan of theirs in the last `seconds`."""
    found: set[int] = set()
    formats = [number for number in range(1, FORMAT + 20) if number != FORMAT]
    for shard in (yield SHARDS):
        since = (yield from clock(shard)) - seconds * 1e6
        times = yield Call(("HMGET", shard.state, *(f"reader:{number}" for number in formats)))
        found.update(number for number, time in zip(formats, times, strict=True) if int(time or 0) > since)
    return sorted(found)


def memory() -> Operation[Memory]:
    used, limit, full, guessed = 0, 0, False, False
    for shard in (yield SHARDS):
        shard_used, shard_limit, shard_guessed = yield script("usage", shard)
        used, limit, guessed = used + shard_used, limit + max(shard_limit, 0), guessed or bool(shard_guessed)
        full |= shard_limit == 0
        try:
            yield script("probe", shard)
        except Unavailable as error:
            if "maxmemory" not in str(error):
                raise
            full = True
    return Memory(used, limit, full, guessed)


def count_pages(routes: Iterable[Route]) -> Operation[dict[Route, int]]:
    """How many pages each route has. Expired pages count until the sweeper has passed them."""
    counts = dict.fromkeys(routes, 0)
    for shard in (yield SHARDS) if counts else ():
        found = yield Call(("HMGET", shard.state, *(f"pages:{route.tag}" for route in counts)))
        for route, count in zip(counts, found, strict=True):
            counts[route] += int(count or 0)
    return counts


def list_pages(shard: Shard, route: Route, cursor: str = "") -> Operation[tuple[list[str], str]]:
    """Names of some of the route's addresses, and the cursor for the next ones: "" after the last."""
    return _list(shard, route.tag, cursor)


def list_copies(address: Address) -> Operation[list[str]]:
    """Names of the target's copies, on any host and in any variant."""
    shard = address.shard((yield SHARDS))
    names, cursor = yield from _list(shard, address.tag, "")
    while cursor and len(names) < PAGES_PER_CALL:
        more, cursor = yield from _list(shard, address.tag, cursor)
        names += more
    return names


def served_copies(address: Address) -> Operation[list[tuple[Address, Stored]]]:
    """Those of the target's copies that a reader would serve."""
    copies = []
    for name in (yield from list_copies(address)):
        if page := (yield from pages.get(copy := Address(address.route, *split_name(name)))):
            copies.append((copy, page))
    return copies


def tags_of(address: Address, page: Stored) -> Operation[set[Tag]]:
    """The page's tags. This reads the shard's whole index, so it is too slow for a visitor's request."""
    shard, tags, cursor = address.shard((yield SHARDS)), set[Tag](), b""
    while True:
        found, cursor = yield script("tags", shard, page.id[:FIELD_LENGTH], cursor)
        tags.update(tag.decode() for tag in found)
        if not cursor:
            return tags


def plans_beside(address: Address) -> Operation[list[Plan]]:
    """All the plans in the address's shard."""
    return list((yield from all_plans(address.shard((yield SHARDS)))).values())


def seconds_left(address: Address) -> Operation[float]:
    milliseconds: int = yield Call(("PTTL", address.shard((yield SHARDS)).pages + address.name))
    return max(milliseconds, 0) / 1000


def secret() -> Operation[bytes | None]:
    """The secret that signs orders. Whoever can read it has access to the cache anyway."""
    found: bytes | None = yield Call(("HGET", (yield SHARDS)[0].state, "secret"))
    return found


def _list(shard: Shard, tag: str, cursor: str) -> Operation[tuple[list[str], str]]:
    names, following = yield script("list", shard, tag, cursor.encode("latin-1"))
    return [name.decode() for name in names], following.decode("latin-1")
