"""Asking a reader for a page over HTTP, as `warm` and `doctor` do."""

from collections.abc import Mapping
from typing import Self

import aiohttp
import click
from yarl import URL

from unstale.cli.urls import read_url
from unstale.config import Map
from unstale.reader.leases import MAX_RENDER_SECONDS
from unstale.reader.messages import Request, members
from unstale.reasons import Reason

RENDERED, CACHED = "rendered", "already cached"
NO_READER = "No reader answered. Name the proxy with --via"

via_option = click.option(
    "--via", metavar="URL", help="Send the requests to this reader, whatever their host."
)


class Client:
    """Use with `async with`. It keeps no cookies, and follows no redirects."""

    def __init__(self, config: Map, via: str | None) -> None:
        if via and not read_url(config, via).headers:
            raise click.UsageError("--via takes a URL such as http://127.0.0.1:8080")
        self._config, self._via = config, via

    async def __aenter__(self) -> Self:
        timeout = aiohttp.ClientTimeout(2 * MAX_RENDER_SECONDS)
        self._session = aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def request(self, url: str) -> Request:
        """The request for a URL. A bare path gets the host of --via, or else of `origin`."""
        request = read_url(self._config, url)
        if request.headers:
            return request
        if not (base := self._via or self._config.origin):
            raise click.UsageError(f"{url} has no host. Give a whole URL, or --via")
        return read_url(self._config, base.rstrip("/") + url)

    async def get(self, request: Request, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        host = request.headers["host"]
        base = str(URL(self._via).origin()) if self._via else f"{request.scheme}://{host}"
        site = {"host": host} | ({"x-forwarded-proto": request.scheme} if self._via else {})
        url = URL(base + request.target, encoded=True)
        return await self._session.get(url, headers={**site, **headers}, allow_redirects=False)


def outcome_of(response: aiohttp.ClientResponse) -> str:
    """CACHED, RENDERED, NO_READER, or the reason in its Cache-Status."""
    said = members(",".join(response.headers.getall("cache-status", ())))
    ours = next((member for member in said if member.startswith("unstale;")), "")
    if not ours:
        return NO_READER
    if reason := ours.partition("detail=")[2]:
        return Reason(reason) if reason in list(Reason) else reason
    return CACHED if "; hit" in ours else RENDERED
