"""The pages that wait to be rendered again. All workers share it."""

from dataclasses import dataclass
from random import sample

from unstale.store.keys import Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.scripts import script


@dataclass
class Job:
    name: str  # the address's
    request: bytes  # as given to `store`
    unread: int  # as the dropped page had it
    shard: Shard
    entry: bytes
    claimed: int


def claim(most: int, seconds: float) -> Operation[list[Job]]:
    """Takes jobs that are due. Each comes due again after `seconds`, unless finished or postponed."""
    shards = yield SHARDS
    jobs: list[Job] = []
    for shard in sample(shards, len(shards)):
        if len(jobs) < most:
            claimed, entries = yield script("claim", shard, most - len(jobs), int(seconds * 1000))
            for entry in entries:
                name, unread, request = entry.split(b" ", 2)
                jobs.append(Job(name.decode(), request, int(unread), shard, entry, claimed))
    return jobs


def postpone(job: Job, seconds: float) -> Operation[None]:
    """Keeps the claim for longer, or with 0 gives the job back."""
    job.claimed = yield script("settle", job.shard, job.entry, job.claimed, int(seconds * 1000))


def finish(job: Job) -> Operation[None]:
    yield script("settle", job.shard, job.entry, job.claimed, "")


def length() -> Operation[int]:
    total = 0
    for shard in (yield SHARDS):
        total += yield Call(("ZCARD", shard.queue))
    return total
