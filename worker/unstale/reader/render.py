"""Collects one response of the site's into a page, or finds why it cannot be one. It uses no Redis."""

import time
import zlib
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import unquote_plus, urljoin, urlsplit

from unstale import frameworks
from unstale.config import Map
from unstale.reader.cutting import cut_slots
from unstale.reader.key import CLIENT, Key
from unstale.reader.leases import MAX_RENDER_SECONDS
from unstale.reader.lookups import Lookups, read_lookups
from unstale.reader.messages import Headers, field
from unstale.reader.orders import Examined
from unstale.reader.page import GZIP, MAX_BODY, Page, make_page
from unstale.reader.response import cookie_name, is_error, judge
from unstale.reasons import About, Bypass, Reason
from unstale.recording import Recording
from unstale.recording.log import ALL, RenderLog
from unstale.recording.reported import AgentRecording

MAX_STREAM_SECONDS = 5.0  # a body of unknown length that lasts longer is a stream, not a page


class Render:
    """One response of the site's. It is "decided" once it has a `page` or a `why_no_page`."""

    def __init__(
        self,
        config: Map,
        key: Key,
        recording: Recording | AgentRecording | None,
        *,
        is_own_request: bool,
        gzip: bool,
    ) -> None:
        """`gzip` says that the request accepts that encoding, as a visitor's own may."""
        self.key, self.recording = key, recording
        # True for the visitor's own request, False for the key alone.
        self.is_own_request = is_own_request
        self.began, self._started = time.time(), time.monotonic()
        self.seconds = 0.0  # how long it took, once it has a page
        self.deadline = time.monotonic() + MAX_RENDER_SECONDS
        self.status, self.length = 0, -1  # the length is -1 if the site did not give one
        self.headers: Headers = []
        self.binding_headers: Headers = []  # those that decide whether it is stored, and for how long
        self.body = bytearray()
        self.page: Page | None = None
        self.why_no_page: Bypass | None = None
        self._config, self._gzip, self._parts = config, gzip, 0
        self._head_forbids_sharing = self._shows_address = self._broke_off = self._is_examined = False

    @property
    def is_decided(self) -> bool:
        return bool(self.page or self.why_no_page)

    @property
    def has_failed(self) -> bool:
        """Whether the site gave an error, or no whole answer."""
        return self._broke_off or is_error(self.status)

    @property
    def log(self) -> RenderLog | None:
        return self.recording.log if self.recording else None

    @property
    def lookups(self) -> Lookups:
        """What the render has looked up so far."""
        lookups = read_lookups(self._config, self.log, self.status, self.headers)
        if self.has_failed and self.log and self.log.is_awaited:
            # The request never reached the agent, so the error depends on no header. Presuming that it did
            # would send the failing site a second request for each visitor.
            return lookups._replace(headers=frozenset())
        return lookups

    @property
    def suits_no_one(self) -> Bypass | None:
        """Why no visitor may be sent this response to the key, whatever their request holds."""
        # We may have caused this 500, so the visitor's own request is tried. When the site copies all the
        # headers, we give it the address as a subclass of `str`, to see whether it is used. msgspec and YAML
        # fail on that.
        if self.status == 500 and self.log and not self.log.by_agent and ALL in (self.log.headers or ()):
            return self.why_no_page
        # A response that is not a page has no slots, so its CSRF token would not match the visitor's cookie.
        cookies = (value for name, value in self.headers if name == "set-cookie")
        if not self.page and (self._tokens or any(map(frameworks.is_slot_cookie, cookies))):
            return Bypass(Reason.CSRF)
        if not self.page and self.log and self.log.needs_fill:  # likewise, only a page has a fill
            return Bypass(Reason.SESSION)
        # An error that read the address, such as a rate limiter's 429, is not shared even with `accept`.
        if self.has_failed:
            return Bypass(Reason.ADDRESS) if self.log and self.log.address else None
        if bypass := self._unfit_framework() or self._address_bypass():
            return bypass
        # The site forbids sharing this response, and it may have read any header. So it may have answered
        # this way only because of the key's made-up address.
        if self._head_forbids_sharing and ALL in self.lookups.headers:
            return self.why_no_page
        return None

    def examine(self, recompute: tuple[str, ...]) -> None:
        """Prepares a render for `doctor`, which keeps clues.

        It makes a page whatever its headers say or it does with the address, since `doctor` judges those
        itself. So the page must never be stored, or sent to a visitor.
        """
        self._is_examined = True
        if self.log:
            self.log.clues = []
        if isinstance(self.recording, Recording):
            self.recording.recorder.recompute += recompute

    @property
    def examined(self) -> Examined | None:
        if not self._is_examined:
            return None
        return Examined(self.status, self.binding_headers, self.lookups, self.log)

    def recorded(self) -> AbstractContextManager[object]:
        """A driver runs all of the site's code inside this, so that the render log sees it."""
        return self.recording.active() if self.recording else nullcontext()

    def begin(self, status: int, headers: Headers, *, framed: bool = True) -> None:
        """Takes the head of the response, and judges whether it may be shared.

        A body that is not `framed` ends when the connection does. It is not stored, since a crash looks the
        same.
        """
        self.status, self.headers = status, headers
        if isinstance(self.recording, Recording):
            self.recording.charge_for_absences()
        length = field(headers, "content-length").strip()
        self.length = int(length) if length.isdecimal() and len(length) < 20 else -1
        if self.length < 0:
            self.deadline = min(self.deadline, time.monotonic() + MAX_STREAM_SECONDS)
        self._gzip &= field(headers, "content-encoding").lower() == "gzip"
        self.binding_headers = [header for header in headers if self._is_binding(*header)]

        verdict = judge(self.key.target.route, status, [] if self._is_examined else self.binding_headers)
        if not verdict and status in (301, 308) and _leads_back(self.key, field(headers, "location")):
            verdict = Bypass(Reason.REDIRECT)
        self._head_forbids_sharing = verdict is not None and verdict.reason.about is About.PAGE
        self.why_no_page = self.why_no_page or self._unfit_framework() or verdict or self._obstacle()
        if not (self.why_no_page or framed):
            self.why_no_page = Bypass(Reason.UNFRAMED)

    def feed(self, part: bytes, more: bool) -> None:
        if self.is_decided:
            return
        self.body += part
        self._parts += bool(part)
        self._shows_address |= CLIENT.encode() in self.body[-len(part) - len(CLIENT) :]
        self.why_no_page = self._obstacle()
        if not (self.why_no_page or more):
            self._finish()

    def break_off(self) -> None:
        if not self.is_decided:
            self.why_no_page, self._broke_off = Bypass(Reason.ERROR, "the response broke off"), True

    def withdraw(self, why: Bypass) -> None:
        """Discards the page, because a later check has found that its headers may not be shared."""
        self.page, self.why_no_page, self._head_forbids_sharing = None, why, True

    @property
    def _tokens(self) -> list[str]:
        return self.log.csrf_tokens if self.log else []

    def _obstacle(self) -> Bypass | None:
        """Why the response cannot be a page, among the reasons that can turn up at any point in it."""
        if self.recording and self.recording.fault:
            return self.recording.fault
        if self.log and self.log.personal:
            return Bypass(Reason.SESSION)
        if max(self.length, len(self.body)) > MAX_BODY:
            return Bypass(Reason.TOO_LARGE)
        if time.monotonic() > self.deadline:
            return Bypass(Reason.TOO_SLOW)
        return self._address_bypass()

    def _unfit_framework(self) -> Bypass | None:
        """The fault, if an integration does not fit. It is named before the reasons that follow from it."""
        fault = self.recording.fault if self.recording else None
        return fault if fault and fault.reason is Reason.UNFIT_LIBRARY else None

    def _address_bypass(self) -> Bypass | None:
        """A bypass if the response may depend on the client's address.

        If only the status suggests that, the status is the bypass's detail.
        """
        if "address" in self.key.target.route.accept or self._is_examined:
            return None
        if self._shows_address or (self.log and self.log.address):
            return Bypass(Reason.ADDRESS)
        # Sites answer "not found" to hide a page from all but some addresses. Only a log can rule that out,
        # and an agent's log may not come until the end of the body.
        is_awaited = self.log is not None and self.log.is_awaited
        if self.status in (404, 410) and not is_awaited and ALL in self.lookups.headers:
            return Bypass(Reason.ADDRESS, str(self.status))
        return None

    def _is_binding(self, name: str, value: str) -> bool:
        """Whether a header counts when we judge the response.

        A framework's default does not. Nor does a cookie that each visitor gets afresh, or gzip that we undo.
        """
        if isinstance(self.recording, AgentRecording):
            is_default = (name, value) == ("cache-control", self.recording.said.default_cache_control)
            if is_default or self._is_set_by_fill(name, value):
                return False
        if self.log and frameworks.is_default_header(self.log.framework, name, value):
            return False
        if name == "set-cookie":
            return not (self._tokens and frameworks.is_slot_cookie(value))
        return not (name == "content-encoding" and self._gzip)

    def _is_set_by_fill(self, name: str, value: str) -> bool:
        if name != "set-cookie" or not isinstance(self.recording, AgentRecording):
            return False
        return cookie_name(value) in self.recording.said.fill_cookies

    def _finish(self) -> None:
        if self.length not in (-1, len(self.body)):
            self.break_off()
            return
        try:
            body = zlib.decompressobj(GZIP).decompress(self.body, MAX_BODY + 1) if self._gzip else self.body
        except zlib.error:
            self.break_off()
            return
        made = self._make_page(bytes(body))
        if isinstance(made, Page):
            self.page, self.seconds = made, time.monotonic() - self._started
        else:
            self.why_no_page = made

    def _make_page(self, body: bytes) -> Page | Bypass:
        lookups = self.lookups
        # The proxy cannot tell how many parts the site sent: they may have arrived as one.
        streamed = self.length < 0 and (self._parts > 1 or self.key.variant.proxied)
        if len(body) > MAX_BODY:
            return Bypass(Reason.TOO_LARGE)
        if self.log and frameworks.hides_a_status(self.log.framework, body):
            return Bypass(Reason.STATUS, "hidden in a 200")
        if lookups.is_too_long:
            return Bypass(Reason.VARY, "the render looked up too many names")
        if self._tokens and streamed and not self._gzip:
            return Bypass(Reason.CSRF, "the page is streamed")
        headers = [header for header in self.headers if not self._is_set_by_fill(*header)]
        fill_cookies = [value for name, value in self.headers if self._is_set_by_fill(name, value)]
        cut = cut_slots(body, headers, self.log, fill_cookies)
        if isinstance(cut, Bypass):
            return cut
        fill = self.log.fill if self.log else None
        return make_page(self.key.target.route, self.status, cut, lookups, streamed=streamed, fill=fill)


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
