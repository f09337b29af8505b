"""Which responses may be stored, the form that they are stored in, and how they are served."""

import re
import time
import zlib
from base64 import urlsafe_b64encode
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from hashlib import sha256

import msgspec

from unstale.config import Route
from unstale.reader.key import ALWAYS_KEYED, NEVER_KEYED
from unstale.reader.messages import Headers, Reply, Request, end_to_end, field, members
from unstale.reasons import SKIP_SECONDS, Reason, Refusal

MAX_BODY = 2_000_000
MAX_VARY = 16
ERROR_SKIP_SECONDS = 1.0
STATUSES = (200, 301, 308, 404, 410)

_GZIP = 31  # zlib's name for the format
_MIN_COMPRESSED = 500
_MAX_INFLATED = 8_000_000
_COMPRESSIBLE = re.compile(r"text/|[/+](json|xml|javascript)\b")
_STREAM = re.compile(r"text/event-stream|multipart/x-mixed-replace", re.I)
_FORBIDDEN = re.compile(r"\b(private|no-store|no-cache|s-maxage=\"?0+)\b", re.I)
_LIFETIME = re.compile(r"\b(s-maxage|max-age)=\"?(-?[0-9]+)")
_OURS = frozenset({"age", "cache-status", "content-length", "date", "etag", "vary"})
_ABOUT_BODY = frozenset({"content-type", "content-language", "content-encoding"})


class StoredPage(msgspec.Struct, array_like=True, gc=False):
    status: int
    headers: Headers
    vary: tuple[str, ...]  # request headers that a key must hold for this page to answer it
    etag: str  # a digest of the status and the body
    time: int
    gzipped: bool
    content: bytes

    @property
    def body(self) -> bytes:
        return zlib.decompress(self.content, _GZIP) if self.gzipped else self.content

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


decode_page = msgspec.msgpack.Decoder(StoredPage).decode


class _Inflated:
    """Bodies lately unzipped for clients that take no gzip, which costs more than the rest of a hit."""

    def __init__(self) -> None:
        self._by_etag: dict[str, bytes] = {}
        self._size = 0

    def body(self, page: StoredPage) -> bytes:
        if (body := self._by_etag.get(page.etag)) is None:
            if self._size > _MAX_INFLATED:
                self._by_etag, self._size = {}, 0
            body = self._by_etag[page.etag] = page.body
            self._size += len(body)
        return body


_inflated = _Inflated()


def judge(status: int, headers: Headers) -> Refusal | None:
    """Why a response with this head must not be shared, if so."""
    if status >= 500:
        return Refusal(Reason.ERROR, f"status {status}", ERROR_SKIP_SECONDS)
    if status not in STATUSES:
        return Refusal(Reason.STATUS, str(status), SKIP_SECONDS)
    for name, value in headers:
        if name in ("set-cookie", "set-cookie2"):
            return Refusal(Reason.SET_COOKIE, value.partition("=")[0][:100], SKIP_SECONDS)
        if _is_directive(name) and (found := _FORBIDDEN.search(value)):
            return Refusal(Reason.CACHE_CONTROL, f"{name}: {found[0]}", SKIP_SECONDS)
        if name == "content-type" and _STREAM.search(value):
            return Refusal(Reason.STREAM, "", SKIP_SECONDS)
        if name == "content-encoding" and value.lower() != "identity":
            return Refusal(Reason.ENCODED, value, SKIP_SECONDS)
    if stale := _stale_at_once(headers):
        return Refusal(Reason.CACHE_CONTROL, stale, SKIP_SECONDS)
    vary = varies_on(headers)
    if len(vary) > MAX_VARY or not NEVER_KEYED.isdisjoint(vary):
        return Refusal(Reason.VARY, ", ".join(vary)[:200], SKIP_SECONDS)
    return None


def varies_on(headers: Headers) -> tuple[str, ...]:
    return tuple(sorted(set(members(field(headers, "vary"))) - ALWAYS_KEYED))


def shared_headers(route: Route, headers: Headers, *, gzipped: bool = False) -> Headers:
    """Nothing can drop a copy in a browser or a CDN, so those are told to ask each time."""
    directives = members(field(headers, "cache-control"))
    kept = [header for header in end_to_end(headers) if header[0] not in _OURS]
    if "immutable" not in directives:
        kept = [header for header in kept if not _is_directive(header[0]) and header[0] != "expires"]
        kept.append(
            ("cache-control", "no-cache, no-transform" if "no-transform" in directives else "no-cache")
        )
    vary = [*members(field(headers, "vary")), *route.vary]
    vary += ["cookie"] * bool(route.vary_cookies) + ["accept-encoding"] * gzipped
    return [*kept, ("vary", ", ".join(dict.fromkeys(vary)).title())] if vary else kept


def make_page(route: Route, status: int, headers: Headers, body: bytes) -> StoredPage:
    gzipped = (
        len(body) >= _MIN_COMPRESSED
        and bool(_COMPRESSIBLE.search(field(headers, "content-type").lower()))
        and "no-transform" not in members(field(headers, "cache-control"))
    )
    hashed = sha256(f"{status} {field(headers, 'content-type')}\n".encode() + body).digest()
    return StoredPage(
        status=status,
        headers=shared_headers(route, headers, gzipped=gzipped),
        vary=varies_on(headers),
        etag=f'"{urlsafe_b64encode(hashed[:15]).decode()}"',
        time=int(time.time()),
        gzipped=gzipped,
        content=zlib.compress(body, wbits=_GZIP) if gzipped else body,
    )


def serve(page: StoredPage, request: Request, cache_status: str) -> Reply:
    ours = [
        ("etag", "W/" + page.etag),  # weak, since both encodings share it
        ("age", str(max(int(time.time()) - page.time, 0))),
        ("cache-status", cache_status),
    ]
    held = request.headers.get("if-none-match")
    if held and page.status == 200 and (page.etag in held or held == "*"):
        return Reply(304, [header for header in page.headers if header[0] not in _ABOUT_BODY] + ours, b"")
    if page.gzipped and _accepts_gzip(request.headers.get("accept-encoding", "")[:200]):
        body = page.content
        ours.append(("content-encoding", "gzip"))
    else:
        body = _inflated.body(page) if page.gzipped else page.content
    ours.append(("content-length", str(len(body))))
    return Reply(page.status, page.headers + ours, b"" if request.method == "HEAD" else body)


def _stale_at_once(headers: Headers) -> str:
    """What leaves a shared cache no time at all, if anything does. RFC 9111, section 4.2.1."""
    lifetimes = dict(_LIFETIME.findall(field(headers, "cache-control").lower()))
    for name in ("s-maxage", "max-age"):
        if name in lifetimes:
            return "" if float(lifetimes[name]) > 0 else f"cache-control: {name}={lifetimes[name]}"
    if not (expires := field(headers, "expires")):
        return ""
    with suppress(ValueError, OverflowError):  # what is not a date is in the past
        if (date := parsedate_tz(expires)) and mktime_tz(date) > time.time():
            return ""
    return f"expires: {expires[:100]}"


def _is_directive(name: str) -> bool:
    return name.endswith("cache-control") or name in ("surrogate-control", "edge-control", "pragma")


@lru_cache(maxsize=256)
def _accepts_gzip(header: str) -> bool:
    weights = dict(member.replace(" ", "").partition(";")[::2] for member in members(header))
    return not re.fullmatch(r"q=0\.?0*", weights.get("gzip", weights.get("*", "q=0")))
