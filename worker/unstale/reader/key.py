"""A key is all that the site learns of a request whose response may be stored: a URL and a variant."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import quote

import msgspec

from unstale.config import Map
from unstale.reader.messages import Headers
from unstale.reader.target import Target, parse_target
from unstale.store.keys import Address, split_name
from unstale.tags import digest

# The client's address in a render from a key. It is reserved for documentation, so it is on no one's
# allow-list. The better-known reserved ranges will not do: Python's `ipaddress` calls them private, so a site
# would take the render for a request from its own network.
CLIENT = "233.252.0.1"
MAX_HEADERS = 32
MAX_HEADER_BYTES = 2048  # of all the headers in one key
FRAGMENT_HOST = "(fragment)"  # no request can name it

# A page may vary on these at no cost: the key holds them in its own way, or the site never sees them.
ALWAYS_KEYED = frozenset({"accept-encoding", "cookie", "host", "x-forwarded-host", "x-forwarded-proto"})


class Variant(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """What it takes, beside the host and the target, to render one copy of a page."""

    proxied: bool = False  # the proxy stored it, so the worker refreshes it with a proxy of its own
    scheme: str = "http"
    release: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    root: str = ""

    def encode(self) -> bytes:
        return b"" if self == Variant() else msgspec.json.encode(self)

    def with_headers(self, headers: Mapping[str, str]) -> "Variant":
        return Variant(self.proxied, self.scheme, self.release, tuple(sorted(headers.items())), self.root)

    @property
    def label(self) -> str:
        parts = [] if self.scheme == "http" else [self.scheme]
        if self.headers or self.root:
            parts.append(digest(repr((self.headers, self.root)), 22))
        readable = quote(self.release, safe="", errors="replace")
        release = readable if len(readable) <= 40 else digest(self.release, 22)
        return (f"release={release};" if release else "") + ",".join(parts)


@dataclass(frozen=True, eq=False)
class Key:
    target: Target
    variant: Variant
    address: Address

    @cached_property
    def held(self) -> dict[str, str]:
        """The visitor's headers that it holds."""
        return dict(self.variant.headers)

    @property
    def url(self) -> str:
        return f"{self.variant.scheme}://{self.address.host}{self.address.target}"

    @property
    def headers(self) -> Headers:
        """The headers of the request that renders this key."""
        host = self.address.host
        return [
            ("host", host),
            ("x-forwarded-host", host),
            ("x-forwarded-proto", self.variant.scheme),
            ("x-forwarded-for", CLIENT),
            *self.variant.headers,
        ]


@lru_cache(maxsize=4096)
def make_key(target: Target, host: str, variant: Variant) -> Key:
    return Key(target, variant, Address(target.route, host, target.text, variant.label))


def stored_key(config: Map, name: str, request: bytes) -> Key | None:
    """The key of a stored or queued page. None for a fragment, or if the map has no place for it."""
    host, text, _ = split_name(name)
    try:
        variant = msgspec.json.decode(request or b"[]", type=Variant)
        target = parse_target(config, text)
    except ValueError:
        return None
    return make_key(target, host, variant) if isinstance(target, Target) and host != FRAGMENT_HOST else None
