"""One run of the site, for the visitor's own request or for the key, and what the visitor is sent of it."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from unstale.frameworks import REDUCTIONS
from unstale.reader.context import Context
from unstale.reader.history import change_history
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
from unstale.reader.messages import Edits, Headers, Part, Reply, cache_status, field
from unstale.reader.orders import ORDER_HEADER, REFRESH_HEADER, Order, Report
from unstale.reader.page import MAX_BODY, accepts_gzip, reply_with, shared_headers
from unstale.reader.render import Render
from unstale.reader.request import Visitor
from unstale.reader.response import forbids_sharing, without_lifetimes
from unstale.reader.storing import dependencies, learn_from_visitor, store_page
from unstale.reasons import About, Bypass, Reason
from unstale.store import pages
from unstale.store.operation import Operation, Unavailable

SEND_SECONDS = 0.25  # a visitor who takes longer over one part no longer keeps others waiting


class Diverged(Exception):
    """The site's answer to the visitor does not start as the stream that they have been sent."""


class Sent:
    """The start of a response that the visitor has, so that a Resume can go on from there."""

    def __init__(self, status: int) -> None:
        self._status, self._length = status, 0
        self._sent, self._repeated = hashlib.sha256(), hashlib.sha256()

    def add(self, part: bytes) -> None:
        self._length += len(part)
        self._sent.update(part)

    def skip(self, status: int, part: bytes, more: bool) -> bytes:
        """Takes a part of the second response, and returns as much of it as is new to the visitor."""
        repeated, new = part[: self._length], part[self._length :]
        self._length -= len(repeated)
        self._repeated.update(repeated)
        is_comparable = self._length == 0 or not more
        if status != self._status or (is_comparable and self._repeated.digest() != self._sent.digest()):
            raise Diverged("a streamed page turned out to depend on the visitor, and cannot be continued")
        return new


class Run:
    """A driver calls the site, and tells the run what comes back.

    It calls `begin` with the head, and `feed` with each part of the body, and sends the visitor whatever
    `feed` returns. It calls `end` however the site stops, and then `after` says what is left to do.
    """

    def __init__(
        self,
        context: Context,
        state: RunForVisitor | RunForKey | Resume,
        asker: Visitor | Order,
        sent: Sent | None = None,
    ) -> None:
        self._context, self._asker, self._sent = context, asker, sent
        self._first, self._key = state, state.key
        self._state: State = state
        self._lease = None if isinstance(state, Resume) else state.lease
        self._unsent = bytearray()
        self._has_left = self._is_concluded = self._is_answered = False
        self._not_stored: Bypass | None = None

        # None if the site gets the key alone. Otherwise it gets the visitor's own request, with these edits.
        self.edits: Edits | None = None
        gzip = isinstance(state, RunForVisitor) and isinstance(asker, Visitor) and accepts_gzip(asker.request)
        if not isinstance(state, RunForKey):
            # A 304, or an encoding that we cannot undo, would not show whether the page can be stored.
            self.edits = dict.fromkeys(("if-none-match", "if-modified-since", "connection"))
            self.edits |= dict.fromkeys((ORDER_HEADER, REFRESH_HEADER))
            self.edits["accept-encoding"] = "gzip" if gzip else None
        recording = context.new_recording(state.key) if self._lease or isinstance(asker, Order) else None
        self.render = Render(context.config, state.key, recording, gzip=gzip)
        self._keep_lease()

    @property
    def key_headers(self) -> Headers:
        """Those of the request, if the site gets the key alone."""
        mark = [(REFRESH_HEADER, self._asker.cause)] if isinstance(self._asker, Order) else []
        return self._key.headers + mark

    @property
    def time_limit(self) -> float | None:
        """For how many more seconds the visitor is to wait for the site. None is as long as it takes."""
        has_fallback = isinstance(self._state, RunForKey | RunForVisitor) and self._state.fallback
        # A site that has answered with something other than a page, such as a 403, has not failed.
        has_answered = self.has_replied or (self.render.is_decided and not self.render.has_failed)
        return self.render.deadline - time.monotonic() if has_fallback and not has_answered else None

    @property
    def has_replied(self) -> bool:
        """Whether the visitor has been sent the head of their response."""
        return self._sent is not None

    @property
    def is_discarded(self) -> bool:
        """Whether no one wants the rest of the site's response, so that the site may be cut short."""
        if isinstance(self._state, FallBack):
            return True
        if self.edits is not None:
            return False
        if isinstance(self._asker, Order):
            return self.render.is_decided
        is_answered_head = self._is_answered and self._asker.request.method == "HEAD"
        return is_answered_head or isinstance(self._state, Bypass | Resume)

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> Operation[None]:
        self.render.begin(status, headers, framed=framed)
        self._keep_lease()
        return self._conclude_if_decided()

    def feed(self, part: bytes, more: bool, *, may_yet_fail: bool = False) -> Operation[Reply | Part | None]:
        """With `may_yet_fail`, a last part is sent as the last, but is no page until an empty one follows."""
        if isinstance(self._state, Resume):
            assert self._sent
            return Part(self._sent.skip(self.render.status, part, more), more)
        self.render.feed(part, more or may_yet_fail)
        yield from self._conclude_if_decided()
        if isinstance(self._asker, Order) or self._is_answered:
            return None
        self._unsent += part
        output = self._output(self._asker, more)
        if output:
            self._unsent.clear()
            self._is_answered = not output.more
            if isinstance(output, Reply):
                self._sent = Sent(output.status)
            if self._sent and isinstance(self._state, Relay):
                self._sent.add(output.body)
        return output

    def fail(self) -> bool:
        """The site has raised an error. Returns whether that is the visitor's to meet."""
        self.render.break_off()
        if isinstance(self._asker, Order) or self.is_discarded:
            return False
        if self._is_deciding():
            self._state = step(self._asker, self._state, self._progress(more=False))
        return not self.is_discarded

    def abandon(self) -> None:
        """The visitor has gone, and the site may now end its page early."""
        self._has_left = True
        self.render.break_off()

    def end(self) -> Operation[None]:
        self.render.break_off()
        yield from self._conclude_if_decided()
        if self.render.recording:
            self.render.recording.stop()

    def after(self) -> Operation["Outcome"]:
        """None if the visitor has their whole response."""
        if isinstance(self._asker, Order):
            page = None if self._asker.store else self.render.page
            return Report(self._key.address.name, self._not_stored, page, rendered=True)
        if isinstance(self._state, FallBack):
            outage = Bypass(Reason.OUTAGE)
            self._count_miss(outage)
            label = cache_status(outage, "stale")[1]
            return reply_with(self._state.page, self._asker.request, label) or Bypass(Reason.ERROR)
        if self._has_left or self.edits is not None:
            return None
        if self.has_replied and not isinstance(self._state, Resume):
            return None
        if self._not_stored:
            # This render served no one, and the next from its key might not either. So let a visitor's own
            # request come first.
            with suppress(Unavailable):
                yield from change_history(self._key, lambda history: history.forgetting(self._key))
        if isinstance(self._state, Resume):
            return Run(self._context, self._state, self._asker, self._sent)
        if isinstance(self._state, Bypass):
            return self._state
        return self._not_stored or Bypass(Reason.ERROR)  # the site stopped with no response, and no error

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Around the sending of a part to the visitor."""
        self._keep_lease(SEND_SECONDS)
        try:
            yield
        finally:
            self._keep_lease()

    def _output(self, visitor: Visitor, more: bool) -> Reply | Part | None:
        """What the visitor is to be sent now."""
        if self._is_deciding() or isinstance(self._state, Relay):
            self._state = step(visitor, self._state, self._progress(more))
        match self._state:
            case RunForVisitor() | Relay() if self.has_replied:
                return Part(bytes(self._unsent), more)
            case RunForVisitor() if self.render.is_decided or not self._is_due_soon(more):
                return self._own_reply(more)
            case Relay():
                return self._relayed_reply(visitor, more)
            case Serve(page=page):
                self._count_miss(self._not_stored)
                return reply_with(page, visitor.request, self._label(self._not_stored, "; stored"))
        return None

    def _is_deciding(self) -> bool:
        """Whether the machine has yet to say what becomes of this response."""
        if isinstance(self._state, RunForVisitor):
            return self._state.fallback is not None and not self.has_replied
        return isinstance(self._state, RunForKey)

    def _own_reply(self, more: bool) -> Reply:
        render, headers = self.render, self.render.headers
        why = (self._not_stored or Bypass(Reason.NEW_URL)) if self._lease else Bypass(Reason.UNCONFIRMED)
        # A browser that kept this response for as long as the site says would not see it dropped.
        if not (render.bypass or forbids_sharing(headers) or why.reason.about is About.VISITOR):
            headers = without_lifetimes(headers, private=bool(field(headers, "set-cookie")))
        self._count_miss(why)
        return Reply(render.status, [*headers, ("cache-status", self._label(why))], bytes(self._unsent), more)

    def _relayed_reply(self, visitor: Visitor, more: bool) -> Reply:
        render = self.render
        headers = render.headers if render.bypass else shared_headers(self._key.target.route, render.headers)
        headers = [*headers, ("cache-status", self._label(self._not_stored))]
        self._count_miss(self._not_stored)
        if visitor.request.method == "HEAD":
            return Reply(render.status, headers, b"")
        return Reply(render.status, headers, bytes(self._unsent), more)

    def _progress(self, more: bool) -> Progress:
        render = self.render
        not_stored = self._not_stored or render.bypass
        # An agent that sends no reports may yet say, in its log, that the render read the address.
        awaits_log = more and not render.is_decided and render.log is not None and render.log.is_awaited
        return Progress(
            render.lookups,
            render.suits_no_one,
            self._is_due_soon(more) or awaits_log,
            render.page,
            not_stored,
            render.has_failed,
        )

    def _is_due_soon(self, more: bool) -> bool:
        is_short = len(self._unsent) <= self.render.length <= MAX_BODY
        return more and is_short and time.monotonic() < self.render.deadline

    def _label(self, not_stored: Bypass | None, otherwise: str = "") -> str:
        """Our member of Cache-Status. RFC 9211 says "stale" if there was a page whose life had ended."""
        forward = "stale" if not isinstance(self._first, Resume) and self._first.before else "miss"
        return cache_status(not_stored, forward)[1] if not_stored else f"unstale; fwd={forward}{otherwise}"

    def _count_miss(self, not_stored: Bypass | None) -> None:
        self._context.tally.count("miss", self._key.target, self._key.address.host, not_stored)

    def _conclude_if_decided(self) -> Operation[None]:
        """Stores the page, or says why not, and ends the lease. Those who wait for it can then go on."""
        render = self.render
        if self._is_concluded or not render.is_decided:
            return
        self._is_concluded, self._not_stored = True, render.bypass
        self._note_site_names()
        try:
            self._not_stored = yield from self._conclude()
        except Unavailable as error:
            self._not_stored = render.bypass or Bypass(Reason.UNAVAILABLE, str(error))
            if self._lease:
                with suppress(Unavailable):  # Redis may only be full
                    yield from pages.release(self._lease)
        finally:
            if self._lease:
                self._context.keeper.drop(self._lease)
            # A render from the key is watched to its end, since a late lookup may stop a Relay.
            if render.recording and self.edits is not None:
                render.recording.stop()

    def _conclude(self) -> Operation[Bypass | None]:
        state, asker, render, config = self._first, self._asker, self.render, self._context.config
        if isinstance(state, Resume) or not state.lease:
            return render.bypass
        if self._has_left:  # that is no fault of the site's, so others may try at once
            yield from pages.release(state.lease)
            return render.bypass
        if isinstance(state, RunForVisitor):
            assert isinstance(asker, Visitor)
            return (yield from learn_from_visitor(asker, state, render))
        if isinstance(asker, Visitor):
            return (yield from store_page(config, state, render))
        if asker.store:
            return (yield from store_page(config, state, render, asker.unread + 1))
        found = yield from dependencies(render, state.lease)
        return found if isinstance(found, Bypass) else None

    def _note_site_names(self) -> None:
        """So that `status` advises no one to ignore a cookie or a header that the site uses."""
        lookups = self.render.lookups
        headers = {REDUCTIONS[name].header if name in REDUCTIONS else name for name in lookups.headers}
        self._context.tally.note_site_names(self.render.headers, {*headers, *lookups.vary, *lookups.cookies})

    def _keep_lease(self, seconds: float | None = None) -> None:
        """By default, until the render's deadline."""
        if self._lease and not self._is_concluded:
            left = self.render.deadline - time.monotonic()
            self._context.keeper.keep(self._lease, left if seconds is None else seconds)


# What a driver is to do next: send a reply, pass the request to the site untouched, or make a run.
Outcome = Reply | Report | Bypass | Run | None
