"""Whether two renders of a key are the same page, and how they differ. The reader and the audit share it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from unstale import frameworks
from unstale.reader.messages import field
from unstale.reader.page import COMPARED_HEADERS, Page
from unstale.store.inbox import printable

MAX_LINES = 4  # of each side
MAX_WIDTH = 160

# Splits a page into tags, runs of text and JSON fields. Pieces are small, so one that differs in every render
# hides little. But a timestamp stays in one piece, so its minutes are not taken for a change of content.
_BOUNDARY = re.compile(r'(?<=[>\n])|(?=<)|(?<=,)(?= ?")')


Ignored = Sequence[re.Pattern[str]]  # a route's `ignore_text`


def is_same(old: Page, new: Page, ignored: Ignored = ()) -> bool:
    """Whether two renders are the same page, apart from ignored text and the order of a stream's parts.

    That forgives some real changes too, which is safe: the answer decides only how long the new page lives.
    """
    if old.digest == new.digest:
        return True
    if _head(old, ignored) != _head(new, ignored):
        return False
    if _is_in_parts(old) and _is_in_parts(new):
        return _unordered(old, ignored) == _unordered(new, ignored)
    return bool(ignored) and _text(old.body, ignored) == _text(new.body, ignored)


def pieces(page: Page, ignored: Ignored = ()) -> list[str]:
    """The page's status, compared headers and body, split into the pieces that `staleness` compares."""
    return [*_head(page, ignored), *filter(None, _BOUNDARY.split(_text(page.body, ignored)))]


def staleness(cached: list[str], renders: Sequence[list[str]]) -> list[str]:
    """How the cached page differs from what all the renders agree on, as - and + lines."""
    if cached in renders:
        return []
    had, counts = Counter(cached), [Counter(render) for render in renders]
    steady = reduce(and_, counts)
    gone, new = had - reduce(or_, counts), steady - had
    if any(render != renders[0] for render in renders):
        # Some pieces differ in every render, and the cached page has its own version of those. It is stale
        # only if it lacks a piece that all renders have, or has more pieces of its own than a render does.
        varying = max((count - steady).total() for count in counts)
        return _lines(list(gone), list(new)) if new or gone.total() > varying else []
    if gone or new:
        return _lines(list(gone), list(new))
    moved = [(before, after) for before, after in zip(cached, renders[0], strict=True) if before != after]
    return _lines([before for before, _ in moved], [after for _, after in moved])


def _without(text: str, ignored: Ignored) -> str:
    for pattern in ignored:
        text = pattern.sub("…", text)
    return text


def _text(body: bytes, ignored: Ignored) -> str:
    return _without(body.decode(errors="backslashreplace"), ignored)


def _head(page: Page, ignored: Ignored) -> list[str]:
    values = {name: _without(field(page.headers, name), ignored) for name in COMPARED_HEADERS}
    return [f"status {page.status}", *(f"{name}: {value}" for name, value in values.items())]


def _is_in_parts(page: Page) -> bool:
    """Whether the page was made as a stream. That includes a prerendered one, which is then sent whole."""
    if page.streamed:
        return True
    return frameworks.timeless_pieces(field(page.headers, "content-type"), page.body) is not None


def _unordered(page: Page, ignored: Ignored) -> list[str]:
    body = page.body
    found = frameworks.timeless_pieces(field(page.headers, "content-type"), body)
    if found is None:
        return sorted(re.split(r"[<>;\n]", _text(body, ignored)))
    return sorted(_text(piece, ignored) for piece in found)


def _lines(gone: list[str], new: list[str]) -> list[str]:
    # Start the excerpts shortly before the first difference, since a long paragraph may differ only at its
    # end.
    pair = zip(gone[0], new[0], strict=False) if gone and new else ()
    start = max(0, next((at for at, (a, b) in enumerate(pair) if a != b), 0) - MAX_WIDTH // 2)
    return [
        f"{sign} {_excerpt(piece, 0 if number else start)}"
        for sign, side in (("-", gone), ("+", new))
        for number, piece in enumerate(side[:MAX_LINES])
    ]


def _excerpt(piece: str, start: int) -> str:
    text = "…" * bool(start) + piece[start : start + MAX_WIDTH] + "…" * (len(piece) > start + MAX_WIDTH)
    return printable(text.strip() or text)
