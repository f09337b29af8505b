"""The form that a page is stored in, and how it is sent."""

import re
import time
import zlib
from base64 import urlsafe_b64encode
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from unstale.config import Route
from unstale.reader.lookups import NO_LOOKUPS, Lookups
from unstale.reader.messages import DIGEST_HEADERS, Headers, Reply, Request, end_to_end, field, members
from unstale.reader.recent import Recent
from unstale.reader.response import with_max_age, without_lifetimes
from unstale.reader.slots import Cut, Filling, Place, Slot, SlottedBody, fill, filled_headers
from unstale.reasons import Bypass, Reason
from unstale.recording.log import AgentFill

MAX_BODY = 2_000_000
GZIP = 31  # zlib's name for the format
# A page has changed if one of these has. Others, such as a request's id, may differ on every render.
COMPARED_HEADERS = ("location", "content-type", "content-language", "content-security-policy")
NO_TOKEN = Bypass(Reason.CSRF, "this process cannot make a token")

_MIN_COMPRESSED = 500
_MAX_DERIVED_BYTES = 8 * 2**20
_COMPRESSIBLE = re.compile(r"text/|[/+](json|xml|javascript)\b")
_OURS = frozenset({"age", "content-length", "date", "etag", "vary"})
_ABOUT_BODY = frozenset({"content-type", "content-language", "content-encoding", "content-digest"})
_OUR_SUFFIX = re.compile(r'~u[\w-]{20}(~gzip)?(?=")')


class FillTerms(NamedTuple):
    """What is kept of an `AgentFill`: all but its tokens."""

    note: str
    cookie: str
    everyone: bool

    def has_session(self, request: Request) -> bool:
        """Whether the session cookie's name is anywhere in the Cookie header.

        This errs towards yes, since servers differ on how they split that header.
        """
        return self.cookie in request.headers.get("cookie", "")


class Page(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    status: int
    headers: Headers
    digest: str  # of the status, the COMPARED_HEADERS and the body
    time: int
    gzipped: bool
    content: bytes
    lookups: Lookups = NO_LOOKUPS  # what its render looked up
    streamed: bool = False  # if so, its parts may come in another order next time
    site_etag: str = ""
    is_unsteady: bool = False  # it differed from the page before it, and no commit explained that
    slots: tuple[Slot, ...] = ()  # what each visitor needs a value of their own for
    places: tuple[Place, ...] = ()  # where those go in the body
    fill: FillTerms | None = None  # set if the site's agent must approve visitors: see fills.py
    short_lived: Bypass | None = None  # why its life cannot grow, if it cannot

    def needs_fill_for(self, request: Request) -> bool:
        return self.fill is not None and (self.fill.everyone or self.fill.has_session(request))

    @property
    def body(self) -> bytes:
        return zlib.decompress(self.content, GZIP) if self.gzipped else self.content

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


decode_page = msgspec.msgpack.Decoder(Page).decode

# Bodies that are ready to send, by the page's digest. Unzipping a body, or zipping one that has slots, costs
# more than all the rest of a hit.
_plain_bodies = Recent[bytes](_MAX_DERIVED_BYTES)
_slotted_bodies = Recent[SlottedBody](_MAX_DERIVED_BYTES)


def shared_headers(
    route: Route, headers: Headers, *, gzipped: bool = False, private: bool = False
) -> Headers:
    """The site's headers, as each visitor gets them with a page."""
    kept = [header for header in end_to_end(headers) if header[0] not in _OURS]
    kept = [(name, with_max_age(value) if name == "set-cookie" else value) for name, value in kept]
    kept = without_lifetimes(kept, private=private or "set-cookie" in dict(kept))
    vary = [*members(field(headers, "vary")), *route.vary]
    if route.vary_cookies:
        vary.append("cookie")
    if gzipped:
        vary.append("accept-encoding")
    return [*kept, ("vary", ", ".join(dict.fromkeys(vary)).title())] if vary else kept


def make_page(
    route: Route,
    status: int,
    response: Cut,
    lookups: Lookups = NO_LOOKUPS,
    *,
    streamed: bool = False,
    fill: AgentFill | None = None,
) -> Page:
    body, headers, slots, places = response
    gzipped = len(body) >= _MIN_COMPRESSED and _may_compress(headers)
    head = repr((status, [field(headers, name) for name in COMPARED_HEADERS], slots, places)).encode()
    return Page(
        status=status,
        headers=shared_headers(route, headers, gzipped=gzipped, private=bool(slots or fill)),
        digest=urlsafe_b64encode(sha256(head + body).digest()[:15]).decode(),
        time=int(time.time()),
        gzipped=gzipped,
        content=zlib.compress(body, wbits=GZIP) if gzipped else body,
        lookups=lookups,
        streamed=streamed,
        site_etag=field(headers, "etag"),
        slots=slots,
        places=places,
        fill=FillTerms(fill.note, fill.cookie, fill.everyone) if fill else None,
    )


def reply_with(
    page: Page, request: Request, cache_status: str, answer: Filling | None = None
) -> Reply | None:
    """The page as this visitor gets it.

    None if its slots cannot be filled for them, or if they need a fill and there is no `answer`.
    """
    if answer is None and page.needs_fill_for(request):
        return None
    ours = [("age", str(max(int(time.time()) - page.time, 0))), ("cache-status", cache_status)]
    ours += answer.headers if answer else []
    gzip = page.gzipped and accepts_gzip(request)
    headers = page.headers
    if page.slots:
        filling = fill(page.slots, request, answer)
        if not filling:
            return None
        slotted = _slotted_body(page)
        body = slotted.zipped(filling.values) if gzip else slotted.filled(filling.values)
        headers = filled_headers(headers, filling.values)
        ours += filling.headers
    else:
        etag = _etag(page, gzip)
        ours.append(("etag", etag))
        held = request.headers.get("if-none-match")
        if held and page.status == 200 and (etag.removeprefix("W/") in held or held == "*"):
            return Reply(304, [header for header in page.headers if header[0] not in _ABOUT_BODY] + ours, b"")
        body = page.content if gzip or not page.gzipped else _plain_body(page)
    if gzip:
        ours.append(("content-encoding", "gzip"))
    ours.append(("content-length", str(len(body))))
    return Reply(page.status, headers + ours, b"" if request.method == "HEAD" else body)


def site_etags(header: str) -> str:
    """An If-Match header, with the site's own ETags in place of those that we made of them."""
    return _OUR_SUFFIX.sub("", header)


def accepts_gzip(request: Request) -> bool:
    return _accepts_gzip(request.headers.get("accept-encoding", "")[:200])


def _may_compress(headers: Headers) -> bool:
    if "no-transform" in members(field(headers, "cache-control")):
        return False
    if not DIGEST_HEADERS.isdisjoint(dict(headers)):
        return False
    return bool(_COMPRESSIBLE.search(field(headers, "content-type").lower()))


def _plain_body(page: Page) -> bytes:
    body = _plain_bodies.get(page.digest)
    if body is None:
        body = page.body
        _plain_bodies.put(page.digest, body, len(body))
    return body


def _slotted_body(page: Page) -> SlottedBody:
    body = _slotted_bodies.get(page.digest)
    if body is None:
        body = SlottedBody(page.body, page.places)
        _slotted_bodies.put(page.digest, body, body.size)
    return body


def _etag(page: Page, gzip: bool) -> str:
    """A site's own ETag may stay the same when the page does not, so our digest is added to it."""
    if not page.site_etag.endswith('"'):
        return f'W/"{page.digest}"'
    # A strong ETag names exact bytes, so each encoding needs its own. Both share a weak one.
    encoding = "~gzip" if gzip and not page.site_etag.startswith("W/") else ""
    return f'{page.site_etag[:-1]}~u{page.digest}{encoding}"'


@lru_cache(maxsize=256)
def _accepts_gzip(header: str) -> bool:
    weights = dict(member.replace(" ", "").partition(";")[::2] for member in members(header))
    return not re.fullmatch(r"q=0\.?0*", weights.get("gzip", weights.get("*", "q=0")))
