"""What one process remembers, to make a hit cheaper. Redis still vouches for each one."""

from unstale.reader.history import History, decode_history
from unstale.reader.key import Key
from unstale.reader.lookups import Lookups
from unstale.reader.machine import Copy
from unstale.reader.page import decode_page
from unstale.reader.recent import Recent
from unstale.reader.target import Target
from unstale.store import pages
from unstale.store.operation import Operation

MAX_GUESSES = 20_000
MAX_HOT_BYTES = 16 * 2**20
_KEY_BYTES = 4000  # about what a hot page's key and headers take as objects


class Memory:
    def __init__(self) -> None:
        self._guesses: dict[str, Lookups] = {}
        self._hot = Recent[tuple[History, Copy]](MAX_HOT_BYTES)

    def guess(self, target: Target) -> Lookups | None:
        """The lookups that the URL's last key was made from. None if they named no header."""
        return self._guesses.get(target.text)

    def remember(self, target: Target, lookups: Lookups) -> None:
        if not (lookups.headers or lookups.vary):
            self._guesses.pop(target.text, None)
            return
        if len(self._guesses) >= MAX_GUESSES:
            self._guesses.clear()
        self._guesses[target.text] = lookups

    def fetch(self, key: Key) -> Operation[tuple[History, Copy | None]]:
        """The URL's history and the key's page.

        For a page in memory, Redis is asked only if it is unchanged.
        """
        name = key.address.name
        hot = self._hot.get(name)
        if hot and (yield from pages.is_unchanged(key.address, hot[1].stored)):
            return hot
        self._hot.drop(name)
        stored, encoded_history = yield from pages.look_up(key.address)
        history = decode_history(encoded_history)
        if not stored:
            return history, None
        size = len(stored.content) + 2 * len(encoded_history or b"") + _KEY_BYTES
        copy = Copy(decode_page(stored.content), stored._replace(content=memoryview(b"")))
        return self._hot.put(name, (history, copy), size)
