"""A request as the cache sees it: a visitor. Given what a render looked up, it knows their key, and whether
that render's response is the one that the site would have sent them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.config.cookies import CONSENT_COOKIES
from unstale.frameworks import REDUCTIONS
from unstale.reader.headers import bypass_for_headers, keyed_headers
from unstale.reader.key import MAX_HEADER_BYTES, MAX_HEADERS, Key, Variant, make_key
from unstale.reader.lookups import CONSENT, NO_LOOKUPS, UNWATCHED, Lookups
from unstale.reader.messages import Request
from unstale.reader.response import NO_NAME
from unstale.reader.target import Target, wildcards
from unstale.reasons import Bypass, Reason
from unstale.recording.log import ALL

_MAX_REMEMBERED_NAMES = 1000  # characters of cookie names. As a set, they take thirty times that in bytes
_COOKIE_VALUE = re.compile(r"=[^;]*")


class Cookies(NamedTuple):
    """The names of a visitor's cookies, without those of vary_cookies, which their key holds."""

    names: frozenset[str] = frozenset()
    unknown: str = ""  # one of them that is not in ignore_cookies
    consent: str = ""  # one of them that a consent banner set


@dataclass(slots=True)
class Visitor:
    config: Map
    request: Request
    target: Target
    host: str
    variant: Variant  # with no headers
    # Headers that each of their keys holds: the cookies of vary_cookies, or a fragment's variant.
    always_held: dict[str, str]
    cookies: Cookies
    presumed: Lookups = NO_LOOKUPS  # what every render counts as having read, if the site has no render log

    def key(self, lookups: Lookups) -> Key | Bypass:
        """The key that holds this visitor's values of the headers that were looked up."""
        held = self._headers_to_hold(lookups)
        if not held:
            return make_key(self.target, self.host, self.variant)
        if len(held) > MAX_HEADERS or sum(map(len, (*held, *held.values()))) > MAX_HEADER_BYTES:
            return Bypass(Reason.HEADER, max(held, key=lambda name: len(held[name])))
        return make_key(self.target, self.host, self.variant.with_headers(held))

    def agrees_with(self, key: Key, lookups: Lookups) -> bool:
        """Whether a render from one of their keys found, in each header that it looked up, what they sent."""
        for name, value in self._headers_to_hold(lookups).items():
            # The key may hold the header in its reduced form, or exactly as the visitor sent it.
            if key.held.get(name) not in (value, self.request.headers.get(name, value)):
                return False
        return True

    def bypass_for(self, lookups: Lookups) -> Bypass | None:
        """A bypass if the visitor has a cookie or an ignored parameter that the render looked up.

        No key holds those, so a stored page was rendered without them.
        """
        if cookie := self._cookie_among(lookups.cookies):
            return Bypass(Reason.COOKIE, cookie)
        if self.target.ignored and self._has_ignored_parameter(lookups.parameters):
            return Bypass(Reason.QUERY, self.target.ignored)
        return None

    def _headers_to_hold(self, lookups: Lookups) -> dict[str, str]:
        sent, held = self.request.headers, {}
        for name, (header, plainest) in REDUCTIONS.items():
            if name in lookups.headers and (value := plainest(sent.get(header, ""))):
                held[header] = value
        route = self.target.route
        if lookups.headers or lookups.vary or route.vary:
            for name in keyed_headers(self.config, route, tuple(sent), lookups.headers, lookups.vary):
                held[name] = sent[name]
        return held | self.always_held

    def _has_ignored_parameter(self, looked_up: frozenset[str]) -> bool:
        if UNWATCHED in looked_up and not self.config.sets_ignore_query:
            return True
        return ALL in looked_up or any(map(wildcards(self.config.ignore_query).fullmatch, looked_up))

    def _cookie_among(self, looked_up: frozenset[str]) -> str:
        if found := looked_up & self.cookies.names:
            return min(found) or NO_NAME
        if ALL in looked_up and self.cookies.unknown:
            return self.cookies.unknown
        return self.cookies.consent if CONSENT in looked_up else ""


def read_visitor(
    config: Map, request: Request, target: Target, host: str, variant: Variant
) -> Visitor | Bypass:
    headers = request.headers
    if request.identity:
        return Bypass(Reason.IDENTITY, request.identity)
    if bypass := bypass_for_headers(config, target.route, tuple(headers)):
        return bypass
    if headers.get("content-length", "0") not in ("0", ""):
        return Bypass(Reason.SPECIAL_REQUEST)
    if "text/event-stream" in headers.get("accept", ""):
        return Bypass(Reason.STREAM)

    jar, always_held = headers.get("cookie", ""), {}
    if target.route.vary_cookies:
        varied = _varied_cookies(target.route, jar)
        if isinstance(varied, Bypass):
            return varied
        if varied:
            always_held["cookie"] = varied
    # Visitors differ in their cookies' values, but seldom in the names. So drop the values, and cache the
    # result.
    names_only = _COOKIE_VALUE.sub("=", jar)
    sort = _other_cookies if len(names_only) <= _MAX_REMEMBERED_NAMES else _other_cookies.__wrapped__
    cookies = sort(config, target.route, names_only)
    return Visitor(config, request, target, host, variant, always_held, cookies)


def _varied_cookies(route: Route, header: str) -> str | Bypass:
    varied = {}
    for cookie in header.split(";"):
        name, _, value = cookie.strip(" \t").partition("=")
        if name in varied:  # sites differ on which of the two they take
            return Bypass(Reason.COOKIE, name)
        if name in route.vary_cookies:
            varied[name] = value
    return "; ".join(f"{name}={varied[name]}" for name in sorted(varied))


@lru_cache(maxsize=512)
def _other_cookies(config: Map, route: Route, names_only: str) -> Cookies:
    names = set()
    for cookie in names_only.split(";"):
        name, equals, _ = cookie.strip(" \t").partition("=")
        if (name or equals) and name not in route.vary_cookies:
            # With no "=", some sites read it as a name, and others as the value of a cookie with none.
            names |= {name.strip()} if equals else {name.strip(), ""}
    ignored = wildcards(config.ignore_cookies)
    unknown = min((name or NO_NAME for name in names if not ignored.fullmatch(name)), default="")
    consent = min(filter(wildcards(CONSENT_COOKIES).fullmatch, names), default="")
    return Cookies(frozenset(names), unknown, consent)
