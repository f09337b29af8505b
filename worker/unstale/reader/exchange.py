"""An exchange is one run of the site on the cache's behalf, and what comes of it."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Union

from unstale.reader.context import Context
from unstale.reader.history import History, amend
from unstale.reader.messages import Edits, Headers, Reply
from unstale.reader.orders import Order, Report
from unstale.reader.page import Page
from unstale.reader.render import Render
from unstale.reader.response import lifetime
from unstale.reasons import Bypass, Reason
from unstale.recording import declared
from unstale.store import pages
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Lease
from unstale.store.plans import leave_doubt

SEND_SECONDS = 0.25  # a visitor who takes longer over one part no longer keeps others waiting
GROWTH = 8  # a page that has been right for some time is trusted until it is this many times as old

# A link to S3, Google Cloud Storage, CloudFront or Azure that works only for a while.
_SIGNED_URL = re.compile(rb"X-(?:Amz|Goog)-Expires=\d|Expires=\d{10}(?:&|\\u0026)|[?&;]se=\d{4}-\d\d-\d\d")

# These say nothing of whether the site's answers can be stored.
_PASSING = (Reason.ERROR, Reason.LEARNING, Reason.OVERTAKEN)

# What a driver does next. A refusal has it pass the request to the site untouched, and None ends the request.
Outcome = Union[Reply, Bypass, Report, "Exchange", None]


def next_due(since: float, checked: float, short_life: float) -> float:
    """When a page that has been the same from `since` until `checked` needs its next spot check."""
    return max(since + GROWTH * (checked - since), checked + short_life)


class Exchange:
    """A driver calls `begin`, then `feed` for each part of the body, and `end` however the site stops.

    When `feed` returns a reply, the driver sends it, and then all further parts as they come. Once the
    exchange is `discarded`, the site may be cut short. `after` says what is to be done next.
    """

    # If set, the site gets the visitor's own request, with these edits. Otherwise it gets the key alone.
    edits: Edits | None = None
    at_key_url = False  # that request is for the URL as the key spells it

    def __init__(self, context: Context, render: Render, lease: Lease | None) -> None:
        self.render, self.replied = render, False
        self.refusal: Bypass | None = None  # why nothing was stored
        self._context, self._key, self._lease = context, render.key, lease
        self._began, self._concluded = time.time(), False
        self._hold(render.deadline - time.monotonic())

    @property
    def discarded(self) -> bool:
        return self.render.ended and not self.replied and self.edits is None

    def passes_on(self, error: Exception) -> bool:
        """Whether an error of the site's is the visitor's to meet."""
        return self.replied or self.edits is not None

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> Operation[None]:
        self.render.begin(status, headers, framed=framed)
        self._hold(self.render.deadline - time.monotonic())
        return self._conclude_once()

    def feed(self, part: bytes, more: bool) -> Operation[Reply | None]:
        render, ended = self.render, self.render.ended
        render.feed(part, more)
        yield from self._conclude_once()
        # A body of known length is worth waiting for: whole, it can be checked, and compressed.
        if self.replied or not (render.ended or render.length < 0):
            return None
        reply = self._reply(part if ended else render.body)
        self.replied = reply is not None
        return reply

    def abandon(self) -> None:
        """The visitor has gone. That is no fault of the site's, so others may try at once."""
        if not self.render.ended:
            self.render.refusal = Bypass(Reason.ERROR, "the visitor left")

    def end(self) -> Operation[None]:
        self.render.fail()
        return self._conclude_once()

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Around the sending of a part to the visitor."""
        self._hold(SEND_SECONDS)
        try:
            yield
        finally:
            self._hold(self.render.deadline - time.monotonic())

    def after(self) -> Operation[Outcome]:
        yield from ()
        return None

    def count(self, refusal: Bypass | None) -> None:
        """The visitor is answered from this exchange."""
        self._context.tally.count("miss", self._key.target, self._key.address.host, refusal)

    def _conclude(self) -> Operation[None]:
        """Runs once, as soon as the render has ended."""
        yield from ()

    def _reply(self, body: bytes | bytearray) -> Reply | None:
        """What the visitor is sent, given the body so far. None to send nothing yet."""
        return None

    def _conclude_once(self) -> Operation[None]:
        if self._concluded or not self.render.ended:
            return
        self._concluded, self.refusal = True, self.render.refusal
        self._context.tally.note_site_names(self.render.headers, self.render.names_used)
        try:
            yield from self._conclude()
        except Unavailable as error:
            self.refusal = self.refusal or Bypass(Reason.UNAVAILABLE, str(error))
            with suppress(Unavailable):  # Redis may only be full
                yield from self._release()
        finally:
            if self.render.recording:
                self.render.recording.stop()
            if self._lease:
                self._context.keeper.drop(self._lease)

    def _hold(self, seconds: float) -> None:
        if self._lease and not self._concluded:
            self._context.keeper.keep(self._lease, seconds)

    def _release(self) -> Operation[None]:
        if self._lease:
            yield from pages.release(self._lease)

    def _give_up(self, refusal: Bypass) -> Operation[None]:
        self.refusal = refusal
        if self._lease and refusal.seconds:
            return pages.mark_unstorable(self._lease, refusal.encode(), refusal.seconds)
        return self._release()


class KeyedRender(Exchange):
    """Renders a page from its key, and stores it."""

    history: History | None = None  # as the render has left it
    _unread = 0  # renders by the worker, this one included, since a visitor last read the page

    def _conclude(self) -> Operation[None]:
        render, lease, page = self.render, self._lease, self.render.page
        if not lease:
            return
        if page and render.recording:
            found = yield from render.recording.dependencies(lease)
        else:
            found = render.refusal or declared(lease, self._key.target.params)
        if isinstance(found, Bypass):
            if found.reason not in _PASSING:
                yield from amend(self._key, lambda history: history.forget(self._key))
            # A worker's next attempt must not be turned away by its last.
            again = self._unread and found.reason == Reason.ERROR
            yield from self._give_up(found._replace(seconds=0) if again else found)
        elif page:
            # First, so that whoever finds the page also finds whom it suits.
            self.history = yield from amend(self._key, lambda history: history.settle(self._key, page))
            since, due = self._life(page)
            request, ttl = self._key.variant.encode(), min(found.ttl, (yield from self._cap()))
            store = pages.store(
                lease,
                found.tags,
                request,
                page.encode(),
                ttl=ttl,
                within=found.within,
                shapes=found.shapes,
                unread=self._unread,
                since=since,
                due=due,
            )
            if not (yield from store):
                self.refusal = Bypass(Reason.OVERTAKEN)

    def _life(self, page: Page) -> tuple[float, float]:
        """Since when the page is known to have been the same, and when it is due for a spot check."""
        unchecked = "unseen" in self._key.target.route.accept
        return self._began, math.inf if unchecked else self._began + self._context.config.short_life

    def _cap(self) -> Operation[float]:
        """The longest that the response itself lets the page be kept."""
        route, render = self._key.target.route, self.render
        cap = math.inf if route.sets_ttl else max(lifetime(route, render.binding_headers), 0.001)
        texts: tuple[bytes | bytearray, ...] = ascii(render.headers).encode(), render.body
        if "unseen" not in route.accept and any(map(_SIGNED_URL.search, texts)):
            cap = min(cap, self._context.config.short_life)
            yield from leave_doubt(self._key.address, Bypass(Reason.SIGNED_URL), cap)
        return cap


class OrderedRender(KeyedRender):
    """A render for a worker or a command, which gets a report."""

    def __init__(self, context: Context, render: Render, lease: Lease | None, order: Order) -> None:
        super().__init__(context, render, lease)
        self._store, self._unread = order.store, order.unread

    def after(self) -> Operation[Outcome]:
        yield from ()
        return Report(self._key.address.name, self.refusal, None if self._store else self.render.page)

    def _conclude(self) -> Operation[None]:
        if self._store:
            yield from super()._conclude()
        elif self.render.page and self.render.recording and self._lease:
            found = yield from self.render.recording.dependencies(self._lease)
            self.refusal = found if isinstance(found, Bypass) else None
