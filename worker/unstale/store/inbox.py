"""Messages from readers and commands to the leading worker. Whoever can write to Redis can send one."""

import time
from contextlib import suppress
from functools import lru_cache

import msgspec

from unstale.reasons import Reason
from unstale.store.keys import Shard, plan_id
from unstale.store.operation import SHARDS, Call, Operation, Pause
from unstale.store.scripts import script
from unstale.tags import digest

MAX_SHAPE_LENGTH = 30_000
MAX_DETAILS = 20
MAX_DETAIL_LENGTH = 300
WHOLE_SITE = "(the site)"  # in a notice, in place of a route


class Hurry(msgspec.Struct, tag=True):
    """Asks the worker to confirm the cache at once, since the sender is waiting for that."""


class Shape(msgspec.Struct, tag=True, frozen=True, omit_defaults=True):
    """A recorded statement that has no plan yet."""

    sql: str
    accept: tuple[str, ...] = ()  # the functions that its route accepts, sorted
    check: bool = False  # it is only checked against a route's `reads`, so its plan needs no rules
    unused: tuple[int, ...] = ()  # positions in its select list whose values the page did not use
    clock: bool = False  # the site sent the present as a value, and `sql` has now() in its place
    write: bool = False  # the site ran a write, and `sql` selects what that changes

    @property
    def id(self) -> str:
        return _shape_id(self)


class Notice(msgspec.Struct, tag=True):
    """Something about a route that its operator should know. Its reason has `notice_seconds`."""

    route: str  # its id, or WHOLE_SITE
    reason: Reason
    details: list[str] = []

    def __post_init__(self) -> None:
        """Cuts the details to size. This runs on decoding too, so the limits hold for any sender."""
        self.details = [
            printable(detail[:MAX_DETAIL_LENGTH])[:MAX_DETAIL_LENGTH] for detail in self.details[:MAX_DETAILS]
        ]


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text cannot forge a line or steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@lru_cache(maxsize=4096)
def _shape_id(shape: Shape) -> str:
    return plan_id(digest(msgspec.json.encode(shape).decode(), 16))


Message = Hurry | Shape | Notice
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
