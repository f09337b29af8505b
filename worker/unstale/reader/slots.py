"""A slot is a place in a stored page that each hit fills with the visitor's own token."""

import struct
import zlib
from itertools import pairwise

_GZIP_HEAD = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LAST_BLOCK = b"\x03\0"


class SlottedBody:
    """Made ready to take any token without being compressed again."""

    def __init__(self, body: bytes, slots: tuple[int, ...]) -> None:
        self._pieces = [body[start:end] for start, end in pairwise((0, *slots, None))]
        # After a full flush, a piece refers to nothing before it. So anything may come between two.
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        self._deflated = [deflater.compress(p) + deflater.flush(zlib.Z_FULL_FLUSH) for p in self._pieces]
        self._first_checksum = zlib.crc32(self._pieces[0])
        self.size = len(body) + sum(map(len, self._deflated))

    def filled(self, token: bytes) -> bytes:
        return token.join(self._pieces)

    def zipped(self, token: bytes) -> bytes:
        """The token is not compressed, so the page's length tells nothing about it."""
        rest = token.join([b"", *self._pieces[1:]])
        trailer = struct.pack("<II", zlib.crc32(rest, self._first_checksum), len(self._pieces[0]) + len(rest))
        block = struct.pack("<BHH", 0, len(token), len(token) ^ 0xFFFF) + token
        return b"".join((_GZIP_HEAD, block.join(self._deflated), _LAST_BLOCK, trailer))
