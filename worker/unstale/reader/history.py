"""What readers remember of a URL. It outlives the URL's pages, and losing it only costs some misses."""

from collections.abc import Callable
from functools import lru_cache
from typing import Self

import msgspec
from msgspec.structs import replace

from unstale.frameworks import REDUCTIONS
from unstale.reader.key import Key
from unstale.reader.lookups import NO_LOOKUPS, Lookups
from unstale.recording.log import ALL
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
    releases: tuple[str, ...] = ()  # digests of the last few releases that rendered it, the latest last
    earned_life: float = 0  # in seconds: see life.py

    def knows(self, key: Key) -> bool:
        """Whether the site has answered a visitor with this key in a way that could have been stored."""
        return self._digest(key) in self.known

    def knowing(self, key: Key) -> Self:
        known = (*self.forgetting(key).known, self._digest(key))
        return replace(self, known=known[-MAX_KNOWN:])

    def forgetting(self, key: Key) -> Self:
        """Makes the key unknown again, so that its next request goes to the site as the visitor sent it."""
        forgotten = self._digest(key)
        return replace(self, known=tuple(other for other in self.known if other != forgotten))

    def adding(self, lookups: Lookups) -> Self:
        together = self.lookups.union(lookups)
        return replace(self, lookups=lookups if together.is_too_long else together)

    def after_render(self, release: str, lookups: Lookups) -> Self:
        """A new release may read less of a request, so its first render replaces the lookups.

        Later renders only add to them, since two releases may run side by side.
        """
        ours = digest(release)
        history = self.adding(lookups) if ours in self.releases else replace(self, lookups=lookups)
        others = [other for other in self.releases if other != ours]
        return replace(history, releases=(*others, ours)[-MAX_RELEASES:])

    def _digest(self, key: Key) -> str:
        """Stands for a key in `known`. It leaves out the release, or a deploy would make all URLs new.

        It also leaves out a header that only a framework's reduction reads. So another language, or another
        crawler, does not make the key new.
        """
        reduced = {REDUCTIONS[name].header for name in self.lookups.headers & REDUCTIONS.keys()}
        read_exactly = reduced if ALL in self.lookups.headers else self.lookups.headers | self.lookups.vary
        others = {name: value for name, value in key.held.items() if name not in reduced - read_exactly}
        return digest(repr(replace(key.variant.with_headers(others), release="")), _DIGEST_LENGTH)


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
