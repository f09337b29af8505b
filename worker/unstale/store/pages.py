"""What a reader does: get a page, lease it, store it."""

from collections.abc import Collection
from dataclasses import dataclass
from secrets import token_hex
from typing import Literal, NamedTuple

from unstale.reasons import Reason, Refusal
from unstale.store.inbox import clock
from unstale.store.keys import Address, Shard, plan_id
from unstale.store.operation import SHARDS, Call, Operation, Pause
from unstale.store.plans import RefusedPlan, RoutePlan, decode_plan
from unstale.store.scripts import HEADER, TOKEN_LENGTH, script
from unstale.tags import Tag

# How long waiters stay behind a renderer that has died. A living one renews.
LOCK_SECONDS = 2.0
LOOK_SECONDS = 1.0  # a worker that has not looked at the replicas for this long is not waited for
_NEVER_RENDERED_AGAIN = 255


class Page(NamedTuple):
    request: bytes  # what the address leaves out of the request that renders it again
    content: memoryview
    unread: bool  # the worker rendered it, and no one has called `mark_read` since


@dataclass(frozen=True)
class Lease:
    address: Address
    shard: Shard
    plan: RoutePlan
    holder: str
    tokens: bytes
    stamp: bytes
    replicas: bool  # whether the render may read one


class Denial(NamedTuple):
    reason: Literal[
        "stored",  # meanwhile, by another reader
        "busy",  # another reader is rendering it; the detail tells one renderer from the next
        "unconfirmed",  # no worker has confirmed the cache within max_staleness
        "unknown-route",  # the worker's map does not have this route, or defines it differently
        "untracked",  # the worker cannot see all changes to what the route reads
        "unstorable",  # as a recent render found
        "too-many-variants",
    ]
    detail: str = ""

    @property
    def refusal(self) -> Refusal:
        if self.reason == "unstorable":
            return Refusal.decode(self.detail)
        return Refusal(Reason(self.reason), "" if self.reason == "busy" else self.detail)


def get(address: Address) -> Operation[Page | None]:
    """One round trip."""
    shard = address.shard((yield SHARDS))
    route_key = shard.route_key(plan_id(address.route.id))
    value, token, route_token = yield Call(("MGET", shard.pages + address.name, shard.live, route_key))
    if not (value and token and route_token and value.startswith(token + route_token)):
        return None
    *_, unread, length = HEADER.unpack_from(value)
    start = HEADER.size + length
    return Page(value[HEADER.size : start], memoryview(value)[start:], 0 < unread < _NEVER_RENDERED_AGAIN)


def mark_read(address: Address) -> Operation[None]:
    shard = address.shard((yield SHARDS))
    yield script("read", shard, keys=(shard.pages + address.name,))


def lease(address: Address, *, exclusive: bool = True) -> Operation[Lease | Denial]:
    """Call it before the render's first query. A lease that is not exclusive ignores other renderers."""
    shard = address.shard((yield SHARDS))
    id, holder = plan_id(address.route.id), token_hex(8) if exclusive else ""
    # Each release has its own allowance, or the pages of past ones would use it up.
    release = address.variant[: address.variant.find(";") + 1]
    variants = f"{address.tag}{address.host}{address.target}#{release}"
    keys = (shard.pages + address.name, _lock(shard, address), shard.route_key(id))
    outcome, *rest = yield script("lease", shard, id, holder, int(LOCK_SECONDS * 1000), variants, keys=keys)
    if outcome not in (b"granted", b"untracked"):
        return Denial(outcome.decode(), rest[0].decode() if rest and rest[0] else "")
    plan = decode_plan(rest[0])
    if outcome == b"granted" and isinstance(plan, RoutePlan):
        return Lease(address, shard, plan, holder, rest[1], rest[2], bool(rest[3]))
    return Denial("untracked", plan.refusal if isinstance(plan, RefusedPlan) else "")


def renew(lease: Lease) -> Operation[None]:
    yield _hold(lease, lease.holder, LOCK_SECONDS)


def release(lease: Lease) -> Operation[None]:
    yield _hold(lease, "", 0)


def mark_unstorable(lease: Lease, reason: str, seconds: float) -> Operation[None]:
    """Ends the lease. For a while, further ones are denied with this reason."""
    yield _hold(lease, f"!{reason}", seconds)


def store(
    lease: Lease,
    tags: Collection[Tag],
    request: bytes,
    content: bytes,
    *,
    ttl: float,
    shapes: Collection[str] = (),
    unread: int = 0,
) -> Operation[bool]:
    """Ends the lease. False if something that the page depends on has changed since it began.

    `shapes` are the ids of the recorded plans that made some of the tags. `unread` counts the
    worker's renders, this one included, since a visitor last read the page.
    """
    address, shard = lease.address, lease.shard
    if lease.replicas and not (yield from _await_look(shard)):
        yield from release(lease)
        return False
    if address.route.on_change != "render":
        unread = _NEVER_RENDERED_AGAIN
    token, route_token = lease.tokens[:TOKEN_LENGTH], lease.tokens[TOKEN_LENGTH:]
    value = HEADER.pack(token, route_token, address.tag.encode(), unread, len(request)) + request + content
    plans = (plan_id(address.route.id), *shapes)
    arguments = (lease.holder, lease.stamp, address.name, value, int(ttl * 1000), len(plans))
    keys = (shard.pages + address.name, _lock(shard, address))
    return bool((yield script("store", shard, *arguments, *plans, address.tag, *tags, keys=keys)))


def _await_look(shard: Shard) -> Operation[bool]:
    """A replica can restart at an earlier point. Only a look after the render shows that none has."""
    rendered = now = yield from clock(shard)
    while (looked := int((yield Call(("HGET", shard.state, "looked"))) or 0)) < rendered:
        if now - looked > LOOK_SECONDS * 1e6:
            return False
        yield Pause(0.01)
        now = yield from clock(shard)
    return True


def _hold(lease: Lease, value: str, seconds: float) -> Call:
    lock = _lock(lease.shard, lease.address)
    return script("hold", lease.shard, lease.holder, value, int(seconds * 1000), keys=(lock,))


def _lock(shard: Shard, address: Address) -> str:
    return shard.key(f"lease:{address.name}")
