"""Names of keys, and how pages are spread over shards."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from unstale.config import Route
from unstale.tags import Tag, digest

# Part of every plan's id. Raise it with any change to what a page, a plan or a tag holds: readers
# and workers of different formats then share nothing but the `reader:<format>` fields of the state.
FORMAT = 6
CLUSTER_SHARDS = 16
MAX_COUNTED = 500
HISTORY_LENGTH = 14  # of a history's name

# Reads of each page or history that have not been reported to Redis yet, by shard and record.
Uses = dict[int, dict[str | bytes, int]]


class Shard:
    """The unit of atomicity: its pages and its state share a hash tag, and so one node.

    Each link has its own Shard objects, which also hold what the link must remember between requests.
    """

    def __init__(self, prefix: str, hash_tag: int, uses: Uses | None = None) -> None:
        self.name = f"{prefix}:{{{hash_tag}}}"
        self.pages = f"{self.name}:"
        self.state = self.key("state")  # plans, tokens and counters
        self.index = self.key("index")  # from tags to pages: see index.lua
        # Recent invalidations, to refuse the renders that they overtook: see past.lua
        self.seen, self.seen_before = self.key("invalidations"), self.key("invalidations-before")
        # The size and use of each key: see records.lua
        self.records, self.histories = self.key("records"), self.key("histories")
        self.live = self.key("confirmed")  # the shard's token, until max_staleness has passed
        self.queue = self.key("queue")  # refreshes that wait: see jobs.lua
        self.schedule = self.key("schedule")  # when each page is to be refreshed, before its life ends
        self.journal = self.key("drops")  # every drop, whatever its cause: see drops.py
        # In the order that prelude.lua reads them.
        lasting = (self.state, self.index, self.seen, self.seen_before, self.records, self.histories)
        self.keys = (*lasting, self.live, self.queue, self.schedule, self.journal)
        # A reader of format 1 serves a page only if this key holds its token. We write something else here,
        # which stops it. Such a reader also deletes the key when it finds no `#seen`, so a missing key shows
        # that one is still running.
        self.tripwire = self.key("live")
        # Readers of formats 1 and 2 write to any shard that has their keys, so never use these again.
        self.former_keys = (self.key("seen"), self.key("doomed"), self.key("invalidated"))

        self._uses = ({} if uses is None else uses).setdefault(hash_tag, {})
        # None normally. It is 0 once the link has lost Redis, and then Redis's time at the reconnection,
        # until the worker has confirmed the cache after that time.
        self.lost: int | None = None

    def key(self, name: str) -> str:
        """A key of our own. The `#` keeps it apart from every page's."""
        return f"{self.name}#{name}"

    def route_key(self, plan_id: str) -> str:
        return f"{self.name}#route:{plan_id}"

    def count_use(self, record: str | bytes) -> None:
        """Counts one read. There is no lock, since a count that threads lose in a race does no harm."""
        uses = self._uses
        if record in uses or len(uses) < MAX_COUNTED:
            uses[record] = uses.get(record, 0) + 1

    def take_uses(self) -> list[str | bytes | int]:
        return [part for record in list(self._uses) for part in (record, self._uses.pop(record, 0))]


def make_shards(prefix: str, cluster: bool, uses: Uses | None = None) -> tuple[Shard, ...]:
    return tuple(Shard(prefix, tag, uses) for tag in (_cluster_tags() if cluster else [0]))


@cache
def _cluster_tags() -> list[int]:
    """One hash tag from each equal range of Cluster slots, so that the nodes get even shares."""
    stretch = REDIS_CLUSTER_HASH_SLOTS // CLUSTER_SHARDS
    return [
        next(tag for tag in count() if key_slot(b"%d" % tag) // stretch == number)
        for number in range(CLUSTER_SHARDS)
    ]


def plan_id(definition: str) -> str:
    """The id under which the plan of a route, or of a recorded statement, is published."""
    return f"{FORMAT}{definition}"


@dataclass
class Address:
    """One copy of a page. The parts are printable ASCII with no space and no `#`."""

    route: Route
    host: str
    target: str  # the path, which starts with "/", and the query
    variant: str = ""  # what else tells copies apart: any release and ";", then scheme, headers, cookies

    @cached_property
    def name(self) -> str:
        return f"{self.host}{self.target}#{self.variant}" if self.variant else self.host + self.target

    @property
    def tag(self) -> Tag:
        """The tag that every copy of this path and query has. Its wide tag is the route's tag."""
        return self.route.tag + digest(self.target)

    @cached_property
    def history(self) -> str:
        """The key of the URL's history, without the shard's name. It is short, since every URL has one.

        It differs between formats, since a history outlives flushes and carries no token.
        """
        return "@" + digest(f"{FORMAT} {self.host}{self.target}", HISTORY_LENGTH - 1)

    def shard(self, shards: tuple[Shard, ...]) -> Shard:
        return shards[crc32(self.target.encode()) % len(shards)]


def split_name(name: str) -> tuple[str, str, str]:
    """The host, target and variant in an address's name."""
    url, _, variant = name.partition("#")
    host, slash, rest = url.partition("/")
    return host, slash + rest, variant
