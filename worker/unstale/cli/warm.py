"""`unstale warm`."""

import asyncio
import re
import sys
from collections import Counter
from typing import BinaryIO, NamedTuple

import aiohttp
import click
from rich.progress import MofNCompleteColumn, Progress

from unstale.cli.common import console, map_option
from unstale.cli.sitemap import MAX_URLS, read_list, read_sitemap
from unstale.cli.visits import CACHED, RENDERED, Client, outcome_of, via_option
from unstale.config import Map
from unstale.reader.messages import Request, members
from unstale.reader.page import MAX_BODY
from unstale.reader.target import parse_target
from unstale.reasons import Bypass, Reason, Retry

MAX_VISITS = 6
ENGLISH = "en-US,en;q=0.9"
# A page's key holds the headers that it looks up, so these decide which copy is filled.
BROWSER = {
    "user-agent": "Mozilla/5.0 (compatible; unstale)",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
}
_LANGUAGES = re.compile(r"[\w*,;=. -]{1,200}", re.ASCII)


@click.command()
@map_option
@click.argument("urls", nargs=-1, metavar="[URL]...")
@click.option("--sitemap", metavar="URL", help="A sitemap or a sitemap index, plain or gzipped.")
@click.option("--file", type=click.File("rb"), help="A list of URLs, one a line; - for standard input.")
@via_option
@click.option(
    "--language",
    "languages",
    multiple=True,
    metavar="CODE",
    help="Ask in this language, such as fr. Repeatable. Default: English, and the site's own.",
)
@click.option(
    "--concurrency", type=click.IntRange(1, 64), default=4, show_default=True, help="Requests at once."
)
def warm(
    config: Map,
    urls: tuple[str, ...],
    sitemap: str | None,
    file: BinaryIO | None,
    via: str | None,
    languages: tuple[str, ...],
    concurrency: int,
) -> None:
    """Request pages as a browser would, so that they are cached.

    Bare paths go to --via, or else to `origin`. Exits with 1 if a page of the map was not cached.
    """
    if not (urls or sitemap or file):
        raise click.UsageError("give URLs, --sitemap or --file")
    if not all(map(_LANGUAGES.fullmatch, languages)):
        raise click.UsageError("--language takes a code such as fr or pt-BR")
    listed = [*urls, *(read_list(file) if file else ())]
    outcomes = asyncio.run(_warm(config, listed, sitemap, via, languages, concurrency))

    counts = Counter(outcomes.values())
    examples = {outcome: url for url, outcome in reversed(outcomes.items())}
    console.print(f"{counts.pop(RENDERED, 0):,} {RENDERED}, {counts.pop(CACHED, 0):,} {CACHED}.")
    for outcome, count in counts.most_common():
        why = outcome.meaning if isinstance(outcome, Reason) else outcome
        console.print(f"{count:,} not cached, such as {examples[outcome]}: {why}")
    if counts.keys() - {Reason.NO_ROUTE}:
        sys.exit(1)


class Visit(NamedTuple):
    outcome: str  # RENDERED, CACHED, or why it was neither
    varies_by_language: bool = False
    language: str = ""  # that the response says it is in


class Warmer:
    def __init__(self, config: Map, client: Client, languages: tuple[str, ...]) -> None:
        self._config, self._client, self._languages = config, client, languages

    async def get(self, request: Request, language: str = "") -> aiohttp.ClientResponse:
        return await self._client.get(request, BROWSER | ({"accept-language": language} if language else {}))

    async def warm(self, request: Request) -> str:
        """The outcome of the copy that fared worst."""
        if self._languages:
            visits = [await self._warm_copy(request, language) for language in self._languages]
        else:
            visits = [await self._warm_copy(request, ENGLISH)]
            if visits[0].varies_by_language:
                # A visitor who names no language, such as a crawler, is answered in the site's own.
                visits.append(await self._warm_copy(request, ""))
                if _LANGUAGES.fullmatch(visits[1].language):
                    visits.append(await self._warm_copy(request, visits[1].language))
        outcomes = [visit.outcome for visit in visits]
        failures = [outcome for outcome in outcomes if outcome not in (RENDERED, CACHED)]
        if failures:
            return failures[0]
        return RENDERED if RENDERED in outcomes else CACHED

    async def _warm_copy(self, request: Request, language: str) -> Visit:
        """A new URL is stored on its second request. A recorded one may take more."""
        for earlier_visits in range(MAX_VISITS):
            visit = await self._visit(request, language)
            if visit.outcome == CACHED and earlier_visits:
                return visit._replace(outcome=RENDERED)
            if not (isinstance(visit.outcome, Reason) and visit.outcome.retry is Retry.AT_ONCE):
                break
        return visit

    async def _visit(self, request: Request, language: str) -> Visit:
        if isinstance(target := parse_target(self._config, request.target), Bypass):
            return Visit(target.reason)
        try:
            async with await self.get(request, language) as response:
                # A streamed page is stored when it ends.
                while await response.content.readany() and response.content.total_bytes <= MAX_BODY:
                    pass
        except (aiohttp.ClientError, TimeoutError) as error:
            return Visit(f"No answer ({error or 'timed out'})")
        headers = response.headers
        varies = "accept-language" in members(",".join(headers.getall("vary", ())))
        return Visit(outcome_of(response), varies, headers.get("content-language", ""))


async def _warm(
    config: Map,
    urls: list[str],
    sitemap: str | None,
    via: str | None,
    languages: tuple[str, ...],
    concurrency: int,
) -> dict[str, str]:
    async with Client(config, via) as client:
        warmer = Warmer(config, client, languages)
        if sitemap:
            urls += await read_sitemap(sitemap, client.request, warmer.get)
        if len(urls) > MAX_URLS:
            raise click.UsageError(f"that is more than {MAX_URLS:,} URLs")
        requests = {url: client.request(url) for url in urls}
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
