"""The lists of URLs that `warm` and `doctor` read."""

import zlib
from collections.abc import Awaitable, Callable
from typing import BinaryIO
from xml.etree import ElementTree

import aiohttp
import click

from unstale.errors import Problem
from unstale.reader.messages import Request

MAX_URLS = 500_000
MAX_SITEMAPS = 1000
MAX_BYTES = 50 * 1024 * 1024  # the sitemap protocol's own limit

Get = Callable[[Request], Awaitable[aiohttp.ClientResponse]]


def read_list(file: BinaryIO) -> list[str]:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise click.UsageError(f"the list is longer than {MAX_BYTES:,} bytes")
    lines = map(str.strip, content.decode("utf-8-sig", "surrogateescape").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


async def read_sitemap(url: str, request: Callable[[str], Request], get: Get) -> list[str]:
    """The URLs in a sitemap or an index. All must be on its own host, so it cannot send us elsewhere."""
    host = request(url).headers["host"]
    sitemaps, pages = [url], list[str]()
    for sitemap in sitemaps:
        try:
            root = ElementTree.fromstring(await _download(request(sitemap), get))
        except (aiohttp.ClientError, TimeoutError, ValueError, zlib.error, ElementTree.ParseError) as error:
            raise Problem(f"{sitemap}: {error or 'timed out'}") from None
        kind = root.tag.rpartition("}")[2]
        if kind not in ("urlset", "sitemapindex"):
            raise Problem(f"{sitemap}: this is not a sitemap")
        for entry in root:
            location = entry.findtext("{*}loc", "").strip()
            if location and request(location).headers["host"] != host:
                raise Problem(
                    f"{sitemap}: {location} is on another host. Ask by that host's name, with --via"
                )
            if location and kind == "urlset":
                pages.append(location)
            elif location and location not in sitemaps:
                sitemaps.append(location)
            if len(sitemaps) > MAX_SITEMAPS or len(pages) > MAX_URLS:
                raise Problem(f"{url}: it has more than {MAX_SITEMAPS:,} sitemaps or {MAX_URLS:,} URLs")
    return pages


async def _download(request: Request, get: Get) -> bytes:
    content = bytearray()
    async with await get(request) as response:
        if response.status != 200:
            raise ValueError(f"status {response.status}")
        while len(content) <= MAX_BYTES and (part := await response.content.read(65536)):
            content += part
    body = bytes(content)
    if body.startswith(b"\x1f\x8b"):
        body = zlib.decompressobj(wbits=31).decompress(body, MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        raise ValueError(f"it is longer than {MAX_BYTES:,} bytes")
    return body
