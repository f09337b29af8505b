"""The keys that wait to be purged.

A purge misses a copy that is on its way from a reader to the edge. So each key is due twice: at once, and
again when any such copy has arrived.
"""

import math
from collections import deque
from collections.abc import Mapping, Set
from typing import NamedTuple

from unstale.store.edge import Cursor
from unstale.store.keys import Shard

MAX_KEYS = 2000  # due now, and likewise due again. Past that, the whole site is purged instead

Cursors = Mapping[Shard, Cursor]


class _Repeat(NamedTuple):
    due: float
    keys: Set[str]
    cursors: Cursors


class Backlog:
    def __init__(self, site_key: str, fill_seconds: float) -> None:
        self._everything, self._fill_seconds = {site_key}, fill_seconds
        self._repeats: deque[_Repeat] = deque()
        self._repeated_keys = 0
        self.due: set[str] = set()
        self.due_since = 0.0
        self.reaches: Cursors = {}  # purging `due` finishes all drops up to these cursors

    @property
    def is_everything(self) -> bool:
        return self.due == self._everything

    @property
    def next_repeat(self) -> float:
        return self._repeats[0].due if self._repeats else math.inf

    def add(self, keys: Set[str], cursors: Cursors, now: float) -> None:
        """Adds the keys of the pages that were dropped since the last call, up to the cursors."""
        self._make_due(keys, now)
        if keys and self._repeated_keys + len(keys) > MAX_KEYS:
            keys = self._everything
        self._repeated_keys += len(keys)
        self._repeats.append(_Repeat(now + self._fill_seconds, keys, cursors))

    def advance(self, now: float) -> None:
        while self._repeats and self._repeats[0].due <= now:
            repeat = self._repeats.popleft()
            self._repeated_keys -= len(repeat.keys)
            self._make_due(repeat.keys, now)
            self.reaches = repeat.cursors

    def widen(self) -> None:
        self.due = set(self._everything)

    def purged(self, keys: list[str]) -> None:
        self.due.difference_update(keys)

    def _make_due(self, keys: Set[str], now: float) -> None:
        if keys and not self.due:
            self.due_since = now
        self.due |= keys
        if len(self.due) > MAX_KEYS or self._everything <= self.due:
            self.widen()
