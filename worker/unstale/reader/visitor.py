"""A request as the cache sees it: what goes in its key, what kind of visitor sent it, and their cookies."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

from unstale.config import Map, Route
from unstale.reader.headers import PRESUMED, TRAITS, is_usual_accept, roles
from unstale.reader.key import MAX_VARIED_BYTES, MAX_VARY, NEVER_KEYED, Key, Variant, make_key
from unstale.reader.messages import Request
from unstale.reader.readings import READINGS
from unstale.reader.response import NO_NAME
from unstale.reader.target import Target, wildcards
from unstale.reasons import Bypass, Reason

# Headers that a URL has turned out to depend on. True if the key needs a header's exact value, and False if
# the value that stands for the visitor's kind will do.
Joined = Mapping[str, bool]
# What a render looked up, by name. None if that is not known, so it may have been anything.
Names = Collection[str] | None
Kind = dict[str, str]

ADDRESS = "(address)"  # a part of a kind that no key can hold
_MAX_REMEMBERED_NAMES = 1000  # characters: as a set, they take thirty times that
_COOKIE_VALUE = re.compile(r"=[^;]*")


@dataclass(slots=True)
class Visitor:
    request: Request
    target: Target
    host: str
    variant: Variant  # with no headers
    keyed: dict[str, str]  # the headers that every key of this request holds
    traits: Kind
    cookies: Collection[str] = ()  # the names of all but those in the key
    unknown_cookie: str = ""  # one of them that is not ignored
    is_key: bool = False  # it is nothing but its key, as for a fragment, so there is nothing to compare
    waited: bool = False  # for a render from the key, which turned out not to suit them

    def key(self, joined: Joined) -> Key | Bypass:
        held = self.keyed
        if joined:
            given = self.request.headers
            values = {name: (given if exact else self.traits).get(name) for name, exact in joined.items()}
            for name in joined.keys() & READINGS:
                header, plainest = READINGS[name]
                own = given.get(header, "")
                if header not in joined:
                    values[header] = plainest(own)
                elif plainest(values[header] or "") != plainest(own):  # as for the class of all crawlers
                    values[header] = own
            held = {name: value for name, value in values.items() if value} | held
        if not held:
            return make_key(self.target, self.host, self.variant)
        if not NEVER_KEYED.isdisjoint(held):
            return Bypass(Reason.VARY, ", ".join(held))
        if len(held) > MAX_VARY or sum(map(len, (*held, *held.values()))) > MAX_VARIED_BYTES:
            return Bypass(Reason.VARIANT_TOO_LONG, ", ".join(held)[:200])
        return make_key(self.target, self.host, self.variant.with_headers(held))

    def agrees_with(self, key: Key, vary: tuple[str, ...]) -> bool:
        """Whether the key has the visitor's own values of all that a page varies on."""
        held, given = dict(key.variant.headers), self.request.headers
        return all(_value(held, name) == _value(given, name) for name in vary)

    def kind(self, joined: Joined, read: Names, status: int) -> Kind:
        """What the key does not hold of the visitor, and a page may yet depend on.

        `read` are the headers that the page's render looked up. Once a page differs between classes of
        device, it may well differ within one, so then each User-Agent is a kind of its own.
        """
        given, kind = self.request.headers, {}
        for name, usual in self.traits.items():
            if name in (PRESUMED if read is None else read):
                if name not in joined:
                    if usual:
                        kind[name] = usual
                elif not joined[name] and given[name] != usual:
                    kind[name] = given[name]
        # "Not found" is how sites hide a page from all but some addresses, and only a log can rule that out.
        if status in (404, 410) and (self.variant.proxied or read is None):
            kind[ADDRESS] = given.get("x-forwarded-for") or self.request.client
        return kind

    def loses_parameters(self, status: int) -> bool:
        """A redirect that was rendered without the click ids would take them from the visitor."""
        return self.target.trimmed and status in (301, 308)

    def cookie_among(self, read: Names) -> str:
        """A cookie of the visitor's that a render would have found, if there is one."""
        if read is None:
            return self.unknown_cookie
        for name in read:
            if name in self.cookies:
                return name or NO_NAME
        return ""


def _value(headers: Mapping[str, str], name: str) -> str | None:
    return READINGS[name].of(headers) if name in READINGS else headers.get(name)


def read_visitor(
    config: Map, request: Request, target: Target, host: str, variant: Variant
) -> Visitor | Bypass:
    headers = request.headers
    if request.identity:
        return Bypass(Reason.IDENTITY, request.identity)
    if isinstance(names := roles(config, target.route, tuple(headers)), Bypass):
        return names
    if headers.get("content-length", "0") not in ("0", ""):
        return Bypass(Reason.REQUEST_BODY)
    if "text/event-stream" in headers.get("accept", ""):
        return Bypass(Reason.STREAM)
    keyed = {name: headers[name] for name in names.keyed} if names.keyed else {}
    traits = {name: headers[name] for name in names.traits}
    for name in names.classed:
        traits[name] = TRAITS[name](traits[name])
    if "accept" in traits and not is_usual_accept(headers["accept"]):
        del traits["accept"]
        keyed["accept"] = headers["accept"]
    if not (jar := headers.get("cookie")):
        return Visitor(request, target, host, variant, keyed, traits)
    if target.route.vary_cookies:
        if isinstance(varied := _varied_cookies(target.route, jar), Bypass):
            return varied
        keyed |= {"cookie": varied} if varied else {}
    names_only = _COOKIE_VALUE.sub("=", jar)
    sort = _other_cookies if len(names_only) <= _MAX_REMEMBERED_NAMES else _other_cookies.__wrapped__
    cookies, unknown = sort(config, target.route, names_only)
    return Visitor(request, target, host, variant, keyed, traits, cookies, unknown)


def _varied_cookies(route: Route, header: str) -> str | Bypass:
    varied = {}
    for cookie in header.split(";"):
        name, _, value = cookie.strip(" \t").partition("=")
        if name in varied:
            return Bypass(Reason.COOKIE, name)
        if name in route.vary_cookies:
            varied[name] = value
    return "; ".join(f"{name}={varied[name]}" for name in sorted(varied))


@lru_cache(maxsize=512)
def _other_cookies(config: Map, route: Route, names_only: str) -> tuple[frozenset[str], str]:
    """Their names, and one that is not ignored. Visitors differ in their cookies' values, seldom in these."""
    names = set()
    for cookie in names_only.split(";"):
        name, equals, _ = cookie.strip(" \t").partition("=")
        if (name or equals) and name not in route.vary_cookies:
            # With no "=", some sites read it as a name, and others as the value of a cookie with none.
            names |= {name.strip()} if equals else {name.strip(), ""}
    ignored = wildcards(config.ignore_cookies)
    unknown = min((name or NO_NAME for name in names if not ignored.fullmatch(name)), default="")
    return frozenset(names), unknown
