"""The evidence for `ignore_headers`: headers that split a URL into copies that are all alike.

It comes from a sample of the pages in Redis. A sample proves nothing, so only the map's author acts on it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, zip_longest
from typing import NamedTuple

from rich.text import Text

from unstale.cli.advice import Advice, may_be_ignored, offer_to_ignore, show_advice
from unstale.cli.common import console, say
from unstale.config import Map, Route
from unstale.frameworks import REDUCTIONS
from unstale.reader.comparison import is_same
from unstale.reader.key import Key, stored_key
from unstale.reader.lookups import Lookups
from unstale.reader.page import Page, decode_page
from unstale.store import pages, survey
from unstale.store.keys import Address, split_name
from unstale.store.operation import SHARDS, Operation

MAX_LISTINGS = 50  # each is one call to Redis, for up to 200 pages' names
MAX_PAGES = 300
MAX_BYTES = 16 * 2**20  # of those pages, as they are stored


@dataclass
class Splits:
    sampled_urls: int = 0  # each with more than one copy
    needless: dict[str, int] = field(default_factory=dict)  # by header, how many of them it split
    matter: list[str] = field(default_factory=list)  # headers that may be why two copies differ
    line: str | None = None  # for the map


class _Copy(NamedTuple):
    key: Key
    page: Page


class _Pair(NamedTuple):
    """Two copies of one URL."""

    url: str
    headers: frozenset[str]  # in which their keys differ
    ignorable: frozenset[str]  # those of them that ignore_headers would take out of the keys
    is_alike: bool


def find_splits(config: Map, routes: Sequence[Route]) -> Operation[Splits]:
    """`routes` are those that have pages."""
    sample = yield from _sample(config, routes)
    pairs = [pair for copies in sample for pair in _pairs(config, copies)]
    matter = _headers_that_matter(pair for pair in pairs if not pair.is_alike)
    split = {(name, pair.url) for pair in pairs if pair.is_alike for name in pair.ignorable - matter}
    needless = dict(sorted(Counter(name for name, _ in split).items()))
    line = _advice(config, needless).line if needless else None
    return Splits(len({pair.url for pair in pairs}), needless, sorted(matter), line)


def show_splits(config: Map, found: Splits) -> None:
    if not found.needless:
        return
    console.print(Text(f"\nCopies that are all alike, among {found.sampled_urls:,} sampled URL(s)", "yellow"))
    for name, urls in found.needless.items():
        say(f"{name} splits {urls:,} of them, and was not seen to change any.", "  ")
    show_advice(_advice(config, found.needless))


def _advice(config: Map, needless: Iterable[str]) -> Advice:
    return offer_to_ignore(config, "", "If no other page depends on these headers either", needless)


def _headers_that_matter(unlike: Iterable[_Pair]) -> set[str]:
    """The headers that may explain why copies differ.

    Two copies often differ in several headers. All of those are blamed, unless one of them was seen to change
    a page alone.
    """
    differences = {pair.headers for pair in unlike}
    proven = {name for headers in differences if len(headers) == 1 for name in headers}
    suspected = {name for headers in differences if headers.isdisjoint(proven) for name in headers}
    return proven | suspected


def _pairs(config: Map, copies: Sequence[_Copy]) -> list[_Pair]:
    # Group the copies by content, so that each is compared with one of each group and not with all the
    # others.
    looks: list[Page] = []
    look_of: dict[Key, int] = {}
    for key, page in copies:
        ignored = key.target.route.ignore_text
        look_of[key] = next((at for at, look in enumerate(looks) if is_same(look, page, ignored)), len(looks))
        if look_of[key] == len(looks):
            looks.append(page)

    pairs = []
    for one, other in combinations(copies, 2):
        if one.key.variant.with_headers({}) != other.key.variant.with_headers({}):
            continue  # they are of different releases or schemes
        headers = differing_headers(one.key, other.key)
        binding = binding_headers(one.page.lookups) | binding_headers(other.page.lookups)
        route = one.key.target.route
        ignorable = frozenset(name for name in headers - binding if may_be_ignored(config, route, name))
        pairs.append(_Pair(one.key.url, headers, ignorable, look_of[one.key] == look_of[other.key]))
    return pairs


def differing_headers(one: Key, other: Key) -> frozenset[str]:
    """The headers in which two keys differ. Sec-CH-UA counts as User-Agent, as in ignore_headers."""
    names = {name for name, _ in one.held.items() ^ other.held.items()}
    return frozenset("user-agent" if name.startswith("sec-ch-ua") else name for name in names)


def binding_headers(lookups: Lookups) -> set[str]:
    """The headers that a key holds even if the map ignores them."""
    return {*lookups.vary, *(REDUCTIONS[name].header for name in lookups.headers if name in REDUCTIONS)}


def _sample(config: Map, routes: Sequence[Route]) -> Operation[list[list[_Copy]]]:
    """The copies of some URLs, a list for each."""
    sample, count, size = [], 0, 0
    for addresses in (yield from _urls_with_several_copies(routes)):
        copies = []
        for address in addresses:
            stored = yield from pages.get(address)
            key = stored_key(config, address.name, stored.request) if stored else None
            if stored and key:
                copies.append(_Copy(key, decode_page(stored.content)))
                size += len(stored.content)
        sample.append(copies)
        count += len(addresses)
        if count >= MAX_PAGES or size >= MAX_BYTES:
            break
    return sample


def _urls_with_several_copies(routes: Sequence[Route]) -> Operation[list[list[Address]]]:
    """The addresses of each URL that has several copies. Routes take turns, so none crowds out another."""
    by_route: dict[Route, dict[tuple[str, str], list[Address]]] = {route: {} for route in routes}
    listings = [(shard, route) for shard in (yield SHARDS) for route in routes]
    for shard, route in listings[:MAX_LISTINGS]:
        names, _ = yield from survey.list_pages(shard, route)
        for name in names:
            address = Address(route, *split_name(name))
            by_route[route].setdefault((address.host, address.target), []).append(address)
    several = [[copies for copies in urls.values() if len(copies) > 1] for urls in by_route.values()]
    return [copies for turn in zip_longest(*several) for copies in turn if copies]
