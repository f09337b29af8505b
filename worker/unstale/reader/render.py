"""One run of the site, collected into a page. Nothing here talks to Redis."""

import re
import time
import zlib
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import unquote_plus, urljoin, urlsplit

from unstale.reader.headers import TRAITS
from unstale.reader.key import CLIENT, Key
from unstale.reader.leases import MAX_RENDER_SECONDS
from unstale.reader.messages import Headers, field
from unstale.reader.page import GZIP, MAX_BODY, Digests, Page, make_page
from unstale.reader.readings import CRAWLER, READINGS
from unstale.reader.response import judge, varies_on
from unstale.reasons import ERROR_SKIP_SECONDS, SKIP_SECONDS, Bypass, Reason
from unstale.recording import Recording
from unstale.recording.log import RenderLog
from unstale.recording.python import csrf
from unstale.recording.python.request.language import LANGUAGE
from unstale.recording.reported import AgentRecording

MAX_STREAM_SECONDS = 5.0  # a body of unknown length that lasts longer is a stream, not a page
MAX_NAMES = 1000  # characters, of the cookies that a page looked up

_PASSING = (Reason.ERROR, Reason.TOO_SLOW, Reason.NO_AGENT)
_NONCE = re.compile(rb"http-equiv=.?content-security-policy[^<>]{0,2000}nonce-", re.IGNORECASE)


class Render:
    """It ends with a `page`, or with a `refusal` that says why the response cannot be one."""

    def __init__(
        self, key: Key, recording: Recording | AgentRecording | None, *, own: bool = False, gzip: bool = False
    ) -> None:
        """`own` is for a visitor's own request, and `gzip` says that it accepts that."""
        self.key, self.recording = key, recording
        self.status, self.length = 0, -1
        self.headers: Headers = []
        self.binding_headers: Headers = []  # those that decide whether it is stored, and for how long
        self.body = bytearray()
        self.page: Page | None = None
        self.refusal: Bypass | None = None
        self.deadline = time.monotonic() + MAX_RENDER_SECONDS
        self._own, self._gzip, self._parts = own, gzip, 0
        self._agent = recording if isinstance(recording, AgentRecording) else None

    @property
    def ended(self) -> bool:
        return bool(self.page or self.refusal)

    @property
    def log(self) -> RenderLog | None:
        return self.recording.log if self.recording else None

    @property
    def digests(self) -> Digests:
        """Responses that cannot be stored are alike if they have the same status and the same obstacle."""
        return (
            self.page.digests
            if self.page
            else Digests(f"{self.status} {self.refusal and self.refusal.reason}")
        )

    @property
    def tells_nothing(self) -> bool:
        """Whether it met a fault in one request, or a passing state of the site's, and not the page."""
        failed = self.refusal is not None and self.refusal.reason in _PASSING
        return failed or self.status in (400, 408, 413, 414, 425, 429, 431)

    @property
    def traits_read(self) -> tuple[str, ...] | None:
        log = self.log
        if not log or log.headers is None or (log.address_copied and self.status in (404, 410)):
            return None
        return tuple(name for name in TRAITS if name in log.headers)

    @property
    def vary(self) -> tuple[str, ...]:
        """What a key must hold for the page to answer it."""
        names = varies_on(self.headers)
        if self._agent and self._agent.is_next_page:
            return CRAWLER, *names
        read = (self.log and self.log.headers) or ()
        if LANGUAGE in read and "accept-language" not in read:  # LocaleMiddleware names it in Vary
            return LANGUAGE, *(name for name in names if name != "accept-language")
        return names

    @property
    def cookies_read(self) -> tuple[str, ...] | None:
        read = self.log.cookies if self.log else None
        return None if read is None or len(ascii(read)) > MAX_NAMES else tuple(sorted(read))

    @property
    def names_used(self) -> set[str]:
        """The cookies and headers that the site is known to have looked up, or to vary on."""
        headers = (*((self.log and self.log.headers) or ()), *self.vary)
        return {*(self.cookies_read or ()), *(READINGS[h].header if h in READINGS else h for h in headers)}

    @property
    def tokens(self) -> list[str]:
        return self.log.csrf_tokens if self.log else []

    def recorded(self) -> AbstractContextManager[object]:
        """Around all of the site's code."""
        return self.recording.active() if self.recording else nullcontext()

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> None:
        """A body that is not framed ends when the connection does, so a crash looks like its end."""
        self.status, self.headers = status, headers
        length = field(headers, "content-length").strip()
        self.length = int(length) if length.isdecimal() and len(length) < 20 else -1
        self._gzip &= field(headers, "content-encoding").lower() == "gzip"
        self.binding_headers = [header for header in headers if not self._is_undone(*header)]
        if refusal := judge(self.key.target.route, status, self.binding_headers):
            self.refusal = refusal
        elif self.recording and self.recording.fault:
            self.refusal = self.recording.fault
        elif status in (301, 308) and _leads_back(self.key, field(headers, "location")):
            self._refuse(Reason.REDIRECT)
        elif self.length > MAX_BODY:
            self._refuse(Reason.TOO_LARGE)
        elif not framed:
            self._refuse(Reason.UNFRAMED)
        elif self.length < 0:
            self.deadline = min(self.deadline, time.monotonic() + MAX_STREAM_SECONDS)

    def feed(self, part: bytes, more: bool) -> None:
        if self.ended:
            return
        self.body += part
        self._parts += bool(part)
        if len(self.body) > MAX_BODY:
            self._refuse(Reason.TOO_LARGE)
        elif time.monotonic() > self.deadline:
            self._refuse(Reason.TOO_SLOW)
        elif self.recording and self.recording.fault:
            self.refusal = self.recording.fault
        elif not more and self.length not in (-1, len(self.body)):
            self.fail()
        elif not more:
            try:
                self._finish(
                    zlib.decompressobj(GZIP).decompress(self.body, MAX_BODY + 1)
                    if self._gzip
                    else bytes(self.body)
                )
            except zlib.error:
                self.fail()

    def fail(self) -> None:
        if not self.ended:
            self.refusal = Bypass(Reason.ERROR, "the response broke off", ERROR_SKIP_SECONDS)

    def _is_undone(self, name: str, value: str) -> bool:
        """Whether a header tells of something that is taken out of the response once it is whole."""
        if self._agent and self._agent.is_frameworks_own(name, value):
            return True
        if name == "set-cookie":
            return bool(self.tokens) and csrf.is_csrf_cookie(value)
        return name == "content-encoding" and self._gzip

    def _finish(self, body: bytes) -> None:
        if len(body) > MAX_BODY:
            return self._refuse(Reason.TOO_LARGE)
        route = self.key.target.route
        # The proxy cannot tell how many parts the site sent: they may have arrived as one.
        streamed = self.length < 0 and (self._parts > 1 or self.key.variant.proxied)
        cut = csrf.cut(body, self.headers, self.log) if self.log else ([body], self.headers)
        if isinstance(cut, Bypass):
            self.refusal = cut
        elif self.tokens and streamed and not self._gzip:
            self._refuse(Reason.CSRF, "the page is streamed")
        elif b"nonce-" in body and _NONCE.search(body):
            self._refuse(Reason.NONCE)
        elif CLIENT.encode() in body and "address" not in route.accept:
            self._refuse(Reason.ADDRESS, "the page shows it")
        else:
            pieces, headers = cut
            # Whether a visitor's own response came in parts may be down to its compression.
            self.page = make_page(
                route, self.status, headers, pieces, streamed=streamed or self._own, form=bool(self.tokens)
            )
            self.page.vary = self.vary
            self.page.traits, self.page.cookies = self.traits_read, self.cookies_read
        return None

    def _refuse(self, reason: Reason, detail: str = "") -> None:
        self.refusal = Bypass(reason, detail, SKIP_SECONDS)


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
