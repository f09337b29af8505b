"""URLs as users type them."""

from urllib.parse import urlsplit

import click

from unstale.config import Map
from unstale.reader.forwarded import locate
from unstale.reader.messages import Request
from unstale.reader.target import spell_url
from unstale.reasons import Bypass


def read_url(config: Map, text: str) -> Request:
    """The request that a browser would send for the URL. For a bare path, it has no Host."""
    if text.startswith("/"):
        return Request("GET", "http", spell_url(text.partition("#")[0]), {})
    try:
        url = urlsplit(text)
        host = url.netloc.rpartition("@")[2].encode("idna").decode()
    except ValueError:
        raise click.UsageError(f"{text!r} cannot be read as a URL") from None
    target = spell_url((url.path or "/") + (f"?{url.query}" if url.query else ""))
    site = locate(config, Request("GET", url.scheme, target, {"host": host}))
    if isinstance(site, Bypass):
        raise click.UsageError(
            f"{text!r} is neither a path such as /blog nor a URL such as https://example.com/blog"
        )
    return Request("GET", site[0], target, {"host": site[1]})
