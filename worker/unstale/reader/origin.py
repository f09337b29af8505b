"""One run of the site, for a visitor's own request or for a key.

A run holds the lease, collects the response in a `Render`, and concludes as soon as that is decided: see
`storing.py`. If a visitor is waiting, a `Delivery` says what they are sent. A worker's order has none.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from unstale.frameworks import REDUCTIONS
from unstale.reader.context import Context
from unstale.reader.delivery import Delivery
from unstale.reader.fills import Fill
from unstale.reader.history import change_history
from unstale.reader.machine import FallBack, Resume, RunForKey, RunForVisitor
from unstale.reader.messages import Edits, Headers, Part, Reply
from unstale.reader.orders import ORDER_HEADER, REFRESH_HEADER, Order, Report
from unstale.reader.page import accepts_gzip
from unstale.reader.render import Render
from unstale.reader.request import Visitor
from unstale.reader.resume import SentSoFar
from unstale.reader.storing import dependencies, learn_from_visitor, store_page
from unstale.reasons import Bypass, Reason
from unstale.store import pages
from unstale.store.operation import Operation, Unavailable

SEND_SECONDS = 0.25  # a visitor who takes longer over one part no longer keeps others waiting

# These are taken out of a visitor's own request. With the first two the site might answer 304, which does not
# show whether the page can be stored. Connection could keep other headers from reaching the site.
_TAKEN_OUT = ("if-none-match", "if-modified-since", "connection", ORDER_HEADER, REFRESH_HEADER)


class Run:
    """A driver calls the site, and tells the run what comes back.

    It calls `begin` with the head and `feed` with each part of the body, and sends the visitor whatever
    `feed` returns, inside `sending`. It calls `fail` if the site raises an error, and `abandon` if the
    visitor leaves. It may cut the site short once the run `is_discarded`, or at its `time_limit`. It calls
    `end` however the site stops, and then `after` says what is left to do.
    """

    def __init__(
        self,
        context: Context,
        state: RunForVisitor | RunForKey | Resume,
        asker: Visitor | Order,
        sent: SentSoFar | None = None,
    ) -> None:
        self._context, self._purpose, self._asker = context, state, asker
        self._lease = None if isinstance(state, Resume) else state.lease
        self._is_concluded = self._visitor_has_left = False
        self._not_stored: Bypass | None = None

        is_own_request = not isinstance(state, RunForKey)
        # Gzip is the one encoding that we can undo. A Resume must match bytes that had none.
        gzip = isinstance(state, RunForVisitor) and isinstance(asker, Visitor) and accepts_gzip(asker.request)
        recording = context.new_recording(state.key) if self._lease or isinstance(asker, Order) else None
        self.render = Render(context.config, state.key, recording, is_own_request=is_own_request, gzip=gzip)
        if isinstance(asker, Order) and asker.examine:
            self.render.examine(asker.recompute)
        # What a driver changes in the visitor's own request, before it gives that to the site.
        self.edits: Edits = {**dict.fromkeys(_TAKEN_OUT), "accept-encoding": "gzip" if gzip else None}
        self._delivery: Delivery | None = None
        if isinstance(asker, Visitor):
            self._delivery = Delivery(asker, state, self.render, context.tally, sent)
        self._keep_lease()

    @property
    def key_headers(self) -> Headers:
        """The request headers for a render from the key."""
        mark = [(REFRESH_HEADER, self._asker.cause)] if isinstance(self._asker, Order) else []
        return self.render.key.headers + mark

    @property
    def has_replied(self) -> bool:
        """Whether the visitor has been sent the head of their response."""
        return bool(self._delivery and self._delivery.sent)

    @property
    def is_discarded(self) -> bool:
        """Whether no one wants the rest of the site's response, so that the site may be cut short."""
        return self._delivery.needs_no_more if self._delivery else self.render.is_decided

    @property
    def time_limit(self) -> float | None:
        """Seconds after which a driver should cut the site short, if it can. None is no limit."""
        return self._delivery.time_limit if self._delivery else None

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> Operation[None]:
        self.render.begin(status, headers, framed=framed)
        self._keep_lease()
        return self._conclude_if_decided()

    def feed(self, part: bytes, more: bool, *, may_yet_fail: bool = False) -> Operation[Reply | Part | None]:
        """Takes a part of the body, and returns what to send the visitor now.

        With `may_yet_fail`, a last part ends the visitor's response, but nothing is stored until the driver
        feeds an empty part as well. That is for a site that may still raise an error.
        """
        self.render.feed(part, more or may_yet_fail)
        yield from self._conclude_if_decided()
        return self._delivery.take(part, more, self._not_stored) if self._delivery else None

    def fail(self) -> bool:
        """The site has raised an error. True if the driver should raise it too, as the visitor's outcome."""
        self.render.break_off()
        if self._delivery:
            self._delivery.advance(more=False, not_stored=self._not_stored or self.render.why_no_page)
        return not self.is_discarded

    def abandon(self) -> None:
        """The visitor has gone, and the site may now end its page early."""
        self._visitor_has_left = True
        self.render.break_off()

    def end(self) -> Operation[None]:
        self.render.break_off()  # which does nothing to a render that is decided
        yield from self._conclude_if_decided()
        if self._delivery:
            self._delivery.advance(more=False, not_stored=self._not_stored)
        if self.render.recording:
            self.render.recording.stop()

    def after(self) -> Operation["Outcome"]:
        """What the driver must do now that the site has stopped. None if there is nothing more to send."""
        key, delivery = self.render.key, self._delivery
        if isinstance(self._asker, Order):
            page = None if self._asker.store else self.render.page
            return Report(
                key.address.name, self._not_stored, page, rendered=True, examined=self.render.examined
            )
        assert delivery
        state = delivery.state
        if isinstance(state, FallBack):
            still_stands = yield from self._fallback_still_stands()
            return delivery.fall_back(state.page) if still_stands else Bypass(Reason.ERROR)
        if self._visitor_has_left or self.render.is_own_request:
            return None
        if self.has_replied and not isinstance(state, Resume):
            return None
        if fill := delivery.fill():
            return fill

        # This render from the key did not suit the visitor, so the site must run a second time.
        if self._not_stored:
            # It stored no page either. Forget the key, so that the next request goes straight to the site,
            # and does not cost two runs as well.
            with suppress(Unavailable):
                yield from change_history(key, lambda history: history.forgetting(key))
        if isinstance(state, Resume):
            return Run(self._context, state, delivery.visitor, delivery.sent)
        if isinstance(state, Bypass):
            return state
        return self._not_stored or Bypass(Reason.ERROR)  # the site stopped with no response, and no error

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Wraps the sending of a part. A slow visitor loses the lock, so that others do not wait for them."""
        self._keep_lease(SEND_SECONDS)
        try:
            yield
        finally:
            self._keep_lease()

    def _conclude_if_decided(self) -> Operation[None]:
        """Stores the page, or says why not, and ends the lease. Those who wait for it can then go on."""
        render = self.render
        if self._is_concluded or not render.is_decided:
            return
        self._is_concluded, self._not_stored = True, render.why_no_page
        self._note_site_names()
        try:
            self._not_stored = yield from self._conclude()
        except Unavailable as error:
            self._not_stored = render.why_no_page or Bypass(Reason.UNAVAILABLE, str(error))
            if self._lease:
                with suppress(Unavailable):  # Redis may only be full
                    yield from pages.release(self._lease)
        finally:
            if self._lease:
                self._context.keeper.drop(self._lease)
            # A render from the key is watched to its end, since a late lookup may stop a Relay.
            if render.recording and render.is_own_request:
                render.recording.stop()
        if self._delivery:
            self._delivery.note_outcome(self._not_stored)

    def _conclude(self) -> Operation[Bypass | None]:
        """Returns why no page was stored, if none was."""
        purpose, asker, render, config = self._purpose, self._asker, self.render, self._context.config
        if isinstance(purpose, Resume) or not purpose.lease:
            return render.why_no_page
        if self._visitor_has_left:  # that is no fault of the site's, so others may try at once
            yield from pages.release(purpose.lease)
            return render.why_no_page
        if isinstance(purpose, RunForVisitor):
            assert isinstance(asker, Visitor)
            return (yield from learn_from_visitor(asker, purpose, render))
        if isinstance(asker, Visitor):
            return (yield from store_page(config, purpose, render))
        if asker.store:
            return (yield from store_page(config, purpose, render, asker))
        # An audit, or `explain`, only wants to know whether the page could be stored.
        found = yield from dependencies(render, purpose.lease)
        return found if isinstance(found, Bypass) else None

    def _fallback_still_stands(self) -> Operation[bool]:
        """Whether the fallback is still in Redis. While the site hung, a commit may have dropped it."""
        if not isinstance(self._purpose, RunForKey) or not self._purpose.before:
            return True  # there was no worker from the start, and the page's stale-if-error allows for that
        with suppress(Unavailable):
            present = yield from pages.get(self.render.key.address)
            return present is not None and present.id == self._purpose.before.stored.id
        return False

    def _note_site_names(self) -> None:
        """Notes the cookies and headers that the site uses, so that `status` never advises ignoring them."""
        lookups = self.render.lookups
        headers = {REDUCTIONS[name].header if name in REDUCTIONS else name for name in lookups.headers}
        self._context.tally.note_site_names(self.render.headers, {*headers, *lookups.vary, *lookups.cookies})

    def _keep_lease(self, seconds: float | None = None) -> None:
        """Has the lease's lock renewed for `seconds`, or by default until the render's deadline."""
        if self._lease and not self._is_concluded:
            left = self.render.deadline - time.monotonic()
            self._context.keeper.keep(self._lease, left if seconds is None else seconds)


# What a driver is to do next: send a reply, pass the request to the site untouched, make a run or a fill.
Outcome = Reply | Report | Bypass | Run | Fill | None
