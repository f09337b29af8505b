"""Visits the pages of one host as a browser would, each until it is a hit or plainly will not be."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urljoin
from urllib.robotparser import RobotFileParser

import aiohttp
import click

from unstale.cli.doctor.browsers import CHROME
from unstale.cli.doctor.links import is_file, links_in, may_act
from unstale.cli.doctor.pace import Pace
from unstale.cli.sitemap import read_sitemap
from unstale.cli.urls import read_url
from unstale.cli.visits import CACHED, NO_READER, RENDERED, Client, outcome_of
from unstale.config import Map
from unstale.errors import Problem
from unstale.reader.messages import Request
from unstale.reader.page import MAX_BODY
from unstale.reader.response import cookie_name
from unstale.reasons import Reason
from unstale.store.inbox import printable

MAX_KNOWN_URLS = 100_000
_DELETION = re.compile(r";\s*(max-age=0|expires=[^;]*1970)", re.I)
# How many times we ask for a page that keeps giving the same outcome, short of a hit. It takes two at least:
# the first render may only have made a thumbnail, and two show which links are new in each render.
_TRIES_BY_DEFAULT = 2
_TRIES: dict[str, int] = {Reason.NEW_URL: 3, RENDERED: 3, Reason.LEARNING: 3}


@dataclass
class Visited:
    """A URL that answered with a page, or with an error."""

    request: Request
    outcome: str  # of its last visit: CACHED, RENDERED, or a reason
    status: int  # 0 if there was no answer
    when: float = field(default_factory=time.monotonic)


@dataclass
class Crawl:
    pages: list[Visited] = field(default_factory=list)
    others: int = 0  # URLs that answered with a redirect, or with a 4xx such as "not found"
    skipped: list[str] = field(default_factory=list)  # links that it did not dare to follow
    guest_cookies: set[str] = field(default_factory=set)  # the names of those that the site set
    unvisited: int = 0  # links that were left at the limit


class _Answer(NamedTuple):
    status: int
    outcome: str
    links: dict[str, None]


class Crawler:
    def __init__(self, config: Map, client: Client, pace: Pace, start: Request) -> None:
        self.found, self.start_url = Crawl(), _url_of(start)
        self._config, self._client, self._pace, self._start = config, client, pace, start
        self._robots = RobotFileParser()
        self._known: set[str] = set()
        # Kinds of URL take turns, so that a thousand products do not crowd out the one blog.
        self._waiting: dict[object, deque[Request]] = {}

    async def visit_all(self, sitemap: str | None, limit: int) -> AsyncIterator[None]:
        """Yields after each URL."""
        self._known.add(self._start.target)
        await self._read_robots()
        if sitemap:
            await self._read_sitemap(sitemap)
        request: Request | None = self._start
        for _ in range(limit):
            if not request:
                break
            await self._visit(request)
            self.found.unvisited = sum(map(len, self._waiting.values()))
            yield
            request = self._take()

    async def visit_again(self, page: Visited) -> None:
        """Asks again, after the page's hit-for-pass, which may date from before the map was corrected."""
        if isinstance(page.outcome, Reason):
            await asyncio.sleep(page.when + page.outcome.hit_for_pass - time.monotonic())
        page.status, page.outcome, _ = (await self._ask_until_settled(page.request))[-1]

    async def _read_robots(self) -> None:
        robots = Request("GET", self._start.scheme, "/robots.txt", self._start.headers)
        try:
            async with await self._get(robots) as response:
                text = await _text_of(response) if response.status == 200 else ""
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Problem(f"{self.start_url} gave no answer: {error or 'timed out'}") from None
        self._robots.parse(text.splitlines())
        # A staging site often forbids everything, which is meant for search engines and not for its owner.
        if not self._robots.can_fetch("unstale", "/"):
            self._robots = RobotFileParser()
            self._robots.parse([])

    async def _read_sitemap(self, url: str) -> None:
        url = urljoin(self.start_url, url)
        if not self._on_our_host(url):
            raise click.UsageError(f"the sitemap is on another host than {self.start_url}")
        listed = await read_sitemap(url, lambda each: read_url(self._config, urljoin(url, each)), self._get)
        self._queue(listed, are_pages=True)

    async def _visit(self, request: Request) -> None:
        answers = await self._ask_until_settled(request)
        status, outcome, links = answers[-1]
        if outcome == NO_READER and request is self._start:
            raise Problem(
                f"{_url_of(request)} answered with no Cache-Status of ours. Give the URL of the proxy,"
                " or of the site if it has CacheMiddleware"
            )
        if 300 <= status < 500:
            self.found.others += 1
        else:
            self.found.pages.append(Visited(request, outcome, status))
        # A link that is new in each render may work only once.
        self._queue(url for url in links if all(url in answer.links for answer in answers))

    async def _ask_until_settled(self, request: Request) -> list[_Answer]:
        answers = [await self._ask(request)]
        while answers[-1].status == 200 and _is_worth_another(answers):
            answers.append(await self._ask(request))
        return answers

    async def _ask(self, request: Request) -> _Answer:
        url = _url_of(request)
        try:
            async with await self._get(request) as response:
                outcome = outcome_of(response)
                text = "" if outcome == Reason.STREAM else await _text_of(response)
        except (aiohttp.ClientError, TimeoutError):
            self._pace.note(0)
            return _Answer(0, Reason.ERROR, {})
        self._pace.note(response.status)
        for cookie in response.headers.getall("set-cookie", ()):
            if not _DELETION.search(cookie):
                self.found.guest_cookies.add(cookie_name(cookie))
        links: dict[str, None] = {}
        if 300 <= response.status < 400:
            links = _redirect(url, response.headers.get("location", ""))
        elif response.status == 200 and "html" in response.content_type:
            links = links_in(url, text)
        return _Answer(response.status, outcome, links)

    async def _get(self, request: Request) -> aiohttp.ClientResponse:
        await self._pace.wait()
        return await self._client.get(request, CHROME)

    def _queue(self, urls: Iterable[str], *, are_pages: bool = False) -> None:
        """Queues new links. With `are_pages`, a sitemap lists them, so even those that look like actions."""
        for url in urls:
            request = self._on_our_host(url)
            if not request or request.target in self._known or len(self._known) >= MAX_KNOWN_URLS:
                continue
            self._known.add(request.target)
            is_forbidden = not self._robots.can_fetch("unstale", _url_of(request))
            if is_forbidden or (not are_pages and may_act(request.target)):
                self.found.skipped.append(printable(request.target))
            elif not is_file(request.target):
                self._waiting.setdefault(_kind_of(request.target), deque()).append(request)

    def _on_our_host(self, url: str) -> Request | None:
        """The request for a URL of our host, or None for any other.

        It takes our scheme, since a site behind a proxy often links to itself by the wrong one.
        """
        try:
            request = read_url(self._config, url)
        except click.UsageError:  # such as mailto:
            return None
        if request.headers.get("host", self._start.headers["host"]) != self._start.headers["host"]:
            return None
        return Request("GET", self._start.scheme, request.target, self._start.headers)

    def _take(self) -> Request | None:
        if not self._waiting:
            return None
        kind = next(iter(self._waiting))
        requests = self._waiting.pop(kind)
        request = requests.popleft()
        if requests:
            self._waiting[kind] = requests
        return request


def _is_worth_another(answers: list[_Answer]) -> bool:
    outcomes = [answer.outcome for answer in answers]
    return outcomes[-1] != CACHED and outcomes.count(outcomes[-1]) < _TRIES.get(
        outcomes[-1], _TRIES_BY_DEFAULT
    )


def _kind_of(target: str) -> object:
    """Equal for URLs that one view is likely to serve."""
    path, _, query = target.partition("?")
    folders = path.strip("/").split("/")[:-1]
    return tuple(folders[:2]), len(folders), frozenset(pair.partition("=")[0] for pair in query.split("&"))


def _redirect(url: str, location: str) -> dict[str, None]:
    try:
        return {urljoin(url, location): None}
    except ValueError:
        return {}


def _url_of(request: Request) -> str:
    return f"{request.scheme}://{request.headers['host']}{request.target}"


async def _text_of(response: aiohttp.ClientResponse) -> str:
    """The body, read to its end, since a streamed page is stored only then."""
    body = bytearray()
    while len(body) <= MAX_BODY and (part := await response.content.readany()):
        body += part
    return body.decode(errors="replace")
