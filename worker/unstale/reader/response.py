"""What the head of a response says about sharing it, and for how long."""

import re
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from unstale.config import Route
from unstale.reader.headers import NEVER_KEYED
from unstale.reader.key import ALWAYS_KEYED
from unstale.reader.messages import Headers, field, members
from unstale.reasons import Bypass, Reason

MAX_VARY = 16
MAX_VARY_LENGTH = 500
NO_NAME = "(no name)"
STATUSES = (200, 301, 308, 404, 410)

_STREAM = re.compile(r"text/event-stream|multipart/x-mixed-replace", re.I)
_FORBIDDEN = re.compile(r"\b(private|no-store|no-cache|s-maxage=\"?0+)\b", re.I)
_LIFETIME = re.compile(r"\b(s-maxage|max-age)=\"?(-?[0-9]+)")
_EXPIRES, _MAX_AGE = re.compile(r";\s*expires=([^;]*)", re.I), re.compile(r";\s*max-age=", re.I)


def is_error(status: int) -> bool:
    """Whether the site is failing or overloaded, which says nothing of the page."""
    return status >= 500 or status == 429


def judge(route: Route, status: int, headers: Headers) -> Bypass | None:
    """Why a response with this head must not be shared, if so."""
    if is_error(status):
        return Bypass(Reason.ERROR, f"status {status}")
    if status not in STATUSES:
        return Bypass(Reason.STATUS, str(status))
    for name, value in headers:
        if name == "set-cookie" and cookie_name(value) in route.vary_cookies:
            continue  # it may be shared if other renders set the same: see set_cookies.py
        if name in ("set-cookie", "set-cookie2"):
            return Bypass(Reason.SET_COOKIE, cookie_name(value))
        if name == "content-type" and _STREAM.search(value):
            return Bypass(Reason.STREAM)
        if name == "content-encoding" and value.lower() != "identity":
            return Bypass(Reason.ENCODED, value)
    if "private" not in route.accept and (forbidden := forbids_sharing(headers)):
        return Bypass(Reason.CACHE_CONTROL, forbidden)
    vary = sorted(set(members(field(headers, "vary"))) - ALWAYS_KEYED)
    is_too_long = len(vary) > MAX_VARY or len(ascii(vary)) > MAX_VARY_LENGTH
    if is_too_long or "*" in vary or not NEVER_KEYED.isdisjoint(vary):
        return Bypass(Reason.VARY, ", ".join(vary)[:200])
    return None


def cookie_name(set_cookie: str) -> str:
    name, equals, _ = set_cookie.partition(";")[0].partition("=")
    return name.strip()[:100] if equals else NO_NAME  # it is all value


def with_max_age(set_cookie: str) -> str:
    """Turns a cookie's Expires into Max-Age. A stored date would leave later visitors a shorter cookie."""
    expires = _EXPIRES.search(set_cookie)
    seconds = _seconds_until(expires[1]) if expires else None
    if seconds is None:
        return set_cookie
    rest = _EXPIRES.sub("", set_cookie)
    return rest if _MAX_AGE.search(rest) else f"{rest}; Max-Age={max(round(seconds), 0)}"


def forbids_sharing(headers: Headers) -> str:
    """The header that forbids shared caching, or makes the response stale at once. "" if there is none."""
    for name, value in headers:
        if _is_directive(name) and (found := _FORBIDDEN.search(value)):
            return f"{name}: {found[0]}"
    return next((header for header, seconds in _lifetimes(headers).items() if seconds <= 0), "")


def lifetime(route: Route, headers: Headers) -> float:
    """For how much longer the site lets a shared cache keep it. That may have run out since `judge`."""
    given = (left for left in _lifetimes(headers).values() if left > 0 or "private" not in route.accept)
    return min(given, default=float("inf"))


def stale_if_error(headers: Headers) -> int:
    """For how many seconds the site lets a stale copy stand in for an error. RFC 5861."""
    found = re.search(r'\bstale-if-error="?([0-9]{1,9})\b', field(headers, "cache-control").lower())
    return int(found[1]) if found else 0


def without_lifetimes(headers: Headers, *, private: bool = False) -> Headers:
    """Replaces the site's lifetimes with `no-cache`, since a commit cannot drop a browser's copy.

    A response that says `immutable` keeps its headers, unless it must be `private`.
    """
    directives = members(field(headers, "cache-control"))
    if "immutable" in directives and not private:
        return headers
    kept = [h for h in headers if not _is_directive(h[0]) and h[0] not in ("expires", "x-accel-expires")]
    ours = ["private"] * private + ["no-cache"] + ["no-transform"] * ("no-transform" in directives)
    return [*kept, ("cache-control", ", ".join(ours))]


def _lifetimes(headers: Headers) -> dict[str, float]:
    """Seconds left, by the header that says so. RFC 9111, section 4.2, and its kin for CDNs and nginx."""
    found: dict[str, float] = {}
    for name in {name for name, _ in headers if _is_directive(name)}:
        given = dict(_LIFETIME.findall(field(headers, name).lower()))
        if directive := next((word for word in ("s-maxage", "max-age") if word in given), None):
            found[f"{name}: {directive}={given[directive][:20]}"] = float(given[directive])
    if (age := field(headers, "age")).isdecimal():
        found = {header: seconds - float(age) for header, seconds in found.items()}
    if nginx := re.fullmatch(r"(@?)([0-9]{1,20})", field(headers, "x-accel-expires")):
        found[f"x-accel-expires: {nginx[0]}"] = float(nginx[2]) - (time.time() if nginx[1] else 0)
    if (expires := field(headers, "expires")) and not any(h.startswith("cache-control") for h in found):
        found[f"expires: {expires[:100]}"] = _seconds_until(expires) or 0  # an invalid date counts as past
    return found


def _seconds_until(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed) - time.time()
    return None


def _is_directive(name: str) -> bool:
    return name.endswith("cache-control") or name in ("surrogate-control", "edge-control", "pragma")
