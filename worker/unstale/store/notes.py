"""Short texts that readers leave for each other. Any of them may be evicted."""

from zlib import crc32

from unstale.store.keys import Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.scripts import script


def read(name: str) -> Operation[str]:
    """The note's text, or "" if there is no such note."""
    shard = yield from _shard_of(name)
    found = yield Call(("GET", shard.key(name)))
    return found.decode() if found else ""


def write(name: str, text: str, seconds: float) -> Operation[None]:
    shard = yield from _shard_of(name)
    yield script("note", shard, text, int(seconds * 1000), keys=(shard.key(name),))


def _shard_of(name: str) -> Operation[Shard]:
    shards: tuple[Shard, ...] = yield SHARDS
    return shards[crc32(name.encode()) % len(shards)]
