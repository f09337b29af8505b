"""Next.js: its test for a crawler, its default Cache-Control, and the data in its streams."""

import re
from contextlib import suppress
from functools import lru_cache

import msgspec

from unstale.frameworks.reduction import Reduction

NAME = "next"  # as the Node agent reports it
CRAWLER = "(crawler)"  # Next.js renders a page differently for one, and sends no Vary
FLIGHT_TYPE = "text/x-component"

_DEFAULT_CACHE_CONTROL = "private, no-cache, no-store, max-age=0, must-revalidate"
# The Node agent has the same words, and checks that they cover every crawler that the site's Next.js knows.
_CRAWLER_WORDS = re.compile(
    "bot|spider|slurp|google|lighthouse|yandex|sogou|tumblr|vkshare|preview|archiver|facebook|whatsapp|yeti"
)
_MAX_REMEMBERED = 1024  # characters

# Next.js puts React's data for the page, which is called Flight, in scripts as the data becomes ready.
_FLIGHT_SCRIPT = re.compile(rb'<script[^<>]*>self\.__next_f\.push\(\[1,("[^<]*")\]\)</script>')
_BINARY_SCRIPT = b">self.__next_f.push([3,"
# A row starts with its id. It ends with its line, unless a letter and a length follow.
_ROW = re.compile(rb"([0-9a-f]{0,8}):(?:([A-Za-z])([0-9a-f]{1,8}),|[^\n]*\n)")
_BYTES = (b"o", b"b")  # the letters of rows that are parts of a stream of bytes
_MARKS = b"~#"  # Cache Components put one ahead of the rows, to say whether they are the whole page
_MAX_NESTING = 2
# Rows are numbered in the order in which they finish.
_REFERENCE = re.compile(rb'"\$[L@QWBKh]?[0-9a-f]{1,8}(?=[":])')
# The keys of two elements of the head are random in each render.
_HEAD_KEY = re.compile(rb'(\["\$","(?:\$|div)",)"[\w-]{21}[vm]"')


def own_lookups(framework: str) -> set[str]:
    return {CRAWLER} if framework == NAME else set()


def is_default_header(framework: str, name: str, value: str) -> bool:
    return (framework, name, value) == (NAME, "cache-control", _DEFAULT_CACHE_CONTROL)


def timeless_pieces(content_type: str, body: bytes) -> list[bytes] | None:
    """Pieces of a streamed page that are the same however its render was timed. None for other pages.

    Only React's data is compared. The HTML is made from that data, but its form depends on timing: a part
    that is ready early stands in its place, and a late one comes at the end, with a script.
    """
    with suppress(ValueError):
        if content_type.startswith(FLIGHT_TYPE):
            return _rows(body)
        if _BINARY_SCRIPT not in body and (scripts := _FLIGHT_SCRIPT.findall(body)):
            return _rows("".join(msgspec.json.decode(part, type=str) for part in scripts).encode())
    return None


def _rows(flight: bytes, nesting: int = 0) -> list[bytes]:
    rows = []
    streams: dict[bytes, bytearray] = {}
    start = 1 if flight and flight[0] in _MARKS else 0
    while start < len(flight):
        if not (head := _ROW.match(flight, start)):
            raise ValueError("not Flight")
        row_id, letter, length = head.groups()
        start = head.end() + int(length or "0", 16)
        row = flight[head.start() : start].partition(b":")[2]
        if letter in _BYTES:
            streams.setdefault(row_id, bytearray()).extend(flight[head.end() : start])
        elif length:
            rows.append(row)
        else:
            rows.append(_HEAD_KEY.sub(rb"\1", _REFERENCE.sub(b'"$', row)))
    for stream in streams.values():
        rows += _stream_pieces(bytes(stream), nesting + 1)
    return rows


def _stream_pieces(stream: bytes, nesting: int) -> list[bytes]:
    """The rows of a nested stream. With Cache Components, a page holds a second render for the browser."""
    if nesting <= _MAX_NESTING:
        with suppress(ValueError):
            return _rows(stream, nesting)
    return [stream]


def _unless_a_browser(agent: str) -> str:
    return agent if len(agent) > _MAX_REMEMBERED or _is_crawler(agent) else ""


@lru_cache(maxsize=1024)
def _is_crawler(agent: str) -> bool:
    return bool(_CRAWLER_WORDS.search(agent.lower()))


REDUCTIONS = {CRAWLER: Reduction("user-agent", _unless_a_browser)}
