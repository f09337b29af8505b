"""`unstale warm`."""

import asyncio
import sys
from collections import Counter
from typing import BinaryIO

import aiohttp
import click
from rich.progress import MofNCompleteColumn, Progress
from yarl import URL

from unstale.cli.common import console, map_option
from unstale.cli.sitemap import MAX_URLS, read_list, read_sitemap
from unstale.cli.urls import read_url
from unstale.config import Map
from unstale.reader.leases import MAX_RENDER_SECONDS
from unstale.reader.messages import Request
from unstale.reader.page import MAX_BODY
from unstale.reader.target import parse_target
from unstale.reasons import Bypass, Reason, Retry

MAX_VISITS = 6
RENDERED, CACHED = "rendered", "already cached"


@click.command()
@map_option
@click.argument("urls", nargs=-1, metavar="[URL]...")
@click.option("--sitemap", metavar="URL", help="A sitemap or a sitemap index, plain or gzipped.")
@click.option("--file", type=click.File("rb"), help="A list of URLs, one a line; - for standard input.")
@click.option("--via", metavar="URL", help="Send the requests to this reader, whatever their host.")
@click.option(
    "--concurrency", type=click.IntRange(1, 64), default=4, show_default=True, help="Requests at once."
)
def warm(
    config: Map,
    urls: tuple[str, ...],
    sitemap: str | None,
    file: BinaryIO | None,
    via: str | None,
    concurrency: int,
) -> None:
    """Request pages as a visitor would, so that they are cached.

    Bare paths go to --via, or else to `origin`. Exits with 1 if a page of the map was not cached.
    """
    if not (urls or sitemap or file):
        raise click.UsageError("give URLs, --sitemap or --file")
    if via and not read_url(config, via).headers:
        raise click.UsageError("--via takes a URL such as http://127.0.0.1:8080")
    listed = [*urls, *(read_list(file) if file else ())]
    outcomes = asyncio.run(_warm(config, listed, sitemap, via, concurrency))

    counts = Counter(outcomes.values())
    examples = {outcome: url for url, outcome in reversed(outcomes.items())}
    console.print(f"{counts.pop(RENDERED, 0):,} {RENDERED}, {counts.pop(CACHED, 0):,} {CACHED}.")
    for outcome, count in counts.most_common():
        why = outcome.meaning if isinstance(outcome, Reason) else outcome
        console.print(f"{count:,} not cached, such as {examples[outcome]}: {why}")
    if counts.keys() - {Reason.NO_ROUTE}:
        sys.exit(1)


class Warmer:
    def __init__(self, config: Map, session: aiohttp.ClientSession, via: str | None) -> None:
        self._config, self._session, self._via = config, session, via

    def request(self, url: str) -> Request:
        request = read_url(self._config, url)
        if request.headers:
            return request
        if not (base := self._via or self._config.origin):
            raise click.UsageError(f"{url} has no host. Give a whole URL, or --via")
        return read_url(self._config, base.rstrip("/") + url)

    async def get(self, request: Request) -> aiohttp.ClientResponse:
        host = request.headers["host"]
        base = str(URL(self._via).origin()) if self._via else f"{request.scheme}://{host}"
        headers = {"host": host} | ({"x-forwarded-proto": request.scheme} if self._via else {})
        url = URL(base + request.target, encoded=True)
        return await self._session.get(url, headers=headers, allow_redirects=False)

    async def warm(self, request: Request) -> str:
        """A new URL is stored on its second request. A recorded one may take more."""
        outcomes = [await self._visit(request)]
        while (
            len(outcomes) < MAX_VISITS
            and isinstance(last := outcomes[-1], Reason)
            and last.retry is Retry.AT_ONCE
        ):
            outcomes.append(await self._visit(request))
        return RENDERED if outcomes[1:] and outcomes[-1] == CACHED else outcomes[-1]

    async def _visit(self, request: Request) -> str:
        if isinstance(target := parse_target(self._config, request.target), Bypass):
            return target.reason
        try:
            async with await self.get(request) as response:
                # A streamed page is stored when it ends.
                while await response.content.readany() and response.content.total_bytes <= MAX_BODY:
                    pass
        except (aiohttp.ClientError, TimeoutError) as error:
            return f"No answer ({error or 'timed out'})"
        members = ",".join(response.headers.getall("cache-status", ())).split(",")
        status = next((member for member in members if member.strip().startswith("unstale;")), "")
        if not status:
            return "No reader answered. Name the proxy with --via"
        if reason := status.partition("detail=")[2]:
            return Reason(reason) if reason in list(Reason) else reason
        return CACHED if "; hit" in status else RENDERED


async def _warm(
    config: Map, urls: list[str], sitemap: str | None, via: str | None, concurrency: int
) -> dict[str, str]:
    timeout = aiohttp.ClientTimeout(2 * MAX_RENDER_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
        warmer = Warmer(config, session, via)
        if sitemap:
            urls += await read_sitemap(sitemap, warmer.request, warmer.get)
        if len(urls) > MAX_URLS:
            raise click.UsageError(f"that is more than {MAX_URLS:,} URLs")
        requests = {url: warmer.request(url) for url in urls}
        pending, outcomes = iter(requests.items()), {}
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Warming", total=len(requests))

            async def work() -> None:
                for url, request in pending:
                    outcomes[url] = await warmer.warm(request)
                    progress.advance(bar)

            await asyncio.gather(*(work() for _ in range(concurrency)))
    return outcomes
