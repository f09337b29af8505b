"""The map as the rest of the package sees it: checked, with its defaults filled in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from typing import Literal

from unstale.config.edge import Edge
from unstale.config.patterns import Pattern, Router
from unstale.tags import Tag, digest

_ACCEPT_WORDS = frozenset({"late-changes", "unseen", "private", "address"})  # all else there is a function


@dataclass(frozen=True, eq=False)
class Route:
    pattern: Pattern
    reads: tuple[str, ...]
    ttl: float
    sets_ttl: bool  # so its `ttl` wins over a response's own lifetime
    on_change: Literal["delete", "render"]
    query: Mapping[str, str]  # the query-string parameters that the SQL uses, with their defaults
    vary: tuple[str, ...]  # header names, in lower case
    vary_cookies: tuple[str, ...]
    record: bool
    accept: frozenset[str]  # functions that cannot be tracked, and _ACCEPT_WORDS
    ignore_text: tuple[re.Pattern[str], ...]  # what may differ between two renders of the same page
    ignore_text_as_written: tuple[str, ...]
    id: str  # a digest of all that decides what its pages hold and depend on

    @property
    def params(self) -> tuple[str, ...]:
        return (*self.pattern.params, *self.query)

    @cached_property
    def accepted_functions(self) -> tuple[str, ...]:
        return tuple(sorted(self.accept - _ACCEPT_WORDS))

    @property
    def may_lag(self) -> bool:
        """Whether its pages keep their whole ttl whatever else they read, and are compared with no render."""
        return "late-changes" in self.accept or "unseen" in self.accept

    @property
    def trusts_signatures(self) -> bool:
        """Whether that holds even for a page with a signature that expires, such as a link to S3."""
        return "unseen" in self.accept

    @cached_property
    def tag(self) -> Tag:
        """The wide tag of all its pages."""
        return digest(self.pattern.text)


@dataclass(frozen=True)
class Record:
    tables: tuple[str, ...]  # where to install triggers; `*` is a wildcard
    ignore: tuple[str, ...]  # tables and columns that no page shows, and whose writes a hit may skip
    recompute: tuple[str, ...]  # key prefixes in the framework's cache that a recorded render must miss
    off: tuple[str, ...] = ()  # integrations that are not to be installed
    unshown: tuple[str, ...] = ()  # tables with no trigger, which a page may read at no cost to its life
    no_trigger: tuple[str, ...] = ()  # tables with no trigger, of which the map says nothing more


@dataclass(frozen=True, eq=False)
class Map:
    source: str  # the file's name, for messages
    namespace: str
    origin: str | None
    max_staleness: float | None  # None is "off"
    audit_every: float | None  # likewise
    background_renders: int  # how many refreshes may run at once. 0 if there is no `origin`
    max_memory: int | None  # bytes. None leaves it to Redis's maxmemory
    reads: tuple[str, ...]  # what every page reads
    routes: tuple[Route, ...]
    record: Record
    edge: Edge | None
    ignore_cookies: tuple[str, ...]  # `*` is a wildcard
    ignore_query: tuple[str, ...]  # likewise
    sets_ignore_query: bool  # the map lists ignore_query itself, and so vouches that no page reads them
    ignore_headers: tuple[str, ...]  # in lower case. `*` is a wildcard
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...]
    replicas: tuple[str, ...]  # names of environment variables that hold their URLs

    @property
    def name(self) -> str:
        """Our schema in Postgres, and our keys' prefix in Redis."""
        return f"unstale_{self.namespace}" if self.namespace else "unstale"

    @property
    def short_life(self) -> float:
        """Seconds for which a page is served while it may depend on something that we cannot see."""
        return self.max_staleness or 30.0

    def match(self, path: str) -> tuple[Route, dict[str, str]] | None:
        """The most specific route for a percent-decoded path, with the path's parameters."""
        return self._router.match(path)

    @cached_property
    def _router(self) -> Router[Route]:
        return Router({route.pattern: route for route in self.routes})
