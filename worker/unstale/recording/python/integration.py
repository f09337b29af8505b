"""What each file of `integrations/` declares about itself."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from unstale.config import Map


class Cost(Enum):
    """What becomes of a render that uses a library whose integration is absent."""

    NOT_STORED = "The page is not stored"
    SHORT_LIFE = "The page gets the short life"
    WHOLE_REQUEST = "The request counts as read as a whole"
    # These need no note in the log: they are what happens anyway when the hooks are missing.
    EVERY_COLUMN = "The page depends on columns that it did not use"
    NO_TOKENS = "A page with a CSRF token is not stored"
    NO_NONCES = "A page with a CSP nonce is not stored"
    MENU_KEYS = "The page depends on `menus_cachekey`"
    NO_BARE_FRAGMENTS = "A fragment that runs no SQL is not stored"


@dataclass(frozen=True)
class Library:
    """The versions of a library that an integration fits. The tests run on the oldest and the newest."""

    package: str  # as pip names it
    module: str
    oldest: str
    newest: str  # with its later patches: "5.2" takes in 5.2.9

    def found(self) -> str:
        if version := getattr(sys.modules.get(self.module), "__dict__", {}).get("__version__"):
            return str(version).split()[0]
        try:
            return str(metadata.version(self.package))
        except Exception:  # it was not installed by pip, or its record is broken
            return "of an unknown version"

    def fits(self, version: str) -> bool:
        numbers, newest = _numbers(version), _numbers(self.newest)
        return _numbers(self.oldest) <= (*numbers, 0, 0) and numbers[: len(newest)] <= newest


def always(_config: Map) -> bool:
    return True


def minds_unseen_inputs(config: Map) -> bool:
    """Whether the map needs the hooks that only give the short life, which `accept = ["unseen"]` lifts."""
    if find_spec("django"):  # under Django, these hooks also warn that a CSRF token may be another visitor's
        return True
    return any("unseen" not in route.accept for route in config.routes)


def minds_columns(config: Map) -> bool:
    """Whether the map needs to know the columns used. It does not if all its `reads` name whole tables."""
    reads = [*config.reads, *(read for route in config.routes for read in route.reads)]
    return any(route.record for route in config.routes) or any(len(read.split()) > 1 for read in reads)


@dataclass(frozen=True, eq=False)
class Integration:
    name: str  # as in `[record] off`
    # Each function is called with its module, once the site has imported that. It patches through `wrapping`.
    patches: Mapping[str, Callable[[Any], None]]
    without: Cost
    # Public methods, by module. Any use of the library calls one of them. While the integration is absent,
    # only renders that call one bear the cost. If none are listed, every render does.
    used_through: Mapping[str, str] = field(default_factory=dict)
    # If this is empty, the integration patches only public names, and fits any version that has them.
    fits: tuple[Library, ...] = ()
    needed: Callable[[Map], bool] = always


def _numbers(version: str) -> tuple[int, ...]:
    """(6, 1) of "6.1rc1", and none of a text that is no version."""
    return tuple(map(int, re.split(r"[^\d.]", version)[0].replace(".", " ").split()))
