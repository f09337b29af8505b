"""A small in-process cache of the values used lately, limited in bytes."""

from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")
_ENTRY_BYTES = 500  # about what Python adds to a small value


class Recent(Generic[V]):
    """When the newer half is full, the older half is dropped. What is used moves to the newer.

    Threads may race, and lose an entry or bring back an old one. So a caller must check that a value is
    current, or name it by its digest.
    """

    def __init__(self, max_bytes: int) -> None:
        self._half = self._room = max_bytes // 2
        self._newer: dict[Hashable, tuple[V, int]] = {}
        self._older: dict[Hashable, tuple[V, int]] = {}

    def get(self, name: Hashable) -> V | None:
        if entry := self._newer.get(name):
            return entry[0]
        if entry := self._older.get(name):
            return self.put(name, *entry)
        return None

    def put(self, name: Hashable, value: V, size: int) -> V:
        self.drop(name)
        if (needed := size + _ENTRY_BYTES) <= self._half:
            if needed > self._room:
                self._newer, self._older, self._room = {}, self._newer, self._half
            self._room -= needed
            self._newer[name] = value, size
        return value

    def drop(self, name: Hashable) -> None:
        self._newer.pop(name, None)
        self._older.pop(name, None)
