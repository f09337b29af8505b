"""Loads the Lua files, and gives them the constants that they share with Python."""

from functools import cache
from hashlib import sha1
from importlib.resources import files
from struct import Struct

from unstale.store.keys import FORMAT, Shard
from unstale.store.operation import Argument, Call
from unstale.tags import ID_LENGTH, TAG_LENGTH

TOKEN_LENGTH = 8
PAGES_PER_CALL = 200  # keeps every script near a millisecond
MAX_UNREAD = 5  # re-renders in a row of a page that no one reads
MAX_VARIANTS = 64

# The shard's token, the route's, the address's tag, re-renders since the last read, the request's length.
HEADER = Struct(f">{TOKEN_LENGTH}s{TOKEN_LENGTH}s{TAG_LENGTH}sBH")

_CONSTANTS = {
    "FORMAT": FORMAT,
    "HEADER": f"'>c{TOKEN_LENGTH}c{TOKEN_LENGTH}c{TAG_LENGTH}BH'",
    "HEADER_LENGTH": HEADER.size,
    "HEADER_END": f"'{HEADER.size - 1}'",  # as text: formatting a number is the dearest part of a call
    "UNREAD_OFFSET": 2 * TOKEN_LENGTH + TAG_LENGTH,
    "ID_LENGTH": ID_LENGTH,
    "TAG_LENGTH": TAG_LENGTH,
    "PAGES_PER_CALL": PAGES_PER_CALL,
    "MAX_UNREAD": MAX_UNREAD,
    "MAX_VARIANTS": MAX_VARIANTS,
    "MAX_LEASE": 120_000_000,  # microseconds for which an invalidation is remembered
    "MAX_REMEMBERED": 200_000,
    "MAX_INBOX": 1000,
}
# A full Redis refuses these before they start. All others must work however full it is.
_NEED_MEMORY = ("lease", "store")


def script(name: str, shard: Shard, *arguments: Argument, keys: tuple[str, ...] = ()) -> Call:
    source, sha = _load(name)
    return Call(("EVALSHA", sha, len(shard.keys) + len(keys), *shard.keys, *keys, *arguments), source)


@cache
def _load(name: str) -> tuple[str, str]:
    source = "#!lua\n" if name in _NEED_MEMORY else "#!lua flags=allow-oom\n"
    source += "".join(f"local {constant} = {value}\n" for constant, value in _CONSTANTS.items())
    for part in "prelude", name:
        source += (files(__package__) / "lua" / f"{part}.lua").read_text("utf-8")
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
