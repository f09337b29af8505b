"""What readers remember of a URL, for all its copies and releases. Only eviction removes it."""

from unstale.store.keys import Address
from unstale.store.operation import NO_ROOM, SHARDS, Call, Operation, Unavailable
from unstale.store.scripts import script

MAX_HISTORY = 8192


def read(address: Address) -> Operation[bytes | None]:
    found: bytes | None = yield Call(("GET", address.shard((yield SHARDS)).name + address.history))
    return found


def swap(address: Address, old: bytes | None, new: bytes) -> Operation[bool]:
    """Replaces the history if it is still `old`. Otherwise changes nothing, and returns False."""
    if len(new) > MAX_HISTORY:
        raise ValueError(f"a history of {len(new):,} bytes is longer than {MAX_HISTORY:,}")
    shard = address.shard((yield SHARDS))
    arguments = (int(old is not None), old or b"", new, *shard.take_uses())
    outcome = yield script("swap", shard, *arguments, keys=(shard.name + address.history,))
    if outcome < 0:
        raise Unavailable(NO_ROOM)
    return bool(outcome)
