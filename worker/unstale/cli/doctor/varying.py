"""Regular expressions for `ignore_text`, from two renders that differ only in times, counts and ids."""

import re

from unstale.config.ignored_text import compile_ignored_text
from unstale.reader.comparison import Ignored, is_same, pieces
from unstale.reader.page import Page

MAX_PATTERNS = 5
MAX_PIECE = 2000  # characters of one tag or run of text
CONTEXT = 24  # characters before the text, so that a pattern hides no other number of the page

# A word that may be a number, an id, or a part of a date.
_WORD = re.compile(
    r"((?<![\w-])(?:[\w-]*\d[\w-]*|[\w-]{16,}|[AP]M|[ap](?=\.m\.)"
    r"|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6})(?![\w-]))"
)
_ANY_WORD = r"[\w-]+"
_SPECIAL = re.compile(r"[.^$*+?{}\[\]\\|()]")


def varying_text(one: Page, other: Page, ignored: Ignored) -> list[str]:
    """Patterns for the text that differs between two renders. Empty if they differ in any other way."""
    ours, theirs = pieces(one, ignored), pieces(other, ignored)
    if len(ours) != len(theirs):
        return []
    patterns: dict[str, None] = {}
    for at, (piece, counterpart) in enumerate(zip(ours, theirs, strict=True)):
        if piece == counterpart:
            continue
        pattern = _pattern(ours[at - 1] if at else "", piece, counterpart)
        if not pattern:
            return []
        patterns[pattern] = None
    try:
        compiled = compile_ignored_text(tuple(patterns))
    except ValueError:
        return []
    return (
        list(patterns) if len(patterns) <= MAX_PATTERNS and is_same(one, other, [*ignored, *compiled]) else []
    )


def are_times(patterns: list[str]) -> bool:
    return bool(patterns) and all(f"{_ANY_WORD}:{_ANY_WORD}" in pattern for pattern in patterns)


def differ_in_a_form(one: Page, other: Page, ignored: Ignored) -> bool:
    """Whether an <input> differs between the renders. Its value may be meant for one visitor alone."""
    ours, theirs = ({p for p in pieces(page, ignored) if p[:6].lower() == "<input"} for page in (one, other))
    return ours != theirs


def _pattern(before: str, piece: str, counterpart: str) -> str | None:
    if max(len(piece), len(counterpart)) > MAX_PIECE:
        return None
    # Split by a group, the text at even places is fixed, and the words are at odd ones.
    ours, theirs = _WORD.split(piece), _WORD.split(counterpart)
    if ours[::2] != theirs[::2]:
        return None
    differing = [at for at in range(1, len(ours), 2) if ours[at] != theirs[at]]
    first, last = differing[0], differing[-1]
    # Take in the neighbouring words too: only a time's seconds differ now, but its hour and date will later.
    while first > 1 and len(ours[first - 1]) <= 2:
        first -= 2
    while last < len(ours) - 2 and len(ours[last + 1]) <= 2:
        last += 2
    lead = _WORD.split("".join(ours[:first]))[-1]
    lead = (before + lead if first == 1 else lead)[-CONTEXT:]
    lead = lead.rpartition("\n")[2].lstrip()
    parts = [_escaped(ours[at]) if at % 2 == 0 else _ANY_WORD for at in range(first, last + 1)]
    pattern = _escaped(lead) + "".join(parts)
    return pattern if lead and pattern.isprintable() else None


def _escaped(text: str) -> str:
    """`re.escape` would escape spaces and hyphens too, which is harder to read."""
    return _SPECIAL.sub(r"\\\g<0>", text)
