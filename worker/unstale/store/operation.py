"""An operation is a generator that yields what it needs done. It does no I/O itself, so the
blocking link and the asynchronous one run the same code."""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from unstale.errors import Problem

T = TypeVar("T")
Argument = str | bytes | int | float
Command = tuple[Argument, ...]
Values = list[bytes | None]


class Call(NamedTuple):
    """A Redis command. It is answered with the reply."""

    command: Command
    source: str | None = None  # of the script, for a server that does not have it yet


class Read(NamedTuple):
    """A read of some small keys and one large one, answered in that order. Visitors may share a read.

    With `enough`, only that many bytes of the large value are returned. They may then be read just after the
    small keys, and not at the same moment.
    """

    shard: str
    keys: tuple[str, ...]
    large: str
    enough: int = 0


class Pause(NamedTuple):
    seconds: float


class Shards:
    """Answered with the tuple of shards, which is known only once Redis has been reached."""


SHARDS = Shards()
Step = Call | Read | Pause | Shards
Operation = Generator[Step, Any, T]


NO_ROOM = "Redis has no room: it is full, or the page is larger than half of what max_memory allows"


class Unavailable(Problem):
    """Redis cannot be reached, or refused. A link raises it inside the operation."""
