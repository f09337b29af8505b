"""What dropped which pages lately. Scripts write it to a journal in each shard, which forgets the oldest."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import msgspec

from unstale.config import Route
from unstale.store.inbox import clock
from unstale.store.keys import Address, Shard, plan_id
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.plans import RoutePlan, ShapePlan, all_plans
from unstale.store.scripts import DROP

_ENTRIES_PER_CALL = 200

CauseKind = Literal[
    "update",
    "insert",
    "delete",
    "change",  # of rows, in a way that the log does not tell
    "clock",  # a row's time came
    "plan",  # the map, a trigger or the schema changed
    "purge",
    "request",  # a POST, PUT or the like to the page's URL
    "check",  # a revalidation or an audit found the page stale
    "flush",
    "room",  # it was the least used, past max_memory or the limit on a URL's variants
    "expiry",  # its ttl ended
    "eviction",  # Redis deleted it before that
]


class Cause(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Why pages were dropped. It holds the names of tables and columns, and never a row's values."""

    kind: CauseKind
    table: str = ""
    columns: tuple[str, ...] = ()  # that changed together and that the rule reads, or compares with the clock
    rule: str = ""  # its id
    rows: str = ""  # which rows matter to the rule: `by slug, through posts`
    detail: str = ""  # why the rule widened, or why the shard was flushed

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class Drop(NamedTuple):
    cause: Cause
    time: float  # by Redis's clock. In a total, that of the latest
    pages: int
    statements: tuple[str, ...] = ()  # the SQL behind the cause's rule, while its plan is in Redis


def last_drop(address: Address) -> Operation[Drop | None]:
    """The latest drop of any variant of the address. An address with no host matches every host.

    A flush counts as a drop of every address, and reports 0 pages.
    """
    shard, found = address.shard((yield SHARDS)), list[Drop]()
    host, target = address.host.encode(), address.target.encode()

    def is_copy(name: bytes) -> bool:
        url = name.partition(b"#")[0]
        return url == (host or url.partition(b"/")[0]) + target

    def look(time: float, cause: bytes, names: bytes) -> bool:
        pages = sum(map(is_copy, names.split())) if target in names else 0
        if pages or not names:
            found.append(Drop(_decode(cause), time, pages))
        return not found

    yield from _read_journal(shard, look)
    return (yield from _with_statements(found, [shard], [address.route]))[0] if found else None


def most_dropping(routes: Iterable[Route], seconds: float = 3600, most: int = 10) -> Operation[list[Drop]]:
    """The causes that dropped the most pages in the last `seconds`, in that order."""
    totals: dict[bytes, tuple[int, float]] = {}

    def add(time: float, cause: bytes, names: bytes) -> bool:
        if names and time >= since and cause != _EXPIRY:
            pages, latest = totals.get(cause, (0, time))
            totals[cause] = pages + names.count(b" ") + 1, max(latest, time)
        return time >= since

    shards = yield SHARDS
    for shard in shards:
        since = (yield from clock(shard)) / 1e6 - seconds
        yield from _read_journal(shard, add)
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)[:most]
    drops = [Drop(_decode(cause), time, pages) for cause, (pages, time) in ranked]
    return (yield from _with_statements(drops, shards, routes))


# The cause as sweep.lua writes it. It is left out of the totals, since every page expires in the end.
_EXPIRY = msgspec.msgpack.encode(["expiry"])
_decode = msgspec.msgpack.Decoder(Cause).decode


def _read_journal(shard: Shard, visit: Callable[[float, bytes, bytes], bool]) -> Operation[None]:
    """Calls `visit` with each entry, newest first, until it returns False."""
    start, visited = 0, set[int]()  # new entries shift the list, so one may be read twice
    while entries := (yield Call(("LRANGE", shard.journal, start, start + _ENTRIES_PER_CALL - 1))):
        for entry in entries:
            microseconds, cause_length, names_length = DROP.unpack_from(entry)
            split = DROP.size + cause_length
            cause, names = entry[DROP.size : split], entry[split : split + names_length]
            identity = hash((microseconds, cause, names))
            if identity not in visited:
                visited.add(identity)
                if not visit(microseconds / 1e6, cause, names):
                    return
        start += len(entries)


def _with_statements(
    drops: list[Drop], shards: Iterable[Shard], routes: Iterable[Route]
) -> Operation[list[Drop]]:
    by_rule: dict[str, dict[str, None]] = {drop.cause.rule: {} for drop in drops}
    by_plan = {plan_id(route.id): route for route in routes}
    recorded = any(route.record for route in by_plan.values())
    for shard in shards if any(by_rule) else ():
        for id, plan in (yield from all_plans(shard)).items():
            if isinstance(plan, ShapePlan) and recorded:
                for recipe in plan.recipes:
                    by_rule.get(recipe.rule, {})[plan.shape.sql] = None
            elif isinstance(plan, RoutePlan) and id in by_plan:
                for sql, rules in plan.rules.items():
                    for rule in rules:
                        by_rule.get(rule, {})[sql] = None
    return [drop._replace(statements=tuple(sorted(by_rule[drop.cause.rule], key=len))) for drop in drops]
