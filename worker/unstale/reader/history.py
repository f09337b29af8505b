"""What readers remember of a URL. It outlives the URL's pages, and losing it only costs some misses."""

from collections.abc import Callable
from functools import lru_cache
from typing import Self

import msgspec
from msgspec.structs import replace

from unstale.reader.key import Key, Variant
from unstale.reader.lookups import NO_LOOKUPS, Lookups
from unstale.store import history as histories
from unstale.store.operation import Operation
from unstale.tags import digest

MAX_KNOWN = 200
MAX_RELEASES = 3
_DIGEST_LENGTH = 8
_ATTEMPTS = 20


class History(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    lookups: Lookups = NO_LOOKUPS  # all that the URL's renders have looked up, from which keys are made
    known: tuple[str, ...] = ()  # digests of the known variants, with the latest last
    releases: tuple[str, ...] = ()  # digests of the last few that rendered it, likewise
    earned_life: float = 0  # in seconds: see life.py

    def knows(self, key: Key) -> bool:
        """Whether the site has answered a visitor with this key in a way that could have been stored."""
        return _variant_digest(key.variant) in self.known

    def knowing(self, key: Key) -> Self:
        known = (*self.forgetting(key).known, _variant_digest(key.variant))
        return replace(self, known=known[-MAX_KNOWN:])

    def forgetting(self, key: Key) -> Self:
        """The key's next request will be its visitor's own again."""
        forgotten = _variant_digest(key.variant)
        return replace(self, known=tuple(other for other in self.known if other != forgotten))

    def adding(self, lookups: Lookups) -> Self:
        together = self.lookups.union(lookups)
        return replace(self, lookups=lookups if together.is_too_long else together)

    def after_render(self, release: str, lookups: Lookups) -> Self:
        """A new release may read less of a request, so its first render replaces the lookups.

        Only its first does, since two releases may run side by side.
        """
        ours = digest(release)
        history = self.adding(lookups) if ours in self.releases else replace(self, lookups=lookups)
        others = [other for other in self.releases if other != ours]
        return replace(history, releases=(*others, ours)[-MAX_RELEASES:])


@lru_cache(maxsize=1024)
def decode_history(encoded: bytes | None) -> History:
    return msgspec.msgpack.decode(encoded, type=History) if encoded else History()


def read_history(key: Key) -> Operation[History]:
    return decode_history((yield from histories.read(key.address)))


def change_history(key: Key, change: Callable[[History], History]) -> Operation[None]:
    """If another reader writes the history meanwhile, `change` is applied again to theirs."""
    for _ in range(_ATTEMPTS):
        encoded = yield from histories.read(key.address)
        before = decode_history(encoded)
        after = change(before)
        if after == before or (
            yield from histories.swap(key.address, encoded, msgspec.msgpack.encode(after))
        ):
            return


@lru_cache(maxsize=512)
def _variant_digest(variant: Variant) -> str:
    """The same in every release, so that a deploy does not make all URLs new."""
    return digest(repr(replace(variant, release="")), _DIGEST_LENGTH)
