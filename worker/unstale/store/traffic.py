"""What readers have met, added up over all of them, for `status`, `explain` and the worker's metrics.

- Counts of requests: one set for each quarter of an hour, and one that workers empty into their metrics.
- The last bypass of each URL, under a digest, since a URL may be a secret.
- The names of the cookies and headers that the site uses, which no one must be advised to ignore.
- Which kind of reader last had visitors, since advice differs for a site with no render log.

It has a share of max_memory to itself, so it never pushes a page out. Losing it costs only these answers.
"""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

import msgspec

from unstale.reasons import Bypass
from unstale.store.inbox import printable
from unstale.store.keys import Shard
from unstale.store.operation import SHARDS, Call, Operation
from unstale.store.scripts import script
from unstale.tags import digest

PERIOD_SECONDS = 900
PERIODS = 4  # how many periods are kept, the present one included
MAX_NAME = 64
MAX_DETAIL = 240

# The last two are the proxy, with an agent in the site and with none.
ReaderKind = Literal["middleware", "agent", "bare-proxy"]


class Series(NamedTuple):
    """Requests with the same route, result and reason.

    Those with a name also count in the series with none.
    """

    route: str  # its tag, or "" for none
    result: str  # hit, miss or bypass
    reason: str = ""
    name: str = ""  # of the cookie or header behind the reason


class Met(NamedTuple):
    """A bypass that a reader met."""

    bypass: Bypass
    host: str  # "" if the request did not make it clear
    time: float


# The key is a URL's target, and whether the bypass was about one visitor. Those are kept apart, or an
# editor's visit would hide what is wrong with the page. A value of None deletes the last bypass.
Bypasses = Mapping[tuple[str, bool], Met | None]


def report(
    counts: Mapping[Series, int],
    bypasses: Bypasses,
    site_names: Iterable[str],
    kind: ReaderKind,
    release: str = "",
) -> Operation[None]:
    shard = (yield SHARDS)[0]
    totals, names = Counter[str](), Counter[str]()
    for series, count in counts.items():
        (names if series.name else totals)[" ".join(series._replace(name=short_name(series.name)))] += count
    hits = sum(count for series, count in counts.items() if series.result == "hit" and not series.name)
    found = {
        "hits": hits,
        "trips": totals.total() - hits,
        "totals": totals,
        "names": names,
        "bypasses": {_field(*about): _encode(met) if met else "" for about, met in bypasses.items()},
        "site_names": dict.fromkeys(map(short_name, site_names), int(time.time())),
        # Workers and commands have readers too, which count no requests and may lack the agent's secret.
        "kind": kind if totals else "",
    }
    counted = (*_count_keys(shard, _period()), *_count_keys(shard, "new"))
    named = ("bypasses", "site-names", "reader-kind", f"release:{digest(release)}")
    arguments = msgspec.json.encode(found), PERIODS * PERIOD_SECONDS, release.encode(errors="surrogateescape")
    yield script("tally", shard, *arguments, keys=(*counted, *map(shard.key, named)))


def recent_counts() -> Operation[Counter[Series]]:
    """The counts of about the last hour."""
    return _read_counts([_period() - back for back in range(PERIODS)], take=False)


def take_new_counts() -> Operation[Counter[Series]]:
    """Takes the counts since the last call. Only one worker gets each, so the workers' metrics add up."""
    return _read_counts(["new"], take=True)


def last_bypasses(target: str) -> Operation[list[Met]]:
    """The URL's last bypass about the page, and then its last about one visitor. Either may be missing."""
    key, found = (yield SHARDS)[0].key("bypasses"), []
    for encoded in (yield Call(("HMGET", key, _field(target, False), _field(target, True)))):
        with suppress(ValueError):  # none, or a reason that only a later release knows
            moment, host, bypass = (encoded or b"").decode().split(" ", 2)
            found.append(Met(Bypass.decode(bypass), host, float(moment)))
    return found


def site_names() -> Operation[set[str]]:
    """The cookies that the site sets or looks up, and the headers that it looks up or varies on."""
    names = yield Call(("ZRANGE", (yield SHARDS)[0].key("site-names"), 0, -1))
    return {name.decode(errors="replace") for name in names}


def reader_kind() -> Operation[ReaderKind | None]:
    """None if no reader has reported a request for a day."""
    found = (yield Call(("GET", (yield SHARDS)[0].key("reader-kind")))) or b""
    return next((kind for kind in get_args(ReaderKind) if kind.encode() == found), None)


def short_name(name: str) -> str:
    return _clip(name, MAX_NAME)


def _clip(text: str, size: int) -> str:
    """Printable, and at most that many bytes."""
    return printable(text[:size]).encode()[:size].decode(errors="ignore")


def _period() -> int:
    return int(time.time() / PERIOD_SECONDS)


def _count_keys(shard: Shard, period: int | str) -> tuple[str, str]:
    return shard.key(f"requests:{period}"), shard.key(f"names:{period}")


def _field(target: str, about_visitor: bool) -> str:
    return digest(f"{about_visitor} {target}", 12)


def _encode(met: Met) -> str:
    return f"{met.time:.1f} {met.host[:100]} {_clip(met.bypass.encode(), MAX_DETAIL)}"


def _read_counts(periods: Iterable[int | str], *, take: bool) -> Operation[Counter[Series]]:
    shard, counts = (yield SHARDS)[0], Counter[Series]()
    keys = tuple(key for period in periods for key in _count_keys(shard, period))
    for found in (yield script("counts", shard, int(take), keys=keys)):
        for member, score in zip(found[::2], found[1::2], strict=True):
            counts[Series(*member.decode().split(" ", 3))] += int(score)
    return counts
