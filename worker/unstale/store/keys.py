"""Names of keys, and how pages are spread over shards."""

from dataclasses import dataclass
from functools import cache
from itertools import count
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from unstale.config import Route
from unstale.tags import Tag, digest

# Part of every plan's id. Raise it with any change to what a page, a plan or a tag holds: readers
# and workers of different formats then share nothing but the `reader:<format>` fields of the state.
FORMAT = 2
CLUSTER_SHARDS = 16


class Shard:
    """The unit of atomicity: its pages and its state share a hash tag, and so one node."""

    def __init__(self, prefix: str, hash_tag: int) -> None:
        self.name = f"{prefix}:{{{hash_tag}}}"
        self.pages = f"{self.name}:"
        self.state, self.index, self.live, self.queue = map(self.key, ("state", "index", "live", "queue"))
        # In the order that prelude.lua reads them.
        self.keys = (self.state, self.index, self.key("seen"), self.live, self.queue, self.key("flushed"))

    def key(self, name: str) -> str:
        """A key of our own. The `#` keeps it apart from every page's."""
        return f"{self.name}#{name}"

    def route_key(self, plan_id: str) -> str:
        return f"{self.name}#route:{plan_id}"


@cache
def make_shards(prefix: str, cluster: bool) -> tuple[Shard, ...]:
    if not cluster:
        return (Shard(prefix, 0),)
    # One hash tag from each stretch of slots, so that the nodes get even shares.
    stretch = REDIS_CLUSTER_HASH_SLOTS // CLUSTER_SHARDS
    return tuple(
        Shard(prefix, next(tag for tag in count() if key_slot(b"%d" % tag) // stretch == number))
        for number in range(CLUSTER_SHARDS)
    )


def plan_id(definition: str) -> str:
    """The id under which the plan of a route, or of a recorded statement, is published."""
    return f"{FORMAT}{definition}"


@dataclass(slots=True)
class Address:
    """One copy of a page. The parts are printable ASCII with no space and no `#`."""

    route: Route
    host: str
    target: str  # the path, which starts with "/", and the query
    variant: str = ""  # what else tells copies apart: any release and ";", then scheme, headers, cookies

    @property
    def name(self) -> str:
        return f"{self.host}{self.target}#{self.variant}" if self.variant else self.host + self.target

    @property
    def tag(self) -> Tag:
        """Shared by every copy of the target. Its wide tag is the route's."""
        return self.route.tag + digest(self.target)

    def shard(self, shards: tuple[Shard, ...]) -> Shard:
        return shards[crc32(self.target.encode()) % len(shards)]


def split_name(name: str) -> tuple[str, str, str]:
    """The host, target and variant in an address's name."""
    url, _, variant = name.partition("#")
    host, slash, rest = url.partition("/")
    return host, slash + rest, variant
