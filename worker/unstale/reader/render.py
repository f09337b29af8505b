"""One render of a key. The driver runs the site and feeds this what comes out."""

import time
from contextlib import AbstractContextManager, nullcontext, suppress
from urllib.parse import unquote_plus, urljoin, urlsplit

from unstale.reader.key import Key
from unstale.reader.leases import MAX_RENDER_SECONDS, Keeper
from unstale.reader.messages import Headers, field
from unstale.reader.page import ERROR_SKIP_SECONDS, MAX_BODY, StoredPage, judge, make_page
from unstale.reasons import SKIP_SECONDS, Reason, Refusal
from unstale.recording import Recording, declared
from unstale.store import pages
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Lease

MAX_STREAM_SECONDS = 5.0  # a body of unknown length that lasts longer is a stream, not a page


class Render:
    """Collects a response and stores it. It ends with a `page`, a `refusal`, or both."""

    def __init__(
        self,
        key: Key,
        lease: Lease | None,
        keeper: Keeper,
        recording: Recording | None,
        *,
        store: bool = True,
        unread: int = 0,
    ) -> None:
        self.key = key
        self.status, self.length = 0, -1
        self.headers: Headers = []
        self.body = bytearray()
        self.shareable = False  # as far as its head says
        self.broken = False
        self.wrote = False  # it was refused, but has done something that may work only once
        self.page: StoredPage | None = None
        self.refusal: Refusal | None = None
        self._lease, self._keeper, self._recording = lease, keeper, recording
        self._store, self._unread = store, unread
        self._deadline = time.monotonic() + MAX_RENDER_SECONDS
        if lease:
            keeper.keep(lease)

    @property
    def ended(self) -> bool:
        return bool(self.page or self.refusal)

    def recorded(self) -> AbstractContextManager[object]:
        """Around all of the site's code."""
        return self._recording.active() if self._recording else nullcontext()

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> Operation[None]:
        """A body that is not framed ends when the connection does, so a crash looks like its end."""
        self.status, self.headers = status, headers
        length = field(headers, "content-length").strip()
        self.length = int(length) if length.isdecimal() and len(length) < 20 else -1
        refusal = judge(status, headers)
        if status in (301, 308) and _leads_back(self.key, field(headers, "location")):
            refusal = Refusal(Reason.REDIRECT, seconds=SKIP_SECONDS)
        self.shareable = not refusal
        if refusal:
            yield from self.refuse(refusal)
        elif self.length > MAX_BODY:
            yield from self.refuse(Refusal(Reason.TOO_LARGE, seconds=SKIP_SECONDS))
        elif not framed:
            yield from self.refuse(Refusal(Reason.UNFRAMED, seconds=SKIP_SECONDS))
        elif self.length < 0 and self._lease:
            self._deadline = min(self._deadline, time.monotonic() + MAX_STREAM_SECONDS)
            self._keeper.keep(self._lease, MAX_STREAM_SECONDS)

    def feed(self, chunk: bytes, more: bool) -> Operation[None]:
        if self.ended:
            return
        self.body += chunk
        if len(self.body) > MAX_BODY:
            yield from self.refuse(Refusal(Reason.TOO_LARGE, seconds=SKIP_SECONDS))
        elif time.monotonic() > self._deadline:
            yield from self.refuse(Refusal(Reason.TOO_SLOW, seconds=SKIP_SECONDS))
        elif not more and self.length not in (-1, len(self.body)):
            yield from self.fail()
        elif not more:
            self.page = make_page(self.key.target.route, self.status, self.headers, bytes(self.body))
            try:
                yield from self._keep(self.page)
            except Unavailable as error:
                self.refusal = Refusal(Reason.UNAVAILABLE, str(error))
            self.close()

    def fail(self) -> Operation[None]:
        if not self.ended:
            self.broken = True
            yield from self.refuse(Refusal(Reason.ERROR, "the response broke off", ERROR_SKIP_SECONDS))

    def refuse(self, refusal: Refusal) -> Operation[None]:
        self.refusal = refusal
        self.close()
        if self._lease and self._store:
            # A worker's next attempt must not be turned away by its last.
            seconds = 0 if self._unread and refusal.reason == Reason.ERROR else refusal.seconds
            with suppress(Unavailable):
                if seconds:
                    yield from pages.mark_unstorable(self._lease, refusal.encode(), seconds)
                else:
                    yield from pages.release(self._lease)
                if self._recording and not self.broken and self.status < 400:
                    self.wrote = yield from self._recording.wrote(self._lease)

    def close(self) -> None:
        if self._lease:
            self._keeper.drop(self._lease)

    def _keep(self, page: StoredPage) -> Operation[None]:
        if not (lease := self._lease):
            return
        if self._recording:
            found = yield from self._recording.dependencies(lease)
        else:
            found = declared(lease, self.key.target.params)
        if isinstance(found, Refusal):
            yield from self.refuse(found)
        elif self._store:
            request, content = self.key.variant.encode(), page.encode()
            store = pages.store(
                lease, found.tags, request, content, ttl=found.ttl, shapes=found.shapes, unread=self._unread
            )
            if not (yield from store):
                self.refusal = Refusal(Reason.OVERTAKEN)


def _leads_back(key: Key, location: str) -> bool:
    """Whether a redirect changes only the spelling or the scheme. The site may then have missed
    something in the visitor's request, and the stored redirect would be a loop."""
    try:
        here, there = urlsplit(key.url), urlsplit(urljoin(key.url, location))
    except ValueError:
        return False
    return (
        len({(url.hostname, unquote_plus(url.path), unquote_plus(url.query)) for url in (here, there)}) == 1
    )
