"""The states of one request, and the step from each to the next. Nothing here does any I/O.

    start ─→ Fetch ── a live page suits the visitor ───────────────────────────────────→ Serve
              │ ↑ ↺ the URL's renders look up more headers than this key holds
              │ └────────────────────────────────────────────────────── Wait
              │ no page, or its life has ended                           ↑
              ↓                                                          │
            TakeLease ── another reader is rendering it, or just has ────┘
              │
              ├─ the render that they waited for could not be stored, but is new enough → Serve
              │
              ├─ the key is new ───→ RunForVisitor    They get that response. The key becomes known.
              │
              └─ the key is known ─→ RunForKey        Its page is stored, if it can be.
                                       ├─ it suits them, and is a page ────────────────→ Serve
                                       ├─ it suits them, and is a stream or no page ───→ Relay
                                       ├─ it does not suit them ───────────────────────→ Bypass
                                       └─ it ceased to suit them during a Relay ───────→ Resume

Start, Fetch and TakeLease can also end in Bypass, where the site gets the request untouched. A visitor
bypasses who has a cookie or a click id that the page looks up, and all do if Redis grants no lease. After a
response that could not be stored it grants none for the key, for a second if that was an error and otherwise
for ten: a hit-for-pass.

A page whose life has ended is the visitor's fallback. If the site fails, or has just failed, TakeLease and
RunForKey end in FallBack, which serves that page. With no worker to confirm the cache, a page is a fallback
only by its own `stale-if-error`, and RunForVisitor then tries the site for each request.

A render suits a visitor if it found, in all that it looked up, just what their own request holds. So the site
runs once for a request, or not at all. It runs twice only when a render from the key looks up something new,
or may have used the client's address, which no key holds.

Each state says what is to be done, and which event comes of that. `serve.py` does it up to the point where
the site must run, and `delivery.py` from there on.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from unstale.reader.history import History
from unstale.reader.key import FRAGMENT_HOST, Key
from unstale.reader.lookups import Lookups
from unstale.reader.page import Page
from unstale.reader.request import Visitor
from unstale.reasons import Bypass, Reason
from unstale.store.pages import Denial, Lease, Stored

MAX_WAIT_SECONDS = 10.0
# A URL's first request and its first render are two renderers. A third means that one has died, or that the
# page is not settling. To wait behind a fourth would be to queue.
MAX_RENDERERS = 3
# If a key is still new after one request, its responses cannot be stored, so there is nothing to wait for.
MAX_RENDERERS_OF_NEW_KEY = 1


class Copy(NamedTuple):
    """A page in Redis."""

    page: Page
    stored: Stored  # what the store keeps beside it, such as when its life ends


class Coalescing(NamedTuple):
    """How one request has waited for other readers' renders so far."""

    turns: int = 0
    renderers: frozenset[str] = frozenset()
    since: int = 0  # when it first met another renderer, in microseconds by Redis's clock
    is_over: bool = False  # it has waited long enough


# The states


@dataclass(slots=True)
class Fetch:
    """Fetch the key's page and the URL's history from Redis. The event is `Found`."""

    key: Key
    lookups: Lookups  # from which the key was made
    coalescing: Coalescing
    is_guess: bool = False  # those lookups are only what this process remembers of the URL


@dataclass(slots=True)
class TakeLease:
    """Ask Redis for the right to render. The event is `Granted`, `Shared`, `Unconfirmed` or a `Denial`."""

    fetch: Fetch
    before: Copy | None  # the key's page, if it has one whose life has ended
    fallback: Page | None  # that page, if it may stand in for an error
    is_known: bool
    exclusive: bool  # if False, it takes no lock and does not wait for other renderers


@dataclass(slots=True)
class Wait:
    """Sleep. The event is None."""

    seconds: float
    then: Fetch


@dataclass(slots=True)
class RunForVisitor:
    """Give the site the visitor's own request, and the visitor its response. Only its lookups are kept.

    Each event is `Progress`.
    """

    key: Key
    lease: Lease | None  # none if it runs only to see whether the fallback is needed
    before: Copy | None = None
    fallback: Page | None = None


@dataclass(slots=True)
class RunForKey:
    """Give the site the key alone, and send the visitor nothing yet. Each event is `Progress`."""

    key: Key
    lease: Lease | None  # none only for a worker's render that is not to be stored
    before: Copy | None = None  # the page that it is to replace
    fallback: Page | None = None
    interrupted: bool = False  # the visitor has been sent its start, and then it ceased to suit them


@dataclass(slots=True)
class Relay:
    """Send the visitor the key's response as it comes. Each event is `Progress`."""

    run: RunForKey


@dataclass(slots=True)
class Resume:
    """Give the site the visitor's own request, and send them what follows the start that they have."""

    key: Key


@dataclass(slots=True)
class Serve:
    """Send the visitor a whole page."""

    key: Key
    page: Page
    not_stored: Bypass | None = None  # if it is a miss, and its page could not be stored
    stored: Stored | None = None  # if it is a hit


@dataclass(slots=True)
class FallBack:
    """Send the visitor a page whose life has ended, since the site cannot give a newer one."""

    page: Page


State = Fetch | TakeLease | Wait | RunForVisitor | RunForKey | Relay | Resume | Serve | FallBack | Bypass


# The events


class Found(NamedTuple):
    history: History
    copy: Copy | None
    now: float


class Granted(NamedTuple):
    lease: Lease
    history: History  # as it is now


class Shared(NamedTuple):
    """Another reader's page, which a commit kept from being stored. It began after this visitor asked."""

    page: Page


class Unconfirmed(NamedTuple):
    """No worker has confirmed the cache lately. The key has a page with a `stale-if-error`."""

    copy: Copy
    stale_seconds: float  # since it was last known to be fresh


class Progress(NamedTuple):
    """A run of the site, as far as it has come."""

    lookups: Lookups
    suits_no_one: Bypass | None = None  # the render used something personal, such as the client's address
    worth_waiting: bool = False  # for the rest of a body of known length, or for an agent's log
    page: Page | None = None  # once it is whole, if its response may be shared
    not_stored: Bypass | None = None  # as soon as that is certain
    has_failed: bool = False  # the site gave a 5xx or a 429, or no whole answer


Event = Found | Granted | Shared | Unconfirmed | Denial | Progress | None


def start(visitor: Visitor, guess: Lookups | None = None, *, may_wait: bool = True) -> State:
    """`guess` is what this process last made the URL's keys from. It saves a round trip when it is right."""
    if bypass := visitor.bypass_for(visitor.presumed):
        return bypass
    coalescing = _NOT_YET if may_wait else Coalescing(is_over=True)
    if guess and isinstance(key := visitor.key(guess), Key):
        return Fetch(key, guess, coalescing, is_guess=True)
    return _fetch_for(visitor, visitor.presumed, coalescing)


def step(visitor: Visitor, state: State, event: Event) -> State:
    match state, event:
        case Fetch(), Found():
            return _after_fetch(visitor, state, event)
        case TakeLease(), Granted():
            return _after_grant(visitor, state, event)
        case TakeLease(), Shared():
            return _after_sharing(visitor, state.fetch.key, event.page)
        case TakeLease(), Denial():
            return _after_denial(state, event)
        case TakeLease(), Unconfirmed():
            return _after_unconfirmed(visitor, state.fetch.key, event)
        case Wait(), None:
            return state.then
        case RunForVisitor(), Progress():
            return FallBack(state.fallback) if state.fallback and event.has_failed else state
        case RunForKey(), Progress():
            return _while_holding_back(visitor, state, event)
        case Relay(), Progress():
            return _while_relaying(visitor, state, event)
    raise ValueError(f"{type(event).__name__} cannot follow {type(state).__name__}")


_NOT_YET = Coalescing()


def _fetch_for(visitor: Visitor, lookups: Lookups, coalescing: Coalescing) -> State:
    key = visitor.key(lookups)
    return key if isinstance(key, Bypass) else Fetch(key, lookups, coalescing)


def _after_fetch(visitor: Visitor, state: Fetch, found: Found) -> State:
    key, copy = state.key, found.copy
    if copy and found.now < copy.stored.ends and visitor.agrees_with(key, copy.page.lookups):
        return visitor.bypass_for(copy.page.lookups) or Serve(key, copy.page, stored=copy.stored)

    # There is no hit under this key. It may be the wrong one, so make it again from all that is known.
    lookups = found.history.lookups.union(visitor.presumed if state.is_guess else state.lookups)
    if copy:
        lookups = lookups.union(copy.page.lookups)
    again = _fetch_for(visitor, lookups, state.coalescing)
    if not isinstance(again, Fetch) or again.key.variant != key.variant:
        return again
    return visitor.bypass_for(lookups) or _after_miss(visitor, again, found)


def _after_miss(visitor: Visitor, fetch: Fetch, found: Found) -> State:
    """The key is the right one, and has no live page."""
    key, copy, coalescing = fetch.key, found.copy, fetch.coalescing
    is_fragment = visitor.host == FRAGMENT_HOST  # it has no request but its key, and so no first request
    fallback = copy.page if copy and _outlasts_errors(copy) and not is_fragment else None
    is_known = found.history.knows(key) or is_fragment or fallback is not None
    if not is_known and visitor.request.method == "HEAD":
        return Bypass(Reason.HEAD)
    most_renderers = MAX_RENDERERS if is_known else MAX_RENDERERS_OF_NEW_KEY
    waits = not coalescing.is_over and len(coalescing.renderers) <= most_renderers
    return TakeLease(fetch, copy, fallback, is_known=is_known, exclusive=waits)


def _outlasts_errors(copy: Copy) -> bool:
    """Whether the page may be a fallback. It may not if it, or its route, has changed with no commit."""
    return not (copy.page.is_unsteady or copy.stored.is_in_doubt)


def _after_grant(visitor: Visitor, state: TakeLease, granted: Granted) -> State:
    key, history = state.fetch.key, granted.history
    # Another visitor's first request may have ended between our fetch and our lease.
    has_become_known = history.knows(key) and not _misfit(visitor, key, history.lookups)
    if state.is_known or has_become_known:
        return RunForKey(key, granted.lease, state.before, state.fallback)
    return RunForVisitor(key, granted.lease, state.before)


def _after_sharing(visitor: Visitor, key: Key, page: Page) -> State:
    return _misfit(visitor, key, page.lookups) or Serve(key, page, not_stored=Bypass(Reason.OVERTAKEN))


def _after_unconfirmed(visitor: Visitor, key: Key, unconfirmed: Unconfirmed) -> State:
    page, stored = unconfirmed.copy
    is_too_old = unconfirmed.stale_seconds > stored.stale_if_error
    # The answer to a HEAD has no body, and would pass for one that broke off.
    if is_too_old or visitor.request.method == "HEAD" or _misfit(visitor, key, page.lookups):
        return Bypass(Reason.UNCONFIRMED)
    return RunForVisitor(key, lease=None, fallback=page)


def _after_denial(state: TakeLease, denial: Denial) -> State:
    """Decides between waiting, falling back and bypassing, when Redis has denied the lease.

    "busy" means that another reader is rendering, and "stored" that one just has: both are worth a wait.
    "failing" means that the site has just failed to render this page. Any other denial is a bypass.
    """
    if denial.reason == "failing" and state.fallback:
        return FallBack(state.fallback)
    fetch, so_far = state.fetch, state.fetch.coalescing
    if denial.reason not in ("busy", "stored") or so_far.is_over:
        return denial.bypass
    since = so_far.since or denial.time
    coalescing = Coalescing(
        turns=so_far.turns + 1,
        renderers=so_far.renderers | {denial.detail} if denial.reason == "busy" else so_far.renderers,
        since=since,
        is_over=denial.time - since > MAX_WAIT_SECONDS * 1e6,
    )
    if coalescing.is_over and denial.reason == "busy" and state.fallback:  # the site gives no answer
        return FallBack(state.fallback)
    seconds = min(0.005 * 1.5 ** min(so_far.turns, 10), 0.05)
    return Wait(seconds, then=replace(fetch, coalescing=coalescing))


def _while_holding_back(visitor: Visitor, state: RunForKey, progress: Progress) -> State:
    is_decided = bool(progress.page or progress.not_stored)
    if state.interrupted:
        return Resume(state.key) if is_decided else state
    if progress.has_failed and state.fallback:
        return FallBack(state.fallback)
    if progress.worth_waiting:
        return state
    if misfit := progress.suits_no_one or _misfit(visitor, state.key, progress.lookups):
        # The render goes on to its end, since its page is right for others and teaches the new lookup.
        return misfit if is_decided else state
    if progress.page:
        return Serve(state.key, progress.page, not_stored=progress.not_stored)
    if visitor.request.method == "HEAD" and not is_decided:
        return state
    return Relay(state)


def _while_relaying(visitor: Visitor, state: Relay, progress: Progress) -> State:
    if progress.suits_no_one or _misfit(visitor, state.run.key, progress.lookups):
        return _while_holding_back(visitor, replace(state.run, interrupted=True), progress)
    return state


def _misfit(visitor: Visitor, key: Key, lookups: Lookups) -> Bypass | None:
    """Why a render from the key, with these lookups, does not suit the visitor. None if it does."""
    if bypass := visitor.bypass_for(lookups):
        return bypass
    # If the render looked up a header of the visitor's that this key lacks, their own key is a new one.
    return None if visitor.agrees_with(key, lookups) else Bypass(Reason.NEW_URL)
