"""Looking at the cache without changing it."""

from collections.abc import Iterable
from typing import NamedTuple

from unstale.config import Route
from unstale.store.inbox import clock
from unstale.store.keys import Address, Shard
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


def count_pages(routes: Iterable[Route]) -> Operation[dict[Route, int]]:
    """Pages that have expired still count until the sweeper passes."""
    counts = dict.fromkeys(routes, 0)
    for shard in (yield SHARDS):
        for route in counts:
            counts[route] += yield Call(("ZLEXCOUNT", shard.index, f"[{route.tag}", _end(route.tag)))
    return counts


def list_pages(shard: Shard, route: Route, cursor: str = "") -> Operation[tuple[list[str], str]]:
    """Names of some of the route's addresses, and the cursor for the next ones: "" after the last."""
    entries = yield from _entries(shard, route.tag, cursor)
    return [entry[TAG_LENGTH:] for entry in entries], entries[-1] if len(entries) == PAGES_PER_CALL else ""


def list_copies(address: Address) -> Operation[list[str]]:
    """Names of the target's copies, on any host and in any variant."""
    entries = yield from _entries(address.shard((yield SHARDS)), address.tag, "")
    return [entry[TAG_LENGTH:] for entry in entries]


def seconds_left(address: Address) -> Operation[float]:
    milliseconds: int = yield Call(("PTTL", address.shard((yield SHARDS)).pages + address.name))
    return max(milliseconds, 0) / 1000


def secret() -> Operation[bytes | None]:
    """Proves to a reader that a request comes from someone who can write to the cache anyway."""
    found: bytes | None = yield Call(("HGET", (yield SHARDS)[0].state, "secret"))
    return found


def _entries(shard: Shard, prefix: str, after: str) -> Operation[list[str]]:
    start = f"({after or prefix}"
    entries = yield Call(("ZRANGEBYLEX", shard.index, start, _end(prefix), "LIMIT", 0, PAGES_PER_CALL))
    return [entry.decode() for entry in entries]


def _end(prefix: str) -> bytes:
    return b"(" + prefix.encode() + b"\xff"
