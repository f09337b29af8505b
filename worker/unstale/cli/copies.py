"""A URL's stored copies, and what a render looked up, as `explain` reports them."""

import math
import time
from typing import NamedTuple

import msgspec

from unstale.config import Map
from unstale.frameworks import REDUCTIONS
from unstale.reader.headers import UNUSUAL
from unstale.reader.history import read_history
from unstale.reader.key import Key, stored_key
from unstale.reader.lookups import CONSENT, UNWATCHED, Lookups
from unstale.reader.page import Page, decode_page
from unstale.recording.log import ALL
from unstale.store import survey
from unstale.store.keys import Address
from unstale.store.operation import Operation
from unstale.store.pages import Stored
from unstale.tags import digest

_IN_WORDS = {
    ALL: "all of them",
    UNWATCHED: "all of them",
    UNUSUAL: "any that browsers seldom send",
    CONSENT: "those of consent banners",
    **{name: f"{reduction.header}, as the framework reduces it" for name, reduction in REDUCTIONS.items()},
}


class KeyedCopy(NamedTuple):
    key: Key
    page: Page
    stored: Stored


class CopyReport(msgspec.Struct):
    url: str
    release: str
    headers: dict[str, str]  # that its key holds
    status: int
    stored_at: int
    seconds_left: int  # of its ttl
    life_seconds: float | None  # None if only its ttl ends it
    life_seconds_left: float | None  # 0 once it has ended


class LookupsReport(msgspec.Struct):
    """The names that a render looked up. "*" means all, and a few in parentheses stand for groups."""

    headers: list[str]
    vary: list[str]
    cookies: list[str]
    parameters: list[str]

    def in_words(self) -> dict[str, str]:
        """The names as text, under a heading for each kind that has any."""
        kinds = {
            "Headers": self.headers,
            "In Vary": self.vary,
            "Cookies": self.cookies,
            "Parameters": self.parameters,
        }
        return {
            heading: "; ".join(_IN_WORDS.get(name, name) for name in names)
            for heading, names in kinds.items()
            if names
        }


def current_copies(config: Map, address: Address, release: str) -> Operation[list[KeyedCopy]]:
    """The URL's stored copies on any host, without those of past releases.

    `release` may be "", since most sites find their own. The release that last rendered the URL then counts
    as the current one.
    """
    copies = []
    for copy_address, stored in (yield from survey.served_copies(address)):
        key = stored_key(config, copy_address.name, stored.request)
        if not key:
            continue
        if release:
            is_current = key.variant.release == release
        else:
            releases = (yield from read_history(key)).releases
            is_current = not releases or releases[-1] == digest(key.variant.release)
        if is_current:
            copies.append(KeyedCopy(key, decode_page(stored.content), stored))
    return copies


def copy_report(copy: KeyedCopy) -> Operation[CopyReport]:
    key, page, stored = copy
    has_end = stored.ends != math.inf
    return CopyReport(
        url=key.url,
        release=key.variant.release,
        headers=key.held,
        status=page.status,
        stored_at=page.time,
        seconds_left=round((yield from survey.seconds_left(key.address))),
        life_seconds=stored.life if has_end else None,
        life_seconds_left=max(stored.ends - time.time(), 0) if has_end else None,
    )


def lookups_report(lookups: Lookups) -> LookupsReport:
    return LookupsReport(**{kind: sorted(names) for kind, names in lookups._asdict().items()})
