"""Finishes a stream from a second response of the site's, when the visitor already has its start."""

import hashlib


class Diverged(Exception):
    """The second response does not start as the first did. The visitor's connection must then be cut."""


class SentSoFar:
    """What the visitor has been sent. Only its length and digest are kept, since a stream may be any size."""

    def __init__(self, status: int) -> None:
        self._status, self._to_skip = status, 0
        self._first, self._second = hashlib.sha256(), hashlib.sha256()

    def add(self, part: bytes) -> None:
        """A part of the first response, which the visitor has been sent."""
        self._to_skip += len(part)
        self._first.update(part)

    def rest_of(self, status: int, part: bytes, more: bool) -> bytes:
        """Takes a part of the second response, and returns as much of it as is new to the visitor."""
        repeated, new = part[: self._to_skip], part[self._to_skip :]
        self._to_skip -= len(repeated)
        self._second.update(repeated)
        is_comparable = self._to_skip == 0 or not more
        if status != self._status or (is_comparable and self._second.digest() != self._first.digest()):
            raise Diverged("a streamed page turned out to depend on the visitor, and cannot be continued")
        return new
