"""Loads the Lua files, and gives them the constants that they share with Python."""

from functools import cache
from hashlib import sha1
from importlib.resources import files
from struct import Struct

from unstale.store.keys import FORMAT, HISTORY_LENGTH, Shard
from unstale.store.operation import Argument, Call
from unstale.tags import ID_LENGTH, TAG_LENGTH

TOKEN_LENGTH = 8
# A page's id is random, except for its first GROUP_LENGTH bytes. All copies of a URL in one release share
# those, so the index keeps them side by side.
PAGE_ID_LENGTH, GROUP_LENGTH = 8, 2
FIELD_LENGTH = 6  # this many bytes of a page's id are the name of its record
PAGES_PER_CALL = 200  # keeps every script near a millisecond
MAX_UNREAD = 5  # refreshes in a row of a page that no one reads
SAMPLE_HITS = 100
MAX_VARIANTS = 64
DEFAULT_MEMORY = 256 * 2**20

# The shard's token, the route's, how often the route's lives had been ended, the page's id, its life,
# when that ends, when the site last failed to render it, its stale-if-error, and the request's length.
HEADER = Struct(f">{TOKEN_LENGTH}s{TOKEN_LENGTH}s4s{PAGE_ID_LENGTH}sddIIH")
# In a page's record: whether it is refreshed after a drop, its unread refreshes, its hits since its render,
# the time from which it may be sampled, and the milliseconds that its render took.
REFRESH = Struct(">BBBIH")
# A job's cause, when it was queued and its attempts; its page's unread refreshes, milliseconds and field.
JOB = Struct(f">BIBBH{FIELD_LENGTH}s")
REFRESH_CAUSES = ("drop", "life", "release", "sample", "audit")
# An entry of the journal: its time in microseconds, and the lengths of the cause and names that follow.
DROP = Struct(">dII")

_CONSTANTS = {
    "FORMAT": FORMAT,
    "OWN_KEYS": len(Shard("", 0).keys) + 1,  # the first of a script's keys that is not the shard's
    "HEADER": f"'>c{TOKEN_LENGTH}c{TOKEN_LENGTH}c4c{PAGE_ID_LENGTH}ddI4I4H'",
    "HEADER_LENGTH": HEADER.size,
    "HEADER_END": f"'{HEADER.size - 1}'",  # as text, since Lua is slow to format a number
    "FAILED_OFFSET": HEADER.size - 10,
    "FAILED_SECONDS": 60,  # how long a page's failed render is remembered
    "REFRESH": "'>BBBI4H'",
    "JOB": f"'>BI4BBHc{FIELD_LENGTH}'",
    "NO_FIELD": f"'{'-' * FIELD_LENGTH}'",
    "DROP": "'>dI4I4'",
    "CAUSE_DROP": REFRESH_CAUSES.index("drop"),
    "CAUSE_LIFE": REFRESH_CAUSES.index("life"),
    "CAUSE_SAMPLE": REFRESH_CAUSES.index("sample"),
    "SAMPLE_HITS": SAMPLE_HITS,
    "SAMPLED": 255,  # stands in for a page's hits once it has been queued as a sample
    "PAGE_RECORD": f"'>I4I4HI3c{ID_LENGTH}d'",  # see records.lua
    "PAGE_RECORD_LENGTH": 21 + ID_LENGTH,
    "ID_LENGTH": ID_LENGTH,
    "TAG_LENGTH": TAG_LENGTH,
    "TOKEN_LENGTH": TOKEN_LENGTH,
    "FIELD_LENGTH": FIELD_LENGTH,
    "HISTORY_LENGTH": HISTORY_LENGTH,
    "GROUP_LENGTH": GROUP_LENGTH,
    "PAGES_PER_CALL": PAGES_PER_CALL,
    "MAX_UNREAD": MAX_UNREAD,
    "MAX_VARIANTS": MAX_VARIANTS,
    "MAX_LEASE": 120_000_000,  # microseconds for which an invalidation is remembered, at the least
    "MAX_REMEMBERED": 200_000,  # invalidations, in each of two generations
    "MAX_INBOX": 1000,
    "SHARED_MILLISECONDS": 2000,  # how long an overtaken render is kept for those who waited
    "DEFAULT_MEMORY": DEFAULT_MEMORY,
    "MIN_ROOM": 256 * 1024,  # with less than this left for a shard, Redis counts as full
    # The parts of the limit that remembered invalidations, the journal of drops, readers' counts and the
    # queue of refreshes may take.
    "SEEN_SHARE": 1 / 16,
    "JOURNAL_SHARE": 1 / 32,
    "TRAFFIC_SHARE": 1 / 64,
    "QUEUE_SHARE": 1 / 8,
    # Redis's own bytes: for a key, an entry in a hash table, a sorted set's member, a list's, a long string,
    # and an invalidation.
    "KEY_OVERHEAD": 60,
    "ENTRY_OVERHEAD": 44,
    "MEMBER_OVERHEAD": 110,
    "LIST_OVERHEAD": 16,
    "STRING_OVERHEAD": 10,
    "SEEN_SIZE": 76,
}
# A full Redis refuses these before they start. All others must work however full it is.
_NEED_MEMORY = ("lease", "store", "swap", "note", "tally", "probe")
# These need nothing but the prelude. The others get the parts that keep the index, the records and the queue.
_STAND_ALONE = frozenset(
    """
    clock counts expire fail post probe progress publish purged recall
    replayed suspend take tally vouch
    """.split()  # noqa: SIM905
)
_SHARED_PARTS = ("chunks", "index", "past", "jobs", "records", "room")


def script(name: str, shard: Shard, *arguments: Argument, keys: tuple[str, ...] = ()) -> Call:
    source, sha = _load(name)
    return Call(("EVALSHA", sha, len(shard.keys) + len(keys), *shard.keys, *keys, *arguments), source)


@cache
def _load(name: str) -> tuple[str, str]:
    source = "#!lua\n" if name in _NEED_MEMORY else "#!lua flags=allow-oom\n"
    source += "".join(f"local {constant} = {value}\n" for constant, value in _CONSTANTS.items())
    for part in "prelude", *(() if name in _STAND_ALONE else _SHARED_PARTS), name:
        source += (files(__package__) / "lua" / f"{part}.lua").read_text("utf-8")
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
