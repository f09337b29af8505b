"""Decides what one visitor gets: a stored page, a render from the key, or the site's own answer."""

import time

from unstale.reader.context import Context
from unstale.reader.exchange import Outcome
from unstale.reader.history import Cached, decode_history, kind_token
from unstale.reader.key import Key
from unstale.reader.leases import MAX_RENDER_SECONDS, Patience
from unstale.reader.messages import Reply, cache_status
from unstale.reader.miss import Miss, give_up_comparing, page_suits
from unstale.reader.page import Page, decode_page, serve
from unstale.reader.recent import Recent
from unstale.reader.spot_check import FirstCheck, PageCheck
from unstale.reader.visitor import Joined, Visitor
from unstale.reasons import Bypass, Reason
from unstale.store import pages
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Denial, Lease, Stored

MAX_REMEMBERED = 20_000
MAX_HOT_BYTES = 16 * 2**20
_KEY_BYTES = 4000  # about what a hot page's key and headers take as objects
_DUE = "due"  # the name of the check that all kinds of visitor share


class Lookup:
    def __init__(self, context: Context) -> None:
        self._context = context
        # What was last in each URL's key, so that a hit takes one round trip. A wrong guess costs another.
        self._guesses: dict[str, Joined] = {}
        self._hot = Recent[Cached](MAX_HOT_BYTES)

    def answer(self, visitor: Visitor) -> Operation[Outcome]:
        patience = None
        try:
            while not isinstance(cached := (yield from self._find(visitor)), Bypass):
                key, history, stored, page = cached
                if refusal := _obstacle(visitor, cached):
                    return refusal
                check = ""
                if stored and page:
                    if not page_suits(visitor, key, history, page):
                        check = kind_token(key, visitor.kind(history.joined, page.traits, page.status))
                    elif time.time() >= stored.due:
                        check = _DUE
                    else:
                        return (yield from _hit(self._context, visitor, key, stored, page))
                patience = patience or Patience()
                found = yield from self._lease(visitor, cached, check, patience)
                if not isinstance(found, Denial):
                    return found
                if found.reason == "busy" and check == _DUE and stored and page:
                    return (yield from _hit(self._context, visitor, key, stored, page))
                if found.reason not in ("busy", "stored") or (
                    found.reason == "stored" and not patience.left()
                ):
                    if found.reason == "too-many-variants":
                        names = [name for name, _ in key.variant.headers]
                        yield from self._context.remind(key.target.route, Reason.TOO_MANY_VARIANTS, names)
                    return found.refusal
                yield from patience.wait(found)
        except Unavailable as error:
            return Bypass(Reason.UNAVAILABLE, str(error))
        return cached

    def _find(self, visitor: Visitor) -> Operation[Cached | Bypass]:
        url = visitor.target.text
        joined = self._guesses.get(url, {})
        varied: dict[str, bool] = {}
        key = visitor.key(joined)
        while not isinstance(key, Bypass):
            cached = self._hot.get(key.address.name)
            if not (cached and cached.stored and (yield from pages.is_unchanged(key.address, cached.stored))):
                cached = yield from self._fetch(key)
            history, page = cached.history, cached.page
            if page and page.vary:  # in case the history is lost
                varied |= dict.fromkeys(page.vary, True)
            if (wanted := {**history.in_key(), **varied} if varied else history.in_key()) != joined:
                if len(self._guesses) >= MAX_REMEMBERED:
                    self._guesses.clear()
                joined = self._guesses[url] = wanted
                guessed, key = key, visitor.key(joined)
                if isinstance(key, Bypass) or key.variant != guessed.variant:
                    continue
            return cached if cached.key is key else cached._replace(key=key)
        self._guesses.pop(url, None)
        return key

    def _fetch(self, key: Key) -> Operation[Cached]:
        self._hot.drop(key.address.name)
        stored, encoded = yield from pages.look_up(key.address)
        history = decode_history(encoded, key.variant.release)
        if not stored:
            return Cached(key, history, None, None)
        size = len(stored.content) + 2 * len(encoded or b"") + _KEY_BYTES
        cached = Cached(key, history, stored._replace(content=memoryview(b"")), decode_page(stored.content))
        return self._hot.put(key.address.name, cached, size)

    def _lease(
        self, visitor: Visitor, cached: Cached, check: str, patience: Patience
    ) -> Operation[Outcome | Denial]:
        key, page, keyed = cached.key, cached.page, _is_keyed(visitor, cached)
        if not keyed and visitor.request.method == "HEAD":
            return Bypass(Reason.HEAD)
        waits = patience.left(new_url=not (keyed or page)) and (bool(check) or not visitor.waited)
        lease = yield from pages.lease(
            key.address, exclusive=waits, check=check or None, asked=patience.asked
        )
        if isinstance(lease, Stored):
            return (yield from _share(self._context, visitor, cached, decode_page(lease.content)))
        if not isinstance(lease, Lease):
            return lease
        latest = (yield from self._find(visitor)) if waits and not keyed else cached
        if latest is not cached and _state(latest, visitor) != _state(cached, visitor):
            # Another reader has just finished this very check. If the render comes next, the lease is kept
            # for it: a crowd that handed it round would seem to its waiters like one renderer after another.
            if check or isinstance(latest, Bypass) or not _renders_next(visitor, latest, key):
                yield from pages.release(lease)
                return Denial("stored")
            cached, keyed = latest, True
        self._context.keeper.keep(lease, MAX_RENDER_SECONDS)  # at once: preparing a render may take a while
        if keyed:
            return Miss(self._context, cached, lease, visitor, self.answer)
        return (PageCheck if page else FirstCheck)(self._context, cached, lease, visitor)


def _is_keyed(visitor: Visitor, cached: Cached) -> bool:
    """Whether the page is to be rendered from its key, with no check first."""
    plain = visitor.key(cached.history.joined)
    return (
        not (cached.page or visitor.waited)
        and isinstance(plain, Key)
        and (visitor.is_key or cached.history.knows(plain))
    )


def _renders_next(visitor: Visitor, cached: Cached, leased: Key) -> bool:
    return (
        cached.key.variant == leased.variant and not _obstacle(visitor, cached) and _is_keyed(visitor, cached)
    )


def _state(cached: Cached | Bypass, visitor: Visitor) -> object:
    """All that decides whether the visitor needs a check."""
    if isinstance(cached, Bypass):
        return None
    key, history, stored, page = cached
    suited = page and page_suits(visitor, key, history, page)
    return key.variant, history.knows(key), stored and (stored.id, stored.due), suited


def _obstacle(visitor: Visitor, cached: Cached) -> Bypass | None:
    history, page = cached.history, cached.page
    if cookie := visitor.cookie_among(page.cookies if page else history.cookies):
        return Bypass(Reason.COOKIE, cookie)
    if history.barred_until and history.barred_until > time.time():
        return Bypass(Reason.REQUEST_MATTERS)
    return Bypass(Reason.REDIRECT) if page and visitor.loses_parameters(page.status) else None


def _hit(
    context: Context, visitor: Visitor, key: Key, stored: Stored, page: Page
) -> Operation[Reply | Bypass]:
    if stored.unread:
        yield from pages.mark_read(key.address)
    if not (reply := serve(page, visitor.request, "unstale; hit")):
        return Bypass(Reason.CSRF, "this process cannot make a token")
    context.tally.hit(key.target.route)
    return reply


def _share(context: Context, visitor: Visitor, cached: Cached, page: Page) -> Operation[Reply | Bypass]:
    """The page changes too often to be stored, but this render of it began after the visitor had asked."""
    key, history, overtaken = cached.key, cached.history, Bypass(Reason.OVERTAKEN)
    if not page_suits(visitor, key, history, page):
        history = yield from give_up_comparing(key)
    label = cache_status(overtaken, "miss")[1]
    if not (reply := page_suits(visitor, key, history, page) and serve(page, visitor.request, label)):
        return overtaken
    context.tally.count("miss", key.target, key.address.host, overtaken)
    return reply
