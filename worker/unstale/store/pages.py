"""What a reader does: get a page, lease it, store it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from secrets import token_bytes, token_hex
from struct import Struct
from typing import Literal, NamedTuple
from zlib import crc32

from unstale.config import Route
from unstale.reasons import Bypass, Reason
from unstale.store.drops import Cause
from unstale.store.inbox import Hurry, clock, post
from unstale.store.keys import Address, Shard, plan_id
from unstale.store.operation import NO_ROOM, SHARDS, Call, Operation, Pause, Read, Unavailable, Values
from unstale.store.plans import RefusedPlan, RoutePlan, decode_plan
from unstale.store.scripts import (
    FIELD_LENGTH,
    GROUP_LENGTH,
    HEADER,
    MAX_UNREAD,
    PAGE_ID_LENGTH,
    REFRESH,
    TOKEN_LENGTH,
    script,
)
from unstale.tags import TAG_LENGTH, Tag

# A lease's lock ends after this long unless its renderer renews it, so a dead renderer frees its waiters.
LOCK_SECONDS = 2.0
LOOK_SECONDS = 1.0  # a store gives up if the worker's last check of the replicas is older than this
_TOKENS = Struct(f"{TOKEN_LENGTH}s{TOKEN_LENGTH}s4s")
_REGAINING = "Redis is back, but the worker has not confirmed the cache since"


class Stored(NamedTuple):
    request: bytes  # the encoded variant: with the address, all that it takes to render the page again
    content: memoryview
    id: bytes  # no other page has it, not even the next one at this address
    life: float  # in seconds, as given to `store`
    ends: float  # when its life ends, as given to `store`. 0 after `end_lives`
    stale_if_error: int  # seconds, as given to `store`
    # Set by `look_up`, for `is_unchanged`: a small read, and the values that it returns for as long as the
    # page, its tokens and its history stay the same.
    proof: tuple[Read, Values] | None = None

    @property
    def is_in_doubt(self) -> bool:
        """Whether its life was ended because another page of its route proved stale."""
        return self.ends == 0

    def may_be_replaced_by(self, replacing: bytes, now: float) -> bool:
        """Whether a refresh may replace this page: it is the page that the job names, or its life is over."""
        return self.id[:FIELD_LENGTH] == replacing or now >= self.ends


class Refresh(NamedTuple):
    """How a page is to be refreshed."""

    after_drop: bool
    # Refreshes since a visitor last read the page, this render included. They stop at MAX_UNREAD.
    unread: int
    render_seconds: float
    due: float | None  # seconds from its lease until it is to be refreshed, if ever
    sample_after: float | None  # likewise, until it may be sampled


class UnconfirmedPage(NamedTuple):
    """No worker has confirmed the cache lately, but there is a page with a `stale_if_error`."""

    stored: Stored
    seconds: float  # since the last confirmation


class Found(NamedTuple):
    page: Stored | None
    history: bytes | None


@dataclass(frozen=True)
class Lease:
    address: Address
    shard: Shard
    plan: RoutePlan
    holder: str
    tokens: bytes  # the shard's, the route's, and how often the route's lives had been ended
    stamp: bytes  # of the last invalidation whose change the render is sure to see
    replicas: bool  # whether the render may read a replica
    granted: int = 0  # by Redis's clock


class Denial(NamedTuple):
    reason: Literal[
        "stored",  # meanwhile, by another reader
        "busy",  # another reader is rendering it; the detail tells one renderer from the next
        "unconfirmed",  # no worker has confirmed the cache within max_staleness
        "unknown-route",  # the worker's map does not have this route, or defines it differently
        "untracked",  # the worker cannot see all changes to what the route reads
        "failing",  # the site has just failed to render it, and another render is trying again
        "hit-for-pass",  # a recent render could not be stored; the detail says why
    ]
    detail: str = ""
    time: int = 0  # by Redis's clock, if busy or stored

    @property
    def bypass(self) -> Bypass:
        if self.reason == "hit-for-pass":
            return Bypass.decode(self.detail)
        if self.reason == "failing":
            return Bypass(Reason.ERROR)
        if self.reason in ("busy", "stored"):
            return Bypass(Reason.BUSY)
        return Bypass(Reason(self.reason), self.detail)


def look_up(address: Address) -> Operation[Found]:
    """Fetches a visitor's page and the URL's history in one command. Eviction counts this as a use."""
    shard = address.shard((yield SHARDS))
    if shard.lost is not None:
        yield from _regain(shard)
    large, *tokens = _keys(shard, address)
    read = Read(shard.name, (*tokens, shard.name + address.history), large)
    token, route, history, value = yield read
    if shard.lost is not None:
        raise Unavailable(_REGAINING)
    if page := _served(value, token, route):
        shard.count_use(page.id)
        proof = read._replace(enough=HEADER.size), [token, route, history, value[: HEADER.size]]
        page = page._replace(proof=proof)
    if history is not None:
        shard.count_use(address.history)
    return Found(page, history)


def is_unchanged(address: Address, page: Stored) -> Operation[bool]:
    """Whether `look_up` would return the same page and history again. The page's body is not read.

    The tokens are read first and the page's header last. If the page is still the one that we hold, it
    existed while those tokens were valid.
    """
    assert page.proof
    shard, (read, values) = address.shard((yield SHARDS)), page.proof
    if shard.lost is not None or (yield read) != values or shard.lost is not None:
        return False
    shard.count_use(page.id)
    if values[2] is not None:
        shard.count_use(address.history)
    return True


def get(address: Address) -> Operation[Stored | None]:
    """The page that readers would serve, if any. Eviction does not count this as a use."""
    return _served(*(yield Call(("MGET", *_keys(address.shard((yield SHARDS)), address)))))


def remove(address: Address, page: Stored) -> Operation[None]:
    """Deletes this very page. A newer page at the same address stays."""
    yield script("remove", address.shard((yield SHARDS)), page.id, Cause("check").encode())


def end_lives(route: Route) -> Operation[None]:
    """Ends the lives of the route's stored pages, and of those that are being rendered.

    A page whose life has no end is not affected.
    """
    id = plan_id(route.id)
    for shard in (yield SHARDS):
        yield script("recall", shard, id, keys=(shard.route_key(id),))


def spared(lease: Lease) -> Operation[Lease]:
    """The same lease, but no earlier call of `end_lives` will end the life of its page."""
    recalls = yield Call(("HGET", lease.shard.state, f"recalls:{plan_id(lease.address.route.id)}"))
    token, route_token, _ = _TOKENS.unpack(lease.tokens)
    return replace(lease, tokens=_TOKENS.pack(token, route_token, int(recalls or 0).to_bytes(4)))


def report_uses() -> Operation[None]:
    """Sends Redis the reads that this process has counted, and has not yet sent along with another call."""
    for shard in (yield SHARDS):
        if uses := shard.take_uses():
            yield script("used", shard, *uses)


def note_failure(lease: Lease, page: Stored) -> Operation[None]:
    """Notes that the site failed to render this page again.

    For a while, such pages are retried one at a time, and other leases are denied as "failing".
    """
    shard, address = lease.shard, lease.address
    yield script("fail", shard, page.id, keys=(shard.pages + address.name, _lock(shard, address)))


def lease(
    address: Address, *, exclusive: bool = True, replacing: Stored | None = None, asked: int = 0
) -> Operation[Lease | Denial | Stored | UnconfirmedPage]:
    """Asks for the right to render a page and store it. Call it before the render's first query.

    The lease is denied while there is a page, unless that page is `replacing`. A lease that is not
    `exclusive` ignores other renderers.

    `asked` is the time of the caller's first denial. If another reader's render began after that and was
    overtaken, its page is returned: it is as new as the caller's own render would have been.
    """
    shard = address.shard((yield SHARDS))
    id, holder = plan_id(address.route.id), token_hex(8) if exclusive else ""
    page, lock = shard.pages + address.name, _lock(shard, address)
    keys = (page, lock, shard.route_key(id), *_crowd_keys(shard, address))
    arguments = (id, holder, int(LOCK_SECONDS * 1000), replacing.id if replacing else b"", asked)
    outcome, *rest = yield script("lease", shard, *arguments, *shard.take_uses(), keys=keys)
    if outcome == b"full":
        raise Unavailable(NO_ROOM)
    if outcome == b"shared":
        return _page(rest[0], None)
    if outcome == b"unconfirmed-page":
        return UnconfirmedPage(_page(rest[0], None), rest[1] / 1000)
    if outcome not in (b"granted", b"untracked"):
        return Denial(outcome.decode(), rest[0].decode() if rest and rest[0] else "", *rest[1:])
    plan = decode_plan(rest[0])
    if outcome == b"granted" and isinstance(plan, RoutePlan):
        return Lease(address, shard, plan, holder, rest[1], rest[2], bool(rest[3]), rest[4])
    return Denial("untracked", plan.refusal if isinstance(plan, RefusedPlan) else "")


def renew(lease: Lease) -> Operation[None]:
    yield _hold(lease, lease.holder, LOCK_SECONDS)


def release(lease: Lease) -> Operation[None]:
    yield _hold(lease, "", 0)


def hit_for_pass(lease: Lease, reason: str, seconds: float) -> Operation[None]:
    """Ends the lease. For a while, further ones are denied with this reason."""
    yield _hold(lease, f"!{reason}", seconds)


def store(
    lease: Lease,
    tags: Collection[Tag],
    request: bytes,
    content: bytes,
    *,
    ttl: float,
    within: float = math.inf,
    shapes: Collection[str] = (),
    life: float = math.inf,
    ends: float = math.inf,
    stale_if_error: int = 0,
    refresh: Refresh | None = None,
) -> Operation[bytes | None]:
    """Stores the page, ends the lease, and returns the page's id. None if something that it depends on has
    changed since.

    `ttl` counts from the store, and `within` from the lease, so that no delay can lengthen it. `shapes` are
    the ids of the recorded plans that made some of the tags. If the URL has all the variants
    that it may, the least used goes. With no `refresh`, only visitors render the page again.
    """
    address, shard = lease.address, lease.shard
    if any(len(tag) != TAG_LENGTH or not tag.isascii() for tag in tags):
        raise ValueError(f"a page's tags must each be {TAG_LENGTH} ASCII characters")
    if lease.replicas and not (yield from _await_look(shard)):
        yield from release(lease)
        return None
    group, siblings = _group(address)
    id = group + token_bytes(PAGE_ID_LENGTH - GROUP_LENGTH)
    token, route_token, recalls = _TOKENS.unpack(lease.tokens)
    value = (
        HEADER.pack(token, route_token, recalls, id, life, ends, 0, stale_if_error, len(request))
        + request
        + content
    )
    joined = "".join(dict.fromkeys((address.tag, *tags)))
    arguments = (
        lease.holder,
        lease.stamp,
        lease.granted,
        address.name,
        value,
        int(ttl * 1000),
        "" if within == math.inf else within,
        joined,
        siblings,
        _encode_refresh(refresh, lease, request) if refresh else b"",
        "" if not refresh or refresh.due is None else refresh.due,
    )
    keys = (shard.pages + address.name, _lock(shard, address), shard.name + address.history)
    plans = (plan_id(address.route.id), *shapes)
    outcome = yield script("store", shard, *arguments, *plans, keys=keys + _crowd_keys(shard, address))
    if outcome < 0:
        raise Unavailable(NO_ROOM)
    return id if outcome else None


def _encode_refresh(refresh: Refresh, lease: Lease, request: bytes) -> bytes:
    """The end of a page's record, as jobs.lua reads it."""
    never = 2**32 - 1
    sample_after = never if refresh.sample_after is None else int(lease.granted / 1e6 + refresh.sample_after)
    milliseconds = min(round(refresh.render_seconds * 1000), 2**16 - 1)
    unread = min(refresh.unread, MAX_UNREAD)
    return (
        b" " + REFRESH.pack(refresh.after_drop, unread, 0, min(sample_after, never), milliseconds) + request
    )


def _keys(shard: Shard, address: Address) -> tuple[str, str, str]:
    return shard.pages + address.name, shard.live, shard.route_key(plan_id(address.route.id))


def _served(value: bytes | None, token: bytes | None, route: bytes | None) -> Stored | None:
    if value and token and route and value.startswith(token + route[:TOKEN_LENGTH]):
        return _page(value, route[TOKEN_LENGTH:])
    return None


def _page(value: bytes, route_recalls: bytes | None) -> Stored:
    _, _, recalls, id, life, ends, _, stale_if_error, length = HEADER.unpack_from(value)
    if route_recalls not in (recalls, None) and ends != math.inf:
        ends = 0.0
    start = HEADER.size + length
    return Stored(value[HEADER.size : start], memoryview(value)[start:], id, life, ends, stale_if_error)


def _regain(shard: Shard) -> Operation[None]:
    """After an outage of Redis, raises `Unavailable` until the worker has confirmed the cache again.

    The worker probably lost Redis too, and has yet to apply what was committed meanwhile.
    """
    if not shard.lost:
        shard.lost = yield from clock(shard)
        yield from post(Hurry())
    confirmed = int((yield Call(("HGET", shard.state, "confirmed"))) or 0)
    if shard.lost is not None and not 0 < shard.lost <= confirmed:
        raise Unavailable(_REGAINING)
    shard.lost = None


def _await_look(shard: Shard) -> Operation[bool]:
    """Waits until the worker has checked the replicas again. False if it has stopped checking.

    A replica that restarts may go back to older rows. Only a check that follows the render can show that none
    did so.
    """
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


def _crowd_keys(shard: Shard, address: Address) -> tuple[str, str]:
    """Two keys: one exists while someone waits for this page, and one holds an overtaken render for them."""
    return shard.key(f"waiting:{address.name}"), shard.key(f"shared:{address.name}")


def _group(address: Address) -> tuple[bytes, str]:
    """The prefix of the ids, and the prefix of the names, of this URL's copies in this release.

    MAX_VARIANTS applies to each release by itself, or the pages of past releases would use it up.
    """
    start = f"{address.host}{address.target}#{address.variant[: address.variant.find(';') + 1]}"
    return crc32(start.encode()).to_bytes(4)[:GROUP_LENGTH], start
