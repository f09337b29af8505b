"""A slot is a place in a stored page that each hit fills with a value of the visitor's own.

A page is cut only at random values that its own render was issued, so an author of content cannot write a
slot. Each kind of slot has a check in `cutting.py`, which finds those values, and a filler here.
"""

import struct
import zlib
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from secrets import token_bytes
from typing import NamedTuple

from unstale import frameworks
from unstale.reader.messages import Headers, Request

# The kinds of slot. The site's agent makes the values for AGENT, and such a slot's name is a position in its
# answer to a fill.
CSRF, NONCE, AGENT = "csrf", "nonce", "agent"

_GZIP_HEAD = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LAST_BLOCK = b"\x03\0"
_FIRST_MARK = 0xE000  # headers are Latin-1, so a site can write no character from here on


class Slot(NamedTuple):
    """All the places of one slot get the same value."""

    kind: str
    name: str = ""  # tells two of a kind apart. It is stored, so it is never a secret
    length: int = 0  # of the value, if the filler needs to know


class Place(NamedTuple):
    offset: int  # in the body, which holds none of the values
    slot: int  # its position among the page's slots


class Cut(NamedTuple):
    """A response without the values that it was issued. In a header, a mark stands for each."""

    body: bytes
    headers: Headers
    slots: tuple[Slot, ...] = ()
    places: tuple[Place, ...] = ()


class Filling(NamedTuple):
    """The values for one visitor's copy of a page."""

    values: list[bytes]  # one for each slot
    headers: Headers  # to be sent with them, such as the cookie that a token belongs to


def cut(body: bytes, headers: Headers, issued: Mapping[Slot, Collection[bytes]]) -> Cut:
    """`issued` has the values that the render got for each slot. A slot with no value has no place in the
    page, but is still filled, since the visitor may need its cookie.
    """
    found: list[tuple[int, int, int]] = []
    for position, values in enumerate(issued.values()):
        for value in values:
            headers = [
                (name, text.replace(value.decode("latin-1"), _mark(position))) for name, text in headers
            ]
            start = body.find(value)
            while start >= 0:
                found.append((start, start + len(value), position))
                start = body.find(value, start + len(value))
    kept, places, cut_to = bytearray(), [], 0
    for start, end, position in sorted(found):
        if start >= cut_to:  # or else it overlaps the value before it
            kept += body[cut_to:start]
            places.append(Place(len(kept), position))
            cut_to = end
    return Cut(bytes(kept) + body[cut_to:], headers, tuple(issued), tuple(places))


def fill(slots: Sequence[Slot], request: Request, answer: Filling | None = None) -> Filling | None:
    """None if one of the values cannot be had. `answer` is the agent's, to a fill."""
    filling = Filling([], [])
    for slot in slots:
        if slot.kind == AGENT and answer and int(slot.name) < len(answer.values):
            filling.values.append(answer.values[int(slot.name)])
            continue
        filler = _FILLERS.get(slot.kind)
        made = filler(slot, request) if filler else None
        if not made:
            return None
        filling.values.append(made[0])
        filling.headers.extend(made[1])
    return filling


def filled_headers(headers: Headers, values: Sequence[bytes]) -> Headers:
    def filled(text: str) -> str:
        for position, value in enumerate(values):
            text = text.replace(_mark(position), value.decode("latin-1"))
        return text

    return [header if header[1].isascii() else (header[0], filled(header[1])) for header in headers]


class SlottedBody:
    """A body that is compressed in pieces, so that values can go between them with no new compression."""

    def __init__(self, body: bytes, places: Sequence[Place]) -> None:
        self._slots = [place.slot for place in places]
        offsets = (0, *(place.offset for place in places), None)
        self._pieces = [body[start:end] for start, end in pairwise(offsets)]
        # After a full flush, a piece refers to nothing before it. So anything may come between two.
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        self._deflated = [deflater.compress(p) + deflater.flush(zlib.Z_FULL_FLUSH) for p in self._pieces]
        self._first_checksum = zlib.crc32(self._pieces[0])
        self.size = len(body) + sum(map(len, self._deflated))

    def filled(self, values: Sequence[bytes]) -> bytes:
        return self._joined(self._pieces, values)

    def zipped(self, values: Sequence[bytes]) -> bytes:
        """The values are not compressed, so the page's length tells nothing about them."""
        rest = self._joined([b"", *self._pieces[1:]], values)
        trailer = struct.pack("<II", zlib.crc32(rest, self._first_checksum), len(self._pieces[0]) + len(rest))
        blocks = [struct.pack("<BHH", 0, len(value), len(value) ^ 0xFFFF) + value for value in values]
        return b"".join((_GZIP_HEAD, self._joined(self._deflated, blocks), _LAST_BLOCK, trailer))

    def _joined(self, pieces: Sequence[bytes], values: Sequence[bytes]) -> bytes:
        parts = [pieces[0]]
        for slot, piece in zip(self._slots, pieces[1:], strict=True):
            parts += values[slot], piece
        return b"".join(parts)


def _mark(position: int) -> str:
    return chr(_FIRST_MARK + position)


def _new_token(_slot: Slot, request: Request) -> tuple[bytes, Headers] | None:
    return frameworks.issue_token(request.headers.get("cookie", ""))


def _new_nonce(slot: Slot, _request: Request) -> tuple[bytes, Headers]:
    """A new nonce, of letters and digits so that it needs no escaping.

    It is as long as the original, since the page may state the length of the text around it.
    """
    return b64encode(token_bytes(slot.length), altchars=b"Aa")[: slot.length], []


_FILLERS: dict[str, Callable[[Slot, Request], tuple[bytes, Headers] | None]] = {
    CSRF: _new_token,
    NONCE: _new_nonce,
}
