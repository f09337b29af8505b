"""The refreshes that wait, the most read page first. `lua/jobs.lua` makes them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from unstale.store.keys import Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.scripts import JOB, REFRESH_CAUSES, script


@dataclass(frozen=True)
class Job:
    cause: str  # one of REFRESH_CAUSES
    name: str  # the address's
    request: bytes  # as given to `store`
    replacing: bytes  # the start of the old page's id. A different page there is kept while it lives
    unread: int  # refreshes of the page since a visitor last read it
    usual_seconds: float  # how long the page's last render took
    queued: int  # when, in seconds by Redis's clock
    heat: float  # the more its page is read, the higher
    shard: Shard
    attempts: int = 0

    def encode(self) -> bytes:
        cause, milliseconds = REFRESH_CAUSES.index(self.cause), round(self.usual_seconds * 1000)
        head = JOB.pack(cause, self.queued, self.attempts, self.unread, milliseconds, self.replacing)
        return head + self.name.encode() + b" " + self.request

    @classmethod
    def decode(cls, shard: Shard, encoded: bytes, heat: bytes | int) -> Self:
        cause, queued, attempts, unread, milliseconds, replacing = JOB.unpack_from(encoded)
        name, _, request = encoded[JOB.size :].partition(b" ")
        return cls(
            cause=REFRESH_CAUSES[cause],
            name=name.decode(),
            request=request,
            replacing=replacing,
            unread=unread,
            usual_seconds=milliseconds / 1000,
            queued=queued,
            heat=float(heat),
            shard=shard,
            attempts=attempts,
        )


class Backlog(NamedTuple):
    length: int
    first: Job | None
    # False if some drops or ending lives have not been made into jobs yet.
    is_whole: bool = True

    @property
    def age(self) -> float:
        """For how many seconds the next job has waited."""
        return max(time.time() - self.first.queued, 0) if self.first else 0


class Demand(NamedTuple):
    """Counts of requests and refreshes, and the site's release. The counts grow until Redis loses them."""

    hits: int
    trips: int  # requests that went to the site
    refreshes: int
    release: str | None = None  # the site's, as a reader last reported it
    to_warm: str | None = None  # a newly deployed release, until `note_warmed` is called for it


def gather() -> Operation[Backlog]:
    """Makes jobs of the latest drops, and of the pages whose lives are about to end."""
    length, firsts, is_whole = 0, [], True
    for shard in (yield SHARDS):
        more, waiting, *first = yield script("gather", shard)
        length, is_whole = length + waiting, is_whole and not more
        if first:
            firsts.append(Job.decode(shard, *first))
    return Backlog(length, _most_read(firsts), is_whole)


def backlog() -> Operation[Backlog]:
    """The queue as it stands. Unlike `gather`, this makes no new jobs."""
    length, firsts = 0, []
    for shard in (yield SHARDS):
        length += yield Call(("ZCARD", shard.queue))
        for first in (yield Call(("ZRANGE", shard.queue, -1, -1))):
            firsts.append(Job.decode(shard, first, (yield Call(("ZSCORE", shard.queue, first))) or 0))
    return Backlog(length, _most_read(firsts))


def take(shard: Shard) -> Operation[Job | None]:
    """Removes and returns the most read job. If the worker then dies, a visitor renders that page."""
    first = yield script("take", shard)
    return Job.decode(shard, *first) if first else None


def put(shard: Shard, jobs: Iterable[Job]) -> Operation[None]:
    if arguments := [part for job in jobs for part in (job.encode(), job.heat)]:
        yield script("put", shard, *arguments)


def refreshable(shard: Shard, cause: str, cursor: str) -> Operation[tuple[list[Job], str]]:
    """Jobs, not yet queued, for some of the pages that may be refreshed, and the cursor for the next ones.

    A pass starts and ends with the cursor "0". With "", the pages are picked at random.
    """
    following, found = yield script("refreshable", shard, cursor, REFRESH_CAUSES.index(cause))
    return [Job.decode(shard, *job) for job in found], following.decode()


def demand() -> Operation[Demand]:
    state = (yield SHARDS)[0].state
    fields = ("hits", "trips", "refreshes", "release", "deployed", "warmed")
    *counts, release, deployed, warmed = yield Call(("HMGET", state, *fields))
    hits, trips, refreshes = (int(count or 0) for count in counts)
    return Demand(hits, trips, refreshes, _text(release), _text(deployed) if deployed != warmed else None)


def count_refresh() -> Operation[None]:
    yield script("progress", (yield SHARDS)[0], "HINCRBY", "refreshes", 1)


def note_warmed(release: str) -> Operation[None]:
    yield script("progress", (yield SHARDS)[0], "HSET", "warmed", release.encode(errors="surrogateescape"))


def note_trouble(text: str) -> Operation[None]:
    """Tells `status` why refreshes keep failing. "" says that one has succeeded."""
    yield script("progress", (yield SHARDS)[0], "HSET", "trouble", f"{time.time():.0f} {text}")


def trouble(seconds: float = 600) -> Operation[str]:
    """What was last given to `note_trouble`, or "" if that was more than `seconds` ago."""
    found = yield Call(("HGET", (yield SHARDS)[0].state, "trouble"))
    moment, _, text = (_text(found) or "").partition(" ")
    return text if moment and time.time() - float(moment) < seconds else ""


def _most_read(jobs: list[Job]) -> Job | None:
    return max(jobs, key=lambda job: job.heat, default=None)


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="surrogateescape")
