"""Compares cached pages with fresh renders, to find a page that reads something which the map leaves out."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Literal

from unstale.config import Map, Route
from unstale.daemon.origin import Origin
from unstale.reader.comparison import is_same, pieces, staleness
from unstale.reader.key import Key, stored_key
from unstale.reader.life import doubt_route
from unstale.reader.page import Page, decode_page
from unstale.reasons import About
from unstale.store import inbox, pages, survey
from unstale.store.keys import Address, split_name
from unstale.store.operation import SHARDS
from unstale.store.purge import purge_address

Outcome = Literal["fresh", "stale", "unstable", "changed", "error"]

# Seconds between renders. They add up to over a second, so that a clock on the page differs between them.
PAUSES = (0.1, 1.0)
SYNC_SECONDS = 5


@dataclass(frozen=True)
class Finding:
    url: str
    route: str
    outcome: Outcome
    details: list[str] = field(default_factory=list)


class Auditor:
    def __init__(self, config: Map, origin: Origin) -> None:
        self._config, self._origin, self._run = config, origin, origin.link.run

    async def addresses(self, routes: Iterable[Route]) -> AsyncIterator[Address]:
        for route in routes:
            for shard in await self._origin.link.perform(SHARDS):
                cursor = None
                while cursor != "":
                    names, cursor = await self._run(survey.list_pages(shard, route, cursor or ""))
                    for name in names:
                        yield Address(route, *split_name(name))

    async def audit(self, address: Address) -> Finding | None:
        """Drops the page if it is stale. None if it is not being served, or is not an HTTP page."""
        cached = await self._run(pages.get(address))
        key = cached and stored_key(self._config, address.name, cached.request)
        if not (cached and key):
            return None
        outcome, details = await self._compare(key, decode_page(cached.content))
        if outcome in ("stale", "unstable"):
            # A change that the worker is about to apply is no fault of the map.
            if not await self._run(inbox.wait_until_fresh(SYNC_SECONDS)):
                details.append("No worker has caught up, so this may be a change that waits in the log")
            current = await self._run(pages.get(address))
            if not current or current.content != cached.content:
                outcome, details = "changed", []
        if outcome == "stale":
            await self._run(purge_address(address, "check"))
            await self._run(doubt_route(self._config, address.route, cached))
        return Finding(key.url, address.route.pattern.text, outcome, details)

    async def _compare(self, key: Key, page: Page) -> tuple[Outcome, list[str]]:
        ignored = key.target.route.ignore_text
        cached = pieces(page, ignored)
        renders: list[list[str]] = []
        for pause in (0, *PAUSES):
            await asyncio.sleep(pause)
            report = await self._origin.fresh(key)
            bypass = f"{report.bypass.reason} {report.bypass.detail}".strip() if report.bypass else ""
            if report.name != key.address.name:
                return "changed", []  # the site runs another release now
            if report.page:
                renders.append(pieces(report.page, ignored))
            elif report.bypass and report.bypass.reason.about is About.PAGE:  # it is no longer public
                renders.append([f"a response that cannot be cached ({bypass})"])
            else:
                return "error", [f"no fresh render: {bypass}"]
            if report.page and is_same(page, report.page, ignored):
                return "fresh" if len(renders) == 1 else "unstable", []
        difference = staleness(cached, renders)
        return "stale" if difference else "unstable", difference
