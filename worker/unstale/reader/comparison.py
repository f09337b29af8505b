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

# A tag, a run of text or a JSON field: small enough that a nonce hides little, and large enough that
# the minutes of a timestamp go with its seconds.
_BOUNDARY = re.compile(r'(?<=[>\n])|(?=<)|(?<=,)(?= ?")')


def is_same(old: Page, new: Page) -> bool:
    """A stream's parts come as each is ready, so their order does not count.

    That forgives some real changes too, which is safe: the answer decides only how long the new page lives.
    """
    if old.digest == new.digest:
        return True
    if not (old.streamed and new.streamed):
        return False
    return _head(old) == _head(new) and _unordered(old) == _unordered(new)


def pieces(page: Page) -> list[str]:
    """The page as `staleness` takes it."""
    body = _BOUNDARY.split(page.body.decode(errors="backslashreplace"))
    return [*_head(page), *filter(None, body)]


def staleness(cached: list[str], renders: Sequence[list[str]]) -> list[str]:
    """How the cached page differs from what all the renders agree on, as - and + lines."""
    if cached in renders:
        return []
    had, counts = Counter(cached), [Counter(render) for render in renders]
    steady = reduce(and_, counts)
    gone, new = had - reduce(or_, counts), steady - had
    if any(render != renders[0] for render in renders):
        # The cached page has its own share of what varies. Only more than that is missing content.
        varying = max((count - steady).total() for count in counts)
        return _lines(list(gone), list(new)) if new or gone.total() > varying else []
    if gone or new:
        return _lines(list(gone), list(new))
    moved = [(before, after) for before, after in zip(cached, renders[0], strict=True) if before != after]
    return _lines([before for before, _ in moved], [after for _, after in moved])


def _head(page: Page) -> list[str]:
    return [f"status {page.status}", *(f"{name}: {field(page.headers, name)}" for name in COMPARED_HEADERS)]


def _unordered(page: Page) -> list[bytes]:
    body = page.body
    found = frameworks.timeless_pieces(field(page.headers, "content-type"), body)
    return sorted(re.split(rb"[<>;\n]", body) if found is None else found)


def _lines(gone: list[str], new: list[str]) -> list[str]:
    # A long paragraph may differ only near its end.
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
