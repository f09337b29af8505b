"""Looking at the cache without changing it."""

from collections.abc import Iterable
from typing import NamedTuple

from unstale.config import Route
from unstale.store.inbox import clock
from unstale.store.keys import FORMAT, Address, Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.scripts import PAGES_PER_CALL
from unstale.tags import TAG_LENGTH


class Freshness(NamedTuple):
    serving: bool
    age: float | None  # seconds since the time that was last confirmed, if any was


def freshness() -> Operation[Freshness]:
    """That of the worst shard."""
    serving, ages = True, []
    for shard in (yield SHARDS):
        serving &= bool((yield Call(("EXISTS", shard.live))))
        confirmed = yield Call(("HGET", shard.state, "confirmed"))
        if not confirmed:
            return Freshness(False, None)
        ages.append(((yield from clock(shard)) - int(confirmed)) / 1e6)
    return Freshness(serving, max(ages))


def other_formats(seconds: float = 300) -> Operation[list[int]]:
    """The formats, other than ours, of readers that found no plan of theirs in the last `seconds`."""
    found: set[int] = set()
    formats = [number for number in range(1, FORMAT + 20) if number != FORMAT]
    for shard in (yield SHARDS):
        since = (yield from clock(shard)) - seconds * 1e6
        times = yield Call(("HMGET", shard.state, *(f"reader:{number}" for number in formats)))
        found.update(number for number, time in zip(formats, times, strict=True) if int(time or 0) > since)
    return sorted(found)


def count_pages(routes: Iterable[Route]) -> Operation[dict[Route, int]]:
    """Pages that have expired still count until the sweeper passes."""
    counts = dict.fromkeys(routes, 0)
    for shard in (yield SHARDS):
        for route in counts:
            counts[route] += yield Call(("ZLEXCOUNT", shard.index, f"[{route.tag}", _end(route.tag)))
    return counts


def list_pages(shard: Shard, route: Route, cursor: str = "") -> Operation[tuple[list[str], str]]:
    """Names of some of the route's addresses, and the cursor for the next ones: "" after the last."""
    return _list(shard, route.tag, cursor)


def list_copies(address: Address) -> Operation[list[str]]:
    """Names of the target's copies, on any host and in any variant."""
    return (yield from _list(address.shard((yield SHARDS)), address.tag, ""))[0]


def seconds_left(address: Address) -> Operation[float]:
    milliseconds: int = yield Call(("PTTL", address.shard((yield SHARDS)).pages + address.name))
    return max(milliseconds, 0) / 1000


def secret() -> Operation[bytes | None]:
    """Proves to a reader that a request comes from someone who can write to the cache anyway."""
    found: bytes | None = yield Call(("HGET", (yield SHARDS)[0].state, "secret"))
    return found


def _list(shard: Shard, prefix: str, after: str) -> Operation[tuple[list[str], str]]:
    start = f"({after or prefix}"
    entries = yield Call(("ZRANGEBYLEX", shard.index, start, _end(prefix), "LIMIT", 0, PAGES_PER_CALL))
    cursor = entries[-1].decode() if len(entries) == PAGES_PER_CALL else ""
    return [entry[TAG_LENGTH:].decode() for entry in entries], cursor


def _end(prefix: str) -> bytes:
    return b"(" + prefix.encode() + b"\xff"
