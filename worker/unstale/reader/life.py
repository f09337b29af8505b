"""A page's life is how long it is served before it is revalidated, which means rendered again.

Commits drop a page at once. The life bounds what no commit tells of, such as a file or the clock.

| The render | Its page lives for |
|---|---|
| Has no page to be compared with: it is the first, or follows a commit or a release | The short life |
| Is the same as the page before it | Eight times that page's life, or what the URL had earned, if more |
| Differs, and no commit explains it | The short life, and the URL has earned nothing. It is reported |

The short life is `max_staleness`. The comparison decides only the life: the new page is stored either way.
"""

import math
import re
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.reader.comparison import is_same, pieces, staleness
from unstale.reader.history import read_history
from unstale.reader.key import Key
from unstale.reader.machine import Copy
from unstale.reader.page import Page
from unstale.reader.render import Render
from unstale.reader.response import lifetime
from unstale.reasons import Bypass, Reason
from unstale.store import inbox, pages
from unstale.store.operation import Operation
from unstale.store.pages import Stored
from unstale.store.plans import leave_doubt

GROWTH = 8
SYNC_SECONDS = 1.0  # for the worker to apply a commit that may explain a change

# A link to S3, Google Cloud Storage, CloudFront or Azure that works only for a while.
_SIGNED_URL = re.compile(rb"X-(?:Amz|Goog)-Expires=\d|Expires=\d{10}(?:&|\\u0026)|[?&;]se=\d{4}-\d\d-\d\d")


class Life(NamedTuple):
    seconds: float
    earned: float | None = None  # what the URL's history is to say from now on, if that changes


def next_life(config: Map, key: Key, page: Page, before: Copy | None, ttl: float) -> Operation[Life]:
    """`before` is the page that this one replaces, and `ttl` the longest that Redis will keep this one."""
    route, short = key.target.route, config.short_life
    if "unseen" in route.accept:
        return Life(math.inf)
    # With a `ttl` so short, the page is known to read something that changes, and has nothing to earn.
    if not before or ttl <= short:
        return Life(short)
    if is_same(before.page, page):
        earned = (yield from read_history(key)).earned_life
        longer = min(max(GROWTH * before.stored.life, earned), route.ttl)
        return Life(longer, earned=longer)
    is_unexplained = yield from report_if_unexplained(config, key, before, pieces(page))
    return Life(short, earned=0 if is_unexplained else None)


def report_if_unexplained(config: Map, key: Key, before: Copy, now: list[str]) -> Operation[bool]:
    """A page has changed. If it is still in Redis once the worker has caught up, no commit explains that."""
    if not (yield from inbox.wait_until_fresh(SYNC_SECONDS)):
        return False
    current = yield from pages.get(key.address)
    if not current or current.id != before.stored.id:
        return False
    route = key.target.route
    difference = staleness(pieces(before.page), [now])
    yield from inbox.post(inbox.Notice(route.id, Reason.MISSED_INPUT, [key.url, *difference]))
    yield from doubt_route(config, route, before.stored)
    return True


def doubt_route(config: Map, route: Route, stale: Stored) -> Operation[None]:
    """If a page that had earned a long life was stale, the others of its route may be. Their lives end."""
    if stale.life > config.short_life:
        yield from pages.end_lives(route)


def longest_ttl(config: Map, render: Render) -> Operation[float]:
    """The longest that the response itself lets the page be kept."""
    route = render.key.target.route
    ttl = math.inf if route.sets_ttl else max(lifetime(route, render.binding_headers), 0.001)
    has_signed_url = _SIGNED_URL.search(render.body) or _SIGNED_URL.search(ascii(render.headers).encode())
    if has_signed_url and "unseen" not in route.accept:
        ttl = min(ttl, config.short_life)
        yield from leave_doubt(render.key.address, Bypass(Reason.SIGNATURE, "a signed link"), ttl)
    return ttl
