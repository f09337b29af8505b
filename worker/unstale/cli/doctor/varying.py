"""Regular expressions for `ignore_text`, from two renders that differ only in times, counts and ids."""

import re

from unstale.reader.comparison import pieces
from unstale.reader.page import Page

MAX_PATTERNS = 5
CONTEXT = 24  # characters before the text, so that a pattern hides no other number of the page

_WORD = re.compile(r"([A-Za-z\d_-]*\d[A-Za-z\d_-]*|[A-Za-z_-]{16,})")  # that may be a number or an id
_SPECIAL = re.compile(r"[.^$*+?{}\[\]\\|()]")


def varying_text(one: Page, other: Page) -> list[str]:
    """None of them if the renders differ in any other way."""
    ours, theirs = pieces(one), pieces(other)
    if len(ours) != len(theirs):
        return []
    patterns: dict[str, None] = {}
    for at, (piece, counterpart) in enumerate(zip(ours, theirs, strict=True)):
        if piece == counterpart:
            continue
        pattern = _pattern(ours[at - 1] if at else "", piece, counterpart)
        if not pattern or not re.search(pattern, one.body.decode(errors="replace")):  # it is in a header
            return []
        patterns[pattern] = None
    return list(patterns) if len(patterns) <= MAX_PATTERNS else []


def _pattern(before: str, piece: str, counterpart: str) -> str | None:
    # Split by a group, the text at even places is fixed, and the words are at odd ones.
    ours, theirs = _WORD.split(piece), _WORD.split(counterpart)
    if ours[::2] != theirs[::2]:
        return None
    differing = [at for at in range(1, len(ours), 2) if ours[at] != theirs[at]]
    first, last = differing[0], differing[-1]
    # The seconds of a time differ now, and its hours and date will later.
    while first > 1 and len(ours[first - 1]) <= 2:
        first -= 2
    while last < len(ours) - 2 and len(ours[last + 1]) <= 2:
        last += 2
    lead = _WORD.split(before + "".join(ours[:first]) + "\0")[-1].removesuffix("\0")[-CONTEXT:]
    lead = lead.rpartition("\n")[2].lstrip()
    parts = [_escaped(ours[at]) if at % 2 == 0 else r"[\w-]+" for at in range(first, last + 1)]
    pattern = _escaped(lead) + "".join(parts)
    return pattern if lead and pattern.isprintable() else None


def _escaped(text: str) -> str:
    """`re.escape` would escape spaces and hyphens too, which is harder to read."""
    return _SPECIAL.sub(r"\\\g<0>", text)
