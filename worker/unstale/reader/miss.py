"""A visitor waits for a render from the key, and gets it only if it is right for them."""

from collections.abc import Callable

from msgspec.structs import replace

from unstale.reader.context import Context
from unstale.reader.exchange import KeyedRender, Outcome
from unstale.reader.history import Cached, History, amend
from unstale.reader.key import Key
from unstale.reader.messages import Reply, cache_status, field
from unstale.reader.page import Page, serve, shared_headers
from unstale.reader.visitor import Names, Visitor
from unstale.reasons import Bypass, Reason
from unstale.store.operation import Operation
from unstale.store.pages import Lease

# Of a page that was not stored: the fault is the cache's, and the page is as good as any.
_STILL_GOOD = (Reason.OVERTAKEN, Reason.UNAVAILABLE)
# The site is down or overloaded. To ask it again would add to that, and double the visitor's wait.
_OUTAGES = (502, 503, 504)


def suits(
    visitor: Visitor,
    key: Key,
    history: History,
    status: int,
    vary: tuple[str, ...],
    traits: Names,
    cookies: Names,
) -> bool:
    """Whether a render from the key, which looked up those traits and cookies, is right for the visitor."""
    if visitor.is_key:
        return True
    if visitor.cookie_among(cookies) or visitor.loses_parameters(status):
        return False
    if vary and not visitor.agrees_with(key, vary):
        return False
    if traits is not None and visitor.traits.keys().isdisjoint(traits):
        return True
    return history.suits(key, visitor.kind(history.joined, traits, status))


def page_suits(visitor: Visitor, key: Key, history: History, page: Page) -> bool:
    return suits(visitor, key, history, page.status, page.vary, page.traits, page.cookies)


def give_up_comparing(key: Key) -> Operation[History]:
    """A page that changes during every render cannot be checked, so its key has to hold the kind."""
    return amend(key, lambda history: replace(history, unsteady=True))


class Miss(KeyedRender):
    def __init__(
        self,
        context: Context,
        cached: Cached,
        lease: Lease,
        visitor: Visitor,
        look_again: Callable[[Visitor], Operation[Outcome]],
    ) -> None:
        super().__init__(context, context.render(cached.key), lease)
        self._visitor, self._history, self._look_again = visitor, cached.history, look_again

    @property
    def discarded(self) -> bool:
        return super().discarded and not self._shows_outage()

    def passes_on(self, error: Exception) -> bool:
        stalled = isinstance(error, TimeoutError) and not self.render.ended
        return self.replied or (stalled and self._suits_so_far())

    def after(self) -> Operation[Outcome]:
        refusal, self._visitor.waited = self.refusal, True
        if self.replied:
            return None
        return refusal or (yield from self._look_again(self._visitor))

    def _conclude(self) -> Operation[None]:
        yield from super()._conclude()
        self._history, page = self.history or self._history, self.render.page
        overtaken = self.refusal and self.refusal.reason == Reason.OVERTAKEN
        if overtaken and page and not page_suits(self._visitor, self._key, self._history, page):
            self._history = yield from give_up_comparing(self._key)

    def _reply(self, body: bytes | bytearray) -> Reply | None:
        render, request, refusal = self.render, self._visitor.request, self.refusal
        route, reply = self._key.target.route, None
        if self._shows_outage():
            reply = Reply(
                render.status, [*render.headers, cache_status(Bypass(Reason.ERROR), "miss")], bytes(body)
            )
        elif not render.ended:
            if request.method == "GET" and self._suits_so_far():
                headers = [*shared_headers(route, render.headers), ("cache-status", "unstale; fwd=miss")]
                reply = Reply(render.status, headers, bytes(body))
        elif refusal and refusal.reason not in _STILL_GOOD:
            return None
        elif render.page and page_suits(self._visitor, self._key, self._history, render.page):
            label = cache_status(refusal, "miss")[1] if refusal else "unstale; fwd=miss; stored"
            reply = serve(render.page, request, label)
        if reply:
            self.count(refusal)
        return reply

    def _shows_outage(self) -> bool:
        """Unless the site may have let this visitor in, as one that is closed lets in its staff."""
        render = self.render
        return (
            render.status in _OUTAGES
            and self._visitor.request.method == "GET"
            and not field(render.headers, "set-cookie")
            and not (render.log and render.log.address)
            and self._suits_so_far()
        )

    def _suits_so_far(self) -> bool:
        """For an unfinished render. It may yet look up whatever the last one did, or a session."""
        render, history = self.render, self._history
        if render.tokens or self._visitor.unknown_cookie:
            return False
        traits, cookies = (
            _union(render.traits_read, history.traits),
            _union(render.cookies_read, history.cookies),
        )
        return suits(self._visitor, self._key, history, render.status, render.vary, traits, cookies)


def _union(first: Names, second: Names) -> Names:
    return None if first is None or second is None else {*first, *second}
