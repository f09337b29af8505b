"""The worker's refreshes, beside a rig."""

import asyncio
from collections import Counter
from contextlib import contextmanager, suppress
from threading import Event, Thread

from tests.waiting import eventually
from unstale.daemon.metrics import Metrics
from unstale.daemon.refresh import refresh_pages
from unstale.store import queue, traffic


def report(rig):
    """The reader's counts, which its timer would pass on."""
    rig.front.app._reader.context.tally.report()


def earn(rig, hits=1000):
    """As if another reader had had so many hits, which refreshes may spend."""
    rig.link.run(traffic.report({traffic.Series("", "hit"): hits}, {}, [], "middleware"))


class Refreshes:
    def __init__(self, rig):
        self._rig, self.metrics = rig, Metrics(rig.config.routes)

    @property
    def outcomes(self):
        """Counts by cause and outcome, as in "drop stored"."""
        found = Counter()
        for sample in next(iter(self.metrics.refreshes.collect())).samples:
            if sample.name.endswith("_total"):
                found["{cause} {outcome}".format(**sample.labels)] += int(sample.value)
        return found

    def wait_for(self, outcome, count=1):
        eventually(lambda: self.outcomes[outcome] >= count)


@contextmanager
def refreshing(rig, config=None):
    refreshes, stop = Refreshes(rig), Event()

    async def work():
        task = asyncio.create_task(refresh_pages(config or rig.config, rig.redis_url, refreshes.metrics))
        await asyncio.to_thread(stop.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    thread = Thread(target=asyncio.run, args=(work(),))
    thread.start()
    try:
        yield refreshes
    finally:
        stop.set()
        thread.join()


def waiting(rig):
    """How many refreshes wait, with every drop so far among them."""
    return eventually(lambda: (backlog := rig.link.run(queue.gather())).is_whole and [backlog.length])[0]


def causes(rig):
    """Of each request that the site has had: the refresh's, or None for a visitor's."""
    return [seen.headers.get("unstale-refresh") for seen in rig.site.seen]
