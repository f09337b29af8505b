"""What an edge needs of Redis: a page's lifetime, what was dropped, and how far purges have come."""

import time
from typing import NamedTuple

import msgspec

from unstale.store.drops import Cause
from unstale.store.keys import Address, Shard, plan_id
from unstale.store.operation import SHARDS, Call, Operation, Pause
from unstale.store.pages import Stored
from unstale.store.scripts import script

MAX_READ_BYTES = 2**20  # of the journal, in one call

_decode_cause = msgspec.msgpack.Decoder(Cause).decode


class Cursor(NamedTuple):
    """A place in a shard's journal. A flush, or any loss of the journal, comes with a new session."""

    session: str = "(none)"
    drops: int = 0


def seconds_vouched_for(address: Address, page: Stored) -> Operation[float]:
    """Seconds until the page's ttl or the worker's confirmation ends. 0 if the page is already gone."""
    shard = address.shard((yield SHARDS))
    keys = shard.pages + address.name, shard.route_key(plan_id(address.route.id))
    milliseconds: int = yield script("vouch", shard, page.id, keys=keys)
    return milliseconds / 1000


def dropped_since(shard: Shard, cursor: Cursor) -> Operation[tuple[Cursor, list[str] | None]]:
    """The journal's end, and the names of the pages that were dropped between the cursor and there.

    The names are None if the journal cannot tell, so that any page may have been dropped.
    """
    session, drops, *read = yield script("follow", shard, *cursor, MAX_READ_BYTES)
    end = Cursor(session.decode(), drops)
    if not read:
        return end, None
    # Two causes are not purged here. "expiry", since a copy at the edge never outlasts its page's ttl. And
    # "flush", since a flush starts a new session, which purges everything.
    listed = (names for cause, names in read[0] if _decode_cause(cause).kind not in ("expiry", "flush"))
    return end, b" ".join(listed).decode().split()


def last_deploy() -> Operation[bytes | None]:
    """The last new release that a reader has reported. The pages of the one before stay in Redis."""
    release: bytes | None = yield Call(("HGET", (yield SHARDS)[0].state, "deployed"))
    return release


def note_purged(shard: Shard, cursor: Cursor) -> Operation[None]:
    """Records that every page dropped up to the cursor has been purged from the edge."""
    yield script("purged", shard, *cursor)


def note_failure(text: str) -> Operation[None]:
    """Records why the last purge failed. "" says that it succeeded."""
    yield script("progress", (yield SHARDS)[0], "HSET", "purge_failure", text)


def failure() -> Operation[str]:
    found = yield Call(("HGET", (yield SHARDS)[0].state, "purge_failure"))
    return str((found or b"").decode())


def wait_until_purged(seconds: float) -> Operation[bool]:
    """Waits until no page that was dropped before the call is left at the edge. False if time runs out."""
    deadline, wanted = time.monotonic() + seconds, {}
    for shard in (yield SHARDS):
        wanted[shard], _ = yield from _progress(shard)
    for shard, target in wanted.items():
        while not (yield from _has_reached(shard, target)):
            if time.monotonic() > deadline:
                return False
            yield Pause(0.02)
    return True


def is_followed() -> Operation[bool]:
    """Whether the leading worker has purged the edge at all."""
    end, purged = yield from _progress((yield SHARDS)[0])
    return purged.session == end.session


def _has_reached(shard: Shard, target: Cursor) -> Operation[bool]:
    end, purged = yield from _progress(shard)
    if purged.session != end.session:
        return False
    # A later session has begun by purging everything.
    return purged.session != target.session or purged.drops >= target.drops


def _progress(shard: Shard) -> Operation[tuple[Cursor, Cursor]]:
    """The journal's end, and the place up to which its pages have been purged."""
    fields = "session", "drops", "purged_session", "purged"
    session, drops, purged_session, purged = yield Call(("HMGET", shard.state, *fields))
    end = Cursor((session or b"").decode(), int(drops or 0))
    return end, Cursor(purged_session.decode(), int(purged)) if purged_session else Cursor()
