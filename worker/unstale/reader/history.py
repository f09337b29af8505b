"""What spot checks have shown of a URL. It outlives the URL's pages, and losing it only costs checks."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from unstale.reader.headers import PRESUMED
from unstale.reader.key import Key, Variant
from unstale.reader.page import Digests, Page
from unstale.reader.response import MAX_VARY_LENGTH
from unstale.reader.visitor import Joined, Kind
from unstale.store import history as stored
from unstale.store.operation import Operation
from unstale.store.pages import Stored
from unstale.tags import digest

MAX_SIGHTINGS = 16
MAX_CLEARED = 500
MAX_RELEASES = 3
_TOKEN = 8  # characters
_ATTEMPTS = 20


class Sighting(NamedTuple):
    """What the site sent to a visitor's own request, to compare with a render from the key."""

    variant: str
    kind: str
    sent: Digests


class History(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    releases: tuple[str, ...] = ()  # digests of the last few to write it, the latest last
    cleared: str = ""  # tokens, oldest first: of variants that were stored, and of kinds that they suited
    sightings: tuple[Sighting, ...] = ()
    # What its last render looked up.
    traits: tuple[str, ...] | None = ()
    cookies: tuple[str, ...] | None = ()
    joined: dict[str, bool] = {}
    unsteady: bool = False  # no two renders are alike, so checks show nothing and the key holds the kind
    barred_until: float = 0  # it depends on something in the request that no key can hold
    checks: int = 0  # of new kinds of visitor, that found no difference

    def in_key(self) -> Joined:
        if not self.unsteady:
            return self.joined
        return dict.fromkeys(PRESUMED if self.traits is None else self.traits, False) | self.joined

    def knows(self, key: Key) -> bool:
        """Whether the site has answered a visitor with this key in a way that could have been stored."""
        token = _variant_token(key.variant)
        return token in self.cleared or any(seen.variant == token for seen in self.sightings)

    def suits(self, key: Key, kind: Kind) -> bool:
        """Whether the key's page is right for this kind of visitor."""
        if self.unsteady:
            return kind.keys() <= dict(key.variant.headers).keys()
        return kind_token(key, kind) in self.cleared

    def learn(self, page: Page) -> Self:
        joined = self.joined | dict.fromkeys(page.vary, True)
        joined = joined if len(ascii(joined)) <= 2 * MAX_VARY_LENGTH else dict.fromkeys(page.vary, True)
        return replace(self, joined=joined, traits=page.traits, cookies=page.cookies)

    def sight(self, key: Key, kind: Kind, sent: Digests) -> Self:
        new = Sighting(_variant_token(key.variant), kind_token(key, kind), sent)
        others = [seen for seen in self.sightings if seen.kind != new.kind]
        sightings = (*others, new)[-MAX_SIGHTINGS:]
        return replace(self, cleared=self.cleared.replace(new.kind, ""), sightings=sightings)

    def settle(self, key: Key, page: Page) -> Self:
        """Takes a render from the key, and clears each kind that the site has sent the same."""
        variant = _variant_token(key.variant)
        alike = [seen.kind for seen in self.sightings if seen.variant == variant and page.is_like(seen.sent)]
        waiting = tuple(seen for seen in self.sightings if seen.variant != variant)
        return replace(self.learn(page), sightings=waiting).clear(variant, *alike)

    def clear(self, *tokens: str) -> Self:
        cleared = self.cleared + "".join(token for token in tokens if token not in self.cleared)
        return replace(self, cleared=cleared[-MAX_CLEARED * _TOKEN :])

    def forget(self, key: Key) -> Self:
        variant = _variant_token(key.variant)
        waiting = tuple(seen for seen in self.sightings if seen.variant != variant)
        return replace(self, cleared=self.cleared.replace(variant, ""), sightings=waiting)


class Cached(NamedTuple):
    """What Redis holds for a visitor's key."""

    key: Key
    history: History
    stored: Stored | None
    page: Page | None


@lru_cache(maxsize=1024)
def decode_history(encoded: bytes | None, release: str | None) -> History:
    """With no release, as the last one to write it has it."""
    history = msgspec.msgpack.decode(encoded, type=History) if encoded else History()
    if release is None:
        return history
    # A new release may read less of a request. It starts afresh only once, since two may run side by side.
    if (ours := digest(release)) not in history.releases:
        history = replace(history, joined={}, unsteady=False, checks=0)
    others = [other for other in history.releases if other != ours]
    return replace(history, releases=(*others, ours)[-MAX_RELEASES:])


def amend(key: Key, change: Callable[[History], History]) -> Operation[History]:
    """Returns the history as changed, even if other readers kept it from being written."""
    for _ in range(_ATTEMPTS):
        encoded = yield from stored.read(key.address)
        after = change(decode_history(encoded, key.variant.release))
        new = msgspec.msgpack.encode(after)
        if new == encoded or (yield from stored.swap(key.address, encoded, new)):
            break
    return after


def kind_token(key: Key, kind: Kind) -> str:
    return _token(key.variant, *kind.items())


def _variant_token(variant: Variant) -> str:
    return _token(replace(variant, release=""), None)


@lru_cache(maxsize=512)  # few, since a trait may be as long as a header
def _token(*parts: object) -> str:
    return digest(repr(parts), _TOKEN)
