"""A page's life is how long it is served before it is revalidated, which means rendered again.

Commits drop a page at once. The life bounds what no commit tells of, such as a file or the clock.

| The render | Its page lives for |
|---|---|
| Has no page to be compared with: it is the first, or follows a commit or a release | The short life |
| Is the same as the page before it | Eight times that page's life, or what the URL had earned, if more |
| Differs, and no commit explains it | The short life, and the URL has earned nothing. It is reported |

The short life is `max_staleness`. The comparison decides only the life: the new page is stored either way.
A change counts as explained if the worker does not catch up in time to tell. A page with a known untracked
input never gets more than the short life, unless its route may lag: it then lives for its whole `ttl`.
"""

import math
import re
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.reader.comparison import is_same, pieces, staleness
from unstale.reader.history import read_history
from unstale.reader.key import FRAGMENT_HOST, Key
from unstale.reader.machine import Copy
from unstale.reader.messages import Headers
from unstale.reader.page import Page
from unstale.reader.render import Render
from unstale.reader.response import lifetime, stale_if_error
from unstale.reasons import Bypass, Reason
from unstale.recording import Dependencies
from unstale.recording.dependencies import SHORT_TTL
from unstale.store import inbox, pages
from unstale.store.operation import Operation
from unstale.store.pages import Refresh, Stored
from unstale.store.plans import leave_doubt
from unstale.store.scripts import MAX_UNREAD

GROWTH = 8
EARLY_SHARE = 0.2  # of its life, which a page has left when its refresh is queued
SYNC_SECONDS = 1.0  # for the worker to apply a commit that may explain a change

# A link to S3, Google Cloud Storage, CloudFront or Azure that works only for a while. It may stand in JSON,
# or in the query of another link, as with an image that Next.js resizes.
_SIGNED_URL = re.compile(
    rb"X-(?:Amz|Goog)-Expires(?:=|%3D)\d|Expires(?:=|%3D)\d{10}(?!\d)|Key-Pair-Id(?:=|%3D)"
    rb"|(?:[?&;]se=|\\u0026se=|%26se%3D)\d{4}-\d\d-\d\d"
)


class Life(NamedTuple):
    seconds: float
    is_growing: bool = False  # so the page is worth several refreshes that no visitor reads
    has_changed: bool = False  # from the page before it, and no commit explains that
    earned: float | None = None  # what the URL's history is to say from now on, if that changes


class Limits(NamedTuple):
    """Two limits on a page's life, in seconds."""

    allowed: float  # by the response's own max-age or the like, if it has one
    ttl: float  # how long Redis keeps the page. Only its stale-if-error makes this exceed `allowed`


def next_life(config: Map, key: Key, page: Page, before: Copy | None, limits: Limits) -> Operation[Life]:
    """The life of a new page, by the table above. `before` is the page that it replaces."""
    route, short, longest = key.target.route, config.short_life, min(limits)
    if route.may_lag:
        return Life(limits.allowed, is_growing=not before)
    # The limit is no longer than the short life, so no comparison could lengthen this page's life.
    if longest <= short:
        return Life(longest)
    if not before:
        return Life(short, is_growing=True)
    if is_same(before.page, page, route.ignore_text):
        if before.stored.is_in_doubt:  # the old page may be only a moment old, so being equal proves nothing
            return Life(before.stored.life, is_growing=True)
        earned = (yield from read_history(key)).earned_life
        longer = min(max(GROWTH * before.stored.life, earned), longest)
        return Life(longer, is_growing=before.stored.life < longest, earned=longer)
    if (yield from report_if_unexplained(config, key, before, pieces(page, route.ignore_text))):
        return Life(short, has_changed=True, earned=0)
    return Life(short, is_growing=True)


def plan_refresh(
    config: Map, render: Render, life: Life, ttl: float, within: float, unread: int
) -> Refresh | None:
    """When the worker is to render the page again. None if it never is.

    `within` is the time until the first moment ahead that the render read, where the page ends too.
    """
    route = render.key.target.route
    writes = bool(render.log and render.log.shapes("write"))  # such as a count of views
    if not config.background_renders or writes or render.key.address.host == FRAGMENT_HOST:
        return None
    lasts, took = min(life.seconds, ttl), render.seconds
    early = min(lasts * EARLY_SHARE + 2 * took, lasts / 2)
    # A page whose life is not growing would need refreshes at this rate for ever. So it gets only one that no
    # visitor reads.
    is_last_until_read = unread > 0 and not life.is_growing
    return Refresh(
        after_drop=route.on_change == "render",
        unread=MAX_UNREAD if is_last_until_read else unread,
        render_seconds=took,
        # A page that ends at `within` gets no early refresh, since the new page would end at the same moment.
        # It is refreshed once it has expired.
        due=lasts - early if lasts <= within else None,
        sample_after=None if route.may_lag else config.short_life,
    )


def report_if_unexplained(config: Map, key: Key, before: Copy, now: list[str]) -> Operation[bool]:
    """For a page that has changed: tells the worker, and returns True, if no commit explains the change.

    A commit would drop the old page. So wait for the worker to catch up, and see whether that is still there.
    """
    if not (yield from inbox.wait_until_fresh(SYNC_SECONDS)):
        return False
    current = yield from pages.get(key.address)
    if not current or current.id != before.stored.id:
        return False
    route = key.target.route
    difference = staleness(pieces(before.page, route.ignore_text), [now])
    yield from inbox.post(inbox.Notice(route.id, Reason.MISSED_INPUT, [key.url, *difference]))
    yield from doubt_route(config, route, before.stored)
    return True


def doubt_route(config: Map, route: Route, stale: Stored) -> Operation[None]:
    """Ends the lives of a route's pages if one with a long life proved stale, since the others may be too."""
    # Skip a page that was already in doubt. Ending the lives again would hit the pages that were just
    # replaced.
    if stale.life > config.short_life and not stale.is_in_doubt:
        yield from pages.end_lives(route)


def has_signed_url(body: bytes | bytearray, headers: Headers) -> bool:
    return bool(_SIGNED_URL.search(body) or _SIGNED_URL.search(ascii(headers).encode()))


def read_limits(config: Map, render: Render, found: Dependencies) -> Operation[Limits]:
    route, headers, ttl = render.key.target.route, render.binding_headers, found.ttl
    if has_signed_url(render.body, render.headers) and not route.trusts_signatures:
        ttl = min(ttl, SHORT_TTL, config.short_life)
        yield from leave_doubt(render.key.address, Bypass(Reason.SIGNATURE, "a signed link"), ttl)
    # A `ttl` in the map wins over the response's own lifetime.
    allowed = math.inf if route.sets_ttl else max(lifetime(route, headers), 0.001)
    return Limits(allowed, ttl=min(ttl, allowed + stale_if_error(headers)))
