"""A spot check passes a visitor's own request to the site, and gives them that response.

All that is kept of it is a digest, to compare with a render from the key.
"""

from msgspec.structs import replace

from unstale.reader.context import Context
from unstale.reader.exchange import Exchange, Outcome, next_due
from unstale.reader.history import MAX_SIGHTINGS, Cached, History, amend, kind_token
from unstale.reader.inquiry import Dispute, Inquiry
from unstale.reader.messages import Edits, Reply, cache_status, field
from unstale.reader.page import Page, accepts_gzip
from unstale.reader.response import forbids_sharing, without_lifetimes
from unstale.reader.visitor import ADDRESS, Visitor
from unstale.reasons import SKIP_SECONDS, Bypass, Reason
from unstale.store import inbox, pages
from unstale.store.operation import Operation
from unstale.store.pages import Lease

SYNC_SECONDS = 1.0
MANY_CHECKS = 25  # of one URL, all in vain, before `status` speaks of it
NEW_URL, NEW_KIND, DUE = "(new URL)", "(new kind of visitor)", "(due)"


class SpotCheck(Exchange):
    _lease: Lease

    def __init__(self, context: Context, cached: Cached, lease: Lease, visitor: Visitor) -> None:
        gzip = accepts_gzip(visitor.request)
        super().__init__(context, context.render(cached.key, own=True, gzip=gzip), lease)
        self._cached, self._visitor = cached, visitor
        # A 304, or an encoding that we cannot undo, would leave nothing to compare. A header that is named
        # in Connection would not reach the site, and would seem to make no difference.
        edits: Edits = dict.fromkeys(("if-none-match", "if-modified-since", "connection", "unstale-order"))
        self.edits = edits | {"accept-encoding": "gzip" if gzip else None}

    def _reply(self, body: bytes | bytearray) -> Reply:
        render, headers = self.render, self.render.headers
        why = self.refusal or Bypass(Reason.SPOT_CHECK, self._cause())
        if not (render.refusal or forbids_sharing(headers)) and why.reason != Reason.COOKIE:
            headers = without_lifetimes(headers, private=bool(field(headers, "set-cookie")))
        self.count(why)
        label = cache_status(why, "stale" if self._cached.page else "miss")
        return Reply(render.status, [*headers, label], bytes(body))

    def _cause(self) -> str:
        """For `status`. It names the headers or parameters that made the key a new one, if any did."""
        key, history, stored, _ = self._cached
        if stored:
            return DUE if self._began >= stored.due else NEW_KIND
        if key.variant.headers and (history.cleared or history.sightings):
            return ", ".join(name for name, _ in key.variant.headers)
        pairs = (pair.partition("=") for pair in key.target.text.partition("?")[2].split("&"))
        names = (name for name, equals, _ in pairs if equals and name not in key.target.route.query)
        return next((f"?{name}" for name in names), NEW_URL)

    def _is_personal(self) -> bool:
        """Whether the site found a cookie of the visitor's, so that the response says nothing of the page."""
        if cookie := self._visitor.cookie_among(self.render.cookies_read):
            self.refusal = Bypass(Reason.COOKIE, cookie)
        return bool(cookie)


class FirstCheck(SpotCheck):
    """With no page stored. Only if the response could have been stored is the key ever rendered."""

    def _conclude(self) -> Operation[None]:
        render, lease, page = self.render, self._lease, self.render.page
        if self._is_personal():
            yield from amend(self._key, lambda history: replace(history, cookies=render.cookies_read))
            return (yield from self._release())
        found = (
            (yield from render.recording.dependencies(lease)) if page and render.recording else self.refusal
        )
        if self._may_record_address():
            found = Bypass(Reason.ADDRESS, "it copies the address, and writes", SKIP_SECONDS)
        # The worker has the new statements by now, so the next render can be stored.
        if isinstance(found, Bypass) and found.reason != Reason.LEARNING:
            return (yield from self._give_up(found))
        assert page
        history = yield from amend(self._key, lambda history: self._sight(history.learn(page), page))
        yield from self._release()
        if len({seen.variant for seen in history.sightings}) == MAX_SIGHTINGS:
            # Not one that is there for a reading: a page may well be met by that many crawlers.
            keyed = self._visitor.keyed.keys() | history.in_key()
            names = [name for name, _ in self._key.variant.headers if name in keyed]
            yield from self._context.remind(self._key.target.route, Reason.TOO_MANY_VARIANTS, names)
        return None

    def _may_record_address(self) -> bool:
        """As a click tracker does. A render from the key would record a click from our fixed address."""
        log = self.render.page and self.render.log
        accepted = "address" in self._key.target.route.accept
        return bool(log and log.address_copied and log.shapes("write") and not accepted)

    def _sight(self, history: History, page: Page) -> History:
        key = self._visitor.key(history.joined)  # the response may have named more headers in Vary
        if isinstance(key, Bypass):
            return history
        return history.sight(key, self._visitor.kind(history.joined, page.traits, page.status), page.digests)


class PageCheck(SpotCheck):
    """Of a stored page that is due, or that has not met this kind of visitor."""

    at_key_url = True  # or a page that repeats its URL would differ by a click id, an escape or its scheme

    def __init__(self, context: Context, cached: Cached, lease: Lease, visitor: Visitor) -> None:
        super().__init__(context, cached, lease, visitor)
        _, history, stored, page = cached
        assert stored and page
        kind = visitor.kind(history.joined, page.traits, page.status)
        self._dispute = Dispute(visitor, kind, history, stored, page)
        self._replacing: Lease | None = None

    def after(self) -> Operation[Outcome]:
        yield from ()
        return Inquiry(self._context, self._key, self._replacing, self._dispute) if self._replacing else None

    def _conclude(self) -> Operation[None]:
        render, dispute = self.render, self._dispute
        if render.refusal and render.refusal.reason == Reason.ERROR:
            return (yield from self._give_up(render.refusal))
        if self._is_personal() or render.tells_nothing or self._renews_a_cookie():
            return (yield from self._release())
        due, dispute.sent = self._began >= dispute.stored.due, render.digests
        if not dispute.page.is_like(dispute.sent):
            yield from amend(self._key, lambda history: history.sight(self._key, dispute.kind, dispute.sent))
            yield from self._take_down(explain=not dispute.history.unsteady)
        else:
            yield from self._agree(due)
            if due and dispute.page.etag == dispute.sent.etag:
                due_next = next_due(dispute.stored.since, self._began, self._context.config.short_life)
                yield from pages.extend(self._key.address, dispute.stored, due_next)
            elif due:  # the order may be the stream's, or that of a list whose rows have changed
                yield from self._take_down(explain=False)
        return (yield from self._release())

    def _renews_a_cookie(self) -> bool:
        """As Django does for a malformed CSRF cookie. That is about this visitor, and not the page."""
        refusal = self.render.refusal
        return bool(
            refusal and refusal.reason == Reason.SET_COOKIE and refusal.detail in self._visitor.cookies
        )

    def _agree(self, due: bool) -> Operation[None]:
        kind = self._dispute.kind
        token = kind_token(self._key, kind)
        in_vain = not due and ADDRESS not in kind
        history = yield from amend(
            self._key,
            lambda history: replace(history.clear(token), unsteady=False, checks=history.checks + in_vain),
        )
        if in_vain and history.checks >= MANY_CHECKS and not history.joined:
            names = [name for name in kind if name == "accept-language" or "country" in name]
            yield from self._context.remind(self._key.target.route, Reason.NEEDLESS_CHECKS, names)

    def _take_down(self, *, explain: bool) -> Operation[None]:
        """If the page is still there once the worker has caught up, no commit explains the difference."""
        self._dispute.unexplained = explain and (yield from inbox.wait_until_fresh(SYNC_SECONDS))
        lease = yield from pages.lease(self._key.address, replacing=self._dispute.stored)
        self._replacing = lease if isinstance(lease, Lease) else None
