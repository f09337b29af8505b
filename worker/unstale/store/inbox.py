"""Messages from readers and commands to the leading worker. Whoever can write to Redis can send one."""

import time
from contextlib import suppress
from functools import lru_cache

import msgspec

from unstale.store.keys import Shard, plan_id
from unstale.store.operation import SHARDS, Call, Operation, Pause
from unstale.store.scripts import script
from unstale.tags import digest

MAX_SHAPE_LENGTH = 30_000
MAX_FORGOTTEN = 20


class Hurry(msgspec.Struct, tag=True):
    """Someone waits for the next confirmation."""


class Shape(msgspec.Struct, tag=True, frozen=True, omit_defaults=True):
    """A recorded statement that has no plan yet."""

    sql: str
    accept: tuple[str, ...] = ()  # that of the route that ran it, sorted
    check: bool = False  # its plan is to say what it reads, and needs no rules

    @property
    def id(self) -> str:
        return _shape_id(self)


class Forgotten(msgspec.Struct, tag=True):
    """A declared route's render read these tables and columns, and its map does not."""

    route: str  # its id
    reads: list[str]


@lru_cache(maxsize=4096)
def _shape_id(shape: Shape) -> str:
    return plan_id(digest(msgspec.json.encode(shape).decode(), 16))


Message = Hurry | Shape | Forgotten
_decoder = msgspec.json.Decoder(Message)


def post(*messages: Message) -> Operation[None]:
    shard = (yield SHARDS)[0]
    yield script("post", shard, *map(msgspec.json.encode, messages), keys=(shard.key("inbox"),))


def receive(seconds: float) -> Operation[list[Message]]:
    shard = (yield SHARDS)[0]
    first = yield Call(("BLPOP", shard.key("inbox"), seconds))
    if not first:
        return []
    rest = yield Call(("LPOP", shard.key("inbox"), 100))
    messages = []
    for encoded in (first[1], *(rest or ())):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            messages.append(_decoder.decode(encoded))
    return messages


def wait_until_fresh(seconds: float) -> Operation[bool]:
    """Waits until all that was committed before the call has been applied. False if time runs out."""
    deadline, pause = time.monotonic() + seconds, 0.002
    began = {}
    for shard in (yield SHARDS):
        began[shard] = yield from clock(shard)
    yield from post(Hurry())
    for shard, since in began.items():
        while int((yield Call(("HGET", shard.state, "confirmed"))) or 0) < since:
            if time.monotonic() > deadline:
                return False
            yield Pause(pause)
            pause = min(pause * 1.5, 0.05)
    return True


def clock(shard: Shard) -> Operation[int]:
    """The time on the shard's own server, in microseconds."""
    microseconds: int = yield script("clock", shard)
    return microseconds
