"""Visits every page after each write, as a blog's readers would, and reports which ones were renewed.

The worker says which pages it dropped, and the cache's journal says why. Nothing here knows which page
shows what. A site of yours needs none of this.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import NamedTuple

from unstale.config import Map
from unstale.demo import blog, words
from unstale.demo.visits import Visitor
from unstale.reader.target import Target, parse_target
from unstale.rules import Changes
from unstale.store.drops import last_drop
from unstale.store.keys import Address, split_name
from unstale.store.link import Link
from unstale.store.operation import Unavailable

MOST_POSTS = 20  # psql can add any number
MOST_VISITS = 4  # to a page after a write. A new page needs three to be a hit

log = logging.getLogger("unstale")


class Report(NamedTuple):
    time: float
    writes: tuple[str, ...]  # in words. There are none at the start
    pages: dict[str, str]  # their names, by path
    renewed: dict[str, str]  # why, by path


@dataclass
class _Burst:
    """Writes that came before the last one's pages were back. They share one report.

    By itself, the second of a double click would seem to renew nothing: its pages were already gone.
    """

    bodies_before: dict[str, bytes]
    writes: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)


class Watcher:
    def __init__(self, config: Map, database_url: str, redis_url: str, visitor: Visitor) -> None:
        self.report = Report(time.time(), (), {}, {})
        self.is_warm = False
        self._config, self._database_url, self._visitor = config, database_url, visitor
        self._link = Link(redis_url, config.name)
        self._batches = SimpleQueue[tuple[Changes, list[str]] | None]()
        self._is_stopping = False
        self._bodies: dict[str, bytes] = {}

    def observe(self, changes: Changes, names: list[str]) -> None:
        """The worker calls this, so it must not wait."""
        if changes or names:
            self._batches.put((changes, names))

    def stop(self) -> None:
        self._is_stopping = True
        self._batches.put(None)

    async def run(self) -> None:
        pages = await self._site_map()
        while not self._is_stopping and await self._visit(pages):
            pass  # each miss is a render, so this loop is not a busy one
        self.report, self.is_warm = Report(time.time(), (), pages, {}), True

        burst = _Burst(dict(self._bodies))
        while batch := await asyncio.to_thread(self._batches.get):
            changes, names = batch
            burst.writes.update(words.writes(changes))
            burst.dropped.update(split_name(name)[1] for name in names)
            if not self._batches.empty():
                continue
            try:
                self.report = await self._report_on(burst)
            except (blog.BlogError, Unavailable) as error:
                log.warning("cannot tell which pages were renewed: %s", error)
            if self._batches.empty():
                burst = _Burst(dict(self._bodies))

    async def _report_on(self, burst: _Burst) -> Report:
        pages = await self._site_map()
        for _ in range(MOST_VISITS):
            missed = await self._visit(pages)
            if not missed:
                break
            burst.missed |= missed
        renewed = {path: self._why(path, burst) for path in pages.keys() & (burst.dropped | burst.missed)}
        return Report(time.time(), tuple(sorted(burst.writes)), pages, renewed)

    async def _site_map(self) -> dict[str, str]:
        async with blog.connect(self._database_url) as db:
            return await blog.site_map(db, MOST_POSTS)

    async def _visit(self, pages: dict[str, str]) -> set[str]:
        """Returns the paths that were not hits."""
        responses = dict(zip(pages, await asyncio.gather(*map(self._visitor.get, pages)), strict=True))
        self._bodies = {path: response.body for path, response in responses.items()}
        return {path for path, response in responses.items() if not response.is_hit}

    def _why(self, path: str, burst: _Burst) -> str:
        target = parse_target(self._config, path)
        if path not in burst.dropped or not isinstance(target, Target):
            return "it was not in the cache"
        if self._bodies[path] == burst.bodies_before.get(path):
            return "it might have changed, but came out the same"
        drop = self._link.run(last_drop(Address(target.route, "", target.text)))
        return words.reason(drop.cause if drop else None)
