"""What a visitor is sent while the site runs. This steps the machine from where `serve.py` left it."""

import time

from unstale.reader.fills import Fill, send_page
from unstale.reader.machine import (
    FallBack,
    Progress,
    Relay,
    Resume,
    RunForKey,
    RunForVisitor,
    Serve,
    State,
    step,
)
from unstale.reader.messages import Part, Reply, cache_status, field
from unstale.reader.page import MAX_BODY, Page, reply_with, shared_headers
from unstale.reader.render import Render
from unstale.reader.request import Visitor
from unstale.reader.response import forbids_sharing, without_lifetimes
from unstale.reader.resume import SentSoFar
from unstale.reader.tally import Tally
from unstale.reasons import About, Bypass, Reason


class Delivery:
    def __init__(
        self,
        visitor: Visitor,
        state: RunForVisitor | RunForKey | Resume,
        render: Render,
        tally: Tally,
        sent: SentSoFar | None,
    ) -> None:
        self.visitor, self.sent = visitor, sent  # `sent` is None until the head of their response has gone
        self.state: State = state
        self._render, self._tally = render, tally
        self._held_back = bytearray()
        self._is_resuming = isinstance(state, Resume)  # this run finishes what an earlier one began
        self._awaits_count = False
        self._is_whole = False  # the visitor has all of their response
        # RFC 9211 says "stale" if there was a page whose life had ended.
        self._forward = "stale" if not isinstance(state, Resume) and state.before else "miss"

    @property
    def needs_no_more(self) -> bool:
        """Whether the visitor has no use for the rest of this response."""
        if isinstance(self.state, Bypass | FallBack):
            return True
        if isinstance(self.state, Resume) and not self._is_resuming:
            return True
        return self._is_whole and self.visitor.request.method == "HEAD"

    @property
    def time_limit(self) -> float | None:
        """Seconds until the site counts as giving no answer. None if there is no fallback to serve then."""
        render = self._render
        has_fallback = isinstance(self.state, RunForKey | RunForVisitor) and self.state.fallback
        # A site that has answered with something other than a page, such as a 403, has not failed.
        has_answered = self.sent or (render.is_decided and not render.has_failed)
        return render.deadline - time.monotonic() if has_fallback and not has_answered else None

    def take(self, part: bytes, more: bool, not_stored: Bypass | None) -> Reply | Part | None:
        """Takes a part of the site's body, and returns what to send the visitor now."""
        if self._is_whole or self.needs_no_more:
            return None
        self._held_back += part
        self.advance(more, not_stored)
        output = self._output(bytes(self._held_back), more, not_stored) if self._may_send(more) else None
        if not output:
            return None
        self._held_back.clear()
        self._is_whole = not output.more
        if isinstance(output, Reply):
            self.sent = SentSoFar(output.status)
        if self.sent and isinstance(self.state, Relay):
            self.sent.add(output.body)
        return output

    def advance(self, more: bool, not_stored: Bypass | None) -> None:
        """Tells the machine how far the site has come, unless it has made its last decision."""
        if self._is_whole:
            return
        may_fall_back = isinstance(self.state, RunForVisitor) and self.state.fallback and not self.sent
        if may_fall_back or isinstance(self.state, RunForKey | Relay):
            render = self._render
            # An agent that sends no reports may yet say, in its log, that the render read the address.
            awaits_log = more and not render.is_decided and render.log is not None and render.log.is_awaited
            progress = Progress(
                lookups=render.lookups,
                suits_no_one=render.suits_no_one,
                worth_waiting=self._ends_soon(more) or awaits_log,
                page=render.page,
                not_stored=not_stored,
                has_failed=render.has_failed,
            )
            self.state = step(self.visitor, self.state, progress)

    def fall_back(self, page: Page) -> Reply | Fill | Bypass:
        outage = Bypass(Reason.OUTAGE)
        label = cache_status("stale", outage)
        return send_page(page, self.visitor.request, label, lambda: self._count_miss(outage))

    def fill(self) -> Fill | None:
        """A fill, if the visitor needs one for the page just rendered. Their miss is already counted."""
        state, request = self.state, self.visitor.request
        if isinstance(state, Serve) and state.page.needs_fill_for(request):
            return Fill(state.page, request, self._label(state.not_stored), count=lambda: None)
        return None

    def note_outcome(self, not_stored: Bypass | None) -> None:
        """A stream begins before we know whether it is stored, so it is counted only now."""
        if self._awaits_count:
            self._awaits_count = False
            self._count_miss(not_stored)

    def _may_send(self, more: bool) -> bool:
        if isinstance(self.state, RunForVisitor):
            # Hold back a response that ends soon, so that Cache-Status can say whether it could be stored.
            return bool(self.sent) or self._render.is_decided or not self._ends_soon(more)
        return not self.needs_no_more and isinstance(self.state, Serve | Relay | Resume)

    def _output(self, body: bytes, more: bool, not_stored: Bypass | None) -> Reply | Part | None:
        if self.sent and isinstance(self.state, Resume):
            return Part(self.sent.rest_of(self._render.status, body, more), more)
        if self.sent:
            return Part(body, more)
        if isinstance(self.state, RunForVisitor):
            why = (not_stored or Bypass(Reason.NEW_URL)) if self.state.lease else Bypass(Reason.UNCONFIRMED)
            return self._start_own_response(body, more, why)
        self._count_when_known(not_stored)
        if isinstance(self.state, Serve):
            return reply_with(self.state.page, self.visitor.request, self._label(not_stored))
        return self._start_relay(body, more, not_stored)

    def _label(self, not_stored: Bypass | None) -> str:
        return cache_status(self._forward, not_stored) + ("" if not_stored else "; stored")

    def _start_own_response(self, body: bytes, more: bool, why: Bypass) -> Reply:
        render, headers = self._render, self._render.headers
        is_a_page_for_all = not (
            render.why_no_page or forbids_sharing(headers) or why.reason.about is About.VISITOR
        )
        if is_a_page_for_all:  # remove its lifetime, or a browser would keep it after we drop it
            headers = without_lifetimes(headers, private=bool(field(headers, "set-cookie")))
        self._count_when_known(why)
        return Reply(
            render.status, [*headers, ("cache-status", cache_status(self._forward, why))], body, more
        )

    def _start_relay(self, body: bytes, more: bool, not_stored: Bypass | None) -> Reply:
        render = self._render
        headers = (
            render.headers
            if render.why_no_page
            else shared_headers(self.visitor.target.route, render.headers)
        )
        headers = [*headers, ("cache-status", cache_status(self._forward, not_stored))]
        if self.visitor.request.method == "HEAD":
            return Reply(render.status, headers, b"")
        return Reply(render.status, headers, body, more)

    def _ends_soon(self, more: bool) -> bool:
        """Whether to wait for the rest of a body of known length, to label and compress it as a whole."""
        fits = len(self._held_back) <= self._render.length <= MAX_BODY
        return more and fits and time.monotonic() < self._render.deadline

    def _count_when_known(self, not_stored: Bypass | None) -> None:
        self._awaits_count = True
        if self._render.is_decided:
            self.note_outcome(not_stored)

    def _count_miss(self, not_stored: Bypass | None) -> None:
        self._tally.count("miss", self.visitor.target, self.visitor.host, not_stored)
