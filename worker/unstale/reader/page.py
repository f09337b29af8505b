"""The form that a page is stored in, and how it is served."""

import re
import time
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from itertools import accumulate
from typing import NamedTuple

import msgspec

from unstale.config import Route
from unstale.reader.common_headers import in_full, shortened
from unstale.reader.form import Form
from unstale.reader.messages import Headers, Reply, Request, end_to_end, field, members
from unstale.reader.recent import Recent
from unstale.reader.response import varies_on, without_lifetimes
from unstale.reader.unordered import unordered_pieces
from unstale.recording.python import csrf

MAX_BODY = 2_000_000
GZIP = 31  # zlib's name for the format
COMPARED_HEADERS = ("location", "content-type", "content-language")

_MIN_COMPRESSED = 500
_MAX_DERIVED_BYTES = 8 * 2**20
_COMPRESSIBLE = re.compile(r"text/|[/+](json|xml|javascript)\b")
_OURS = frozenset({"age", "cache-status", "content-length", "date", "etag", "vary"})
_ABOUT_BODY = frozenset({"content-type", "content-language", "content-encoding"})
_OUR_SUFFIX = re.compile(r'~u[\w-]{20}(?=")')


class Digests(NamedTuple):
    """All that is kept of what the site sent to a visitor's own request."""

    etag: str
    unordered: str = ""


class Page(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    status: int
    headers: Headers
    vary: tuple[str, ...]  # request headers that a key must hold for this page to answer it
    etag: str  # a digest of the status, the COMPARED_HEADERS and the body
    time: int
    gzipped: bool
    content: bytes
    unordered: str = ""  # if it was streamed: a digest that is the same in whatever order its parts came
    site_etag: str = ""
    # If it needs Django's CSRF cookie: the places in the body where each visitor gets a token of their own.
    holes: tuple[int, ...] | None = None
    # What its render looked up. None if that is not known.
    traits: tuple[str, ...] | None = None
    cookies: tuple[str, ...] | None = None

    @property
    def body(self) -> bytes:
        return zlib.decompress(self.content, GZIP) if self.gzipped else self.content

    @property
    def digests(self) -> Digests:
        return Digests(self.etag, self.unordered)

    def is_like(self, other: Digests) -> bool:
        return self.etag == other.etag or self.unordered == other.unordered != ""

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(msgspec.structs.replace(self, headers=shortened(self.headers)))


_decode = msgspec.msgpack.Decoder(Page).decode


def decode_page(encoded: bytes | memoryview) -> Page:
    page = _decode(encoded)
    page.headers = in_full(page.headers)
    return page


# By ETag. To unzip a body, or zip a form's, costs more than the rest of a hit.
_bodies = Recent[bytes](_MAX_DERIVED_BYTES)
_forms = Recent[Form](_MAX_DERIVED_BYTES)


def shared_headers(
    route: Route, headers: Headers, *, gzipped: bool = False, private: bool = False
) -> Headers:
    kept = without_lifetimes(
        [header for header in end_to_end(headers) if header[0] not in _OURS], private=private
    )
    vary = [*members(field(headers, "vary")), *route.vary]
    vary += ["cookie"] * bool(route.vary_cookies) + ["accept-encoding"] * gzipped
    return [*kept, ("vary", ", ".join(dict.fromkeys(vary)).title())] if vary else kept


def make_page(
    route: Route, status: int, headers: Headers, pieces: Sequence[bytes], *, streamed: bool, form: bool
) -> Page:
    """The body is the pieces. In a page with a form, there is a hole between each two."""
    body, holes = b"".join(pieces), tuple(accumulate(map(len, pieces[:-1]))) if form else None
    gzipped = (
        len(body) >= _MIN_COMPRESSED
        and bool(_COMPRESSIBLE.search(field(headers, "content-type").lower()))
        and "no-transform" not in members(field(headers, "cache-control"))
    )
    head = repr((status, [field(headers, name) for name in COMPARED_HEADERS], holes)).encode()
    return Page(
        status=status,
        headers=shared_headers(route, headers, gzipped=gzipped, private=form),
        vary=varies_on(headers),
        etag=_digest(head, body),
        time=int(time.time()),
        gzipped=gzipped,
        content=zlib.compress(body, wbits=GZIP) if gzipped else body,
        unordered=_digest(head, b"\n".join(unordered_pieces(field(headers, "content-type"), body)))
        if streamed
        else "",
        site_etag=field(headers, "etag"),
        holes=holes,
    )


def serve(page: Page, request: Request, cache_status: str) -> Reply | None:
    """None if the page has a form, and no token can be made for this visitor."""
    ours = [("age", str(max(int(time.time()) - page.time, 0))), ("cache-status", cache_status)]
    gzip = page.gzipped and accepts_gzip(request)
    if page.holes is not None:
        if not (issued := csrf.issue(request.headers.get("cookie", ""))):
            return None
        form, (token, cookies) = _forms.get(page.etag), issued
        form = form or _forms.put(page.etag, made := Form(page.body, page.holes), made.size)
        body = form.zipped(token) if gzip else form.filled(token)
        ours += cookies
    else:
        ours.append(("etag", _etag(page)))
        held = request.headers.get("if-none-match")
        if held and page.status == 200 and (page.etag in held or held == "*"):
            return Reply(304, [header for header in page.headers if header[0] not in _ABOUT_BODY] + ours, b"")
        body = page.content if gzip or not page.gzipped else _unzipped(page)
    if gzip:
        ours.append(("content-encoding", "gzip"))
    ours.append(("content-length", str(len(body))))
    return Reply(page.status, page.headers + ours, b"" if request.method == "HEAD" else body)


def site_etags(header: str) -> str:
    """An If-Match header, with the site's own ETags in place of those that we made of them."""
    return _OUR_SUFFIX.sub("", header)


def accepts_gzip(request: Request) -> bool:
    return _accepts_gzip(request.headers.get("accept-encoding", "")[:200])


def _unzipped(page: Page) -> bytes:
    return _bodies.get(page.etag) or _bodies.put(page.etag, body := page.body, len(body))


def _etag(page: Page) -> str:
    """A site's own ETag may stay the same when the page does not, so ours is added to it."""
    if page.site_etag.endswith('"'):
        return f'{page.site_etag[:-1]}~u{page.etag}"'
    return f'W/"{page.etag}"'  # weak, since both encodings share it


def _digest(head: bytes, body: bytes) -> str:
    return urlsafe_b64encode(sha256(head + body).digest()[:15]).decode()


@lru_cache(maxsize=256)
def _accepts_gzip(header: str) -> bool:
    weights = dict(member.replace(" ", "").partition(";")[::2] for member in members(header))
    return not re.fullmatch(r"q=0\.?0*", weights.get("gzip", weights.get("*", "q=0")))
