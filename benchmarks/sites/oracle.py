"""Judges a cache's responses by those that a copy of the site with no cache gave to the same requests."""

import math
import re
from typing import NamedTuple

BOUND = 30  # seconds: the default `max_staleness`

_SCRIPT = re.compile(r"<script.*?</script>", re.DOTALL)
_SEEN = re.compile(r'>([^<]+)|<a href="([^"]*)|<img ([^>]*)')


class Answer(NamedTuple):
    url: str
    shows: object
    received: float  # when
    edited: float  # when the last edit before it was committed


def shows(status, html):
    """The status, and the page's text, links and images.

    They are sorted, since Next.js streams a page's parts as they come, with "…" in the place of each.
    """
    pieces = ("".join(found).strip() for found in _SEEN.findall(_SCRIPT.sub("", html)))
    return status, *sorted(piece for piece in pieces if piece not in ("", "…"))


def stale_ages(answers, truths):
    """For each answer that differs from the truth, the seconds since an edit outdated it.

    A page is seen only when it is read. If several edits came between two reads, the last is blamed, which
    is to the cache's advantage. What was never true of its URL is infinitely old.
    """
    current, outdated = {}, {}
    for answer, truth in zip(answers, truths, strict=True):
        if (before := current.get(truth.url, truth.shows)) != truth.shows:
            outdated[truth.url, before] = answer.edited
        current[truth.url] = truth.shows
        if answer.shows != truth.shows:
            yield answer.received - outdated.get((answer.url, answer.shows), -math.inf)
