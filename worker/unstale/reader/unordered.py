"""A streamed body as pieces that are the same however its render was timed."""

import re
from contextlib import suppress

import msgspec

FLIGHT_TYPE = "text/x-component"

# Next.js puts React's data for the page, which is called Flight, in scripts as the data becomes ready.
_FLIGHT_SCRIPT = re.compile(rb'<script>self\.__next_f\.push\(\[1,("[^<]*")\]\)</script>')
_BINARY_SCRIPT = b"<script>self.__next_f.push([3,"
# A row starts with its id. It ends with its line, unless a letter and a length follow.
_ROW = re.compile(rb"[0-9a-f]{0,8}:(?:[A-Za-z]([0-9a-f]{1,8}),|[^\n]*\n)")
# Rows are numbered in the order in which they finish. The head's two keys are random in each render.
_REFERENCE = re.compile(rb'"\$[L@QWBKh]?[0-9a-f]{1,8}(?:","[\w-]{21}[vm])?(?=[":])')


def unordered_pieces(content_type: str, body: bytes) -> list[bytes]:
    """Of a Next.js page only the data counts. Its HTML is made from that, in a form that rests on timing:
    a part that is ready early stands in its place, and a late one comes at the end, with a script."""
    with suppress(ValueError):
        if content_type.startswith(FLIGHT_TYPE):
            return sorted(_rows(body))
        if _BINARY_SCRIPT not in body and (scripts := _FLIGHT_SCRIPT.findall(body)):
            return sorted(_rows("".join(msgspec.json.decode(part, type=str) for part in scripts).encode()))
    return sorted(re.split(rb"[<>;\n]", body))


def _rows(flight: bytes) -> list[bytes]:
    rows, start = [], 0
    while start < len(flight):
        if not (head := _ROW.match(flight, start)):
            raise ValueError("not Flight")
        start = head.end() + int(head[1] or "0", 16)
        row = flight[head.start() : start].partition(b":")[2]
        rows.append(row if head[1] else _REFERENCE.sub(b'"$', row))
    return rows
