"""The map's `[edge]`: a Varnish or a CDN in front of the readers."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import msgspec

EdgeKind = Literal["varnish", "fastly", "cloudflare"]

_UNKNOWN_COOKIES = ("...", "…")
_COOKIE_PATTERN = re.compile(r"[\w.*$!#+:@|~-]+", re.ASCII)
_EXAMPLE_URLS = {
    "varnish": "http://127.0.0.1:6081",
    "fastly": "https://api.fastly.com/service/SERVICE_ID/purge",
    "cloudflare": "https://api.cloudflare.com/client/v4/zones/ZONE_ID/purge_cache",
}


class EdgeKeys(msgspec.Struct):
    kind: EdgeKind
    url: str = ""
    cookies: tuple[str, ...] = ("...",)
    purges_per_minute: int | None = None


@dataclass(frozen=True)
class Edge:
    kind: EdgeKind
    url: str  # of its purge API
    cookies: tuple[str, ...]  # a request with one of these is passed on to a reader. `*` is a wildcard
    passes_unknown_cookies: bool  # if so, any cookie that is not in ignore_cookies is passed on too
    # None takes the default for this kind of edge
    purges_per_minute: int | None


def read_edge(keys: EdgeKeys) -> Edge:
    if not _is_plain_url(keys.url):
        example = _EXAMPLE_URLS[keys.kind]
        raise ValueError(f'url is where purges are sent, with no password and no query, such as "{example}"')
    cookies = tuple(name for name in keys.cookies if name not in _UNKNOWN_COOKIES)
    for name in cookies:
        if not is_cookie_pattern(name):
            raise ValueError(f'cookies: "{name}" is not the name of a cookie. Only * is a wildcard')
    if keys.purges_per_minute is not None and keys.purges_per_minute < 1:
        raise ValueError("purges_per_minute takes a number from 1 up")
    return Edge(keys.kind, keys.url, cookies, len(cookies) < len(keys.cookies), keys.purges_per_minute)


def is_cookie_pattern(text: str) -> bool:
    """Whether it can stand in an edge's configuration as it is."""
    return bool(_COOKIE_PATTERN.fullmatch(text))


def _is_plain_url(url: str) -> bool:
    parts = urlsplit(url)
    has_more = "@" in parts.netloc or parts.query or parts.fragment
    is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    return bool(is_web and not has_more and re.fullmatch(r"[!-~]+", url))
