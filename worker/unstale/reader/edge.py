"""Lets an edge keep a hit, for as long as no purge is needed to stay within `max_staleness`.

A page suits the edge if the edge can tell who may have it. So each visitor who might get a different page
must either be passed on to a reader by the edge's rules, or get a copy of their own by `Vary`.
"""

import re
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from unstale.config import Map
from unstale.config.cookies import CONSENT_COOKIES
from unstale.frameworks import REDUCTIONS
from unstale.reader.context import Context
from unstale.reader.edge_rules import RULES_HEADER, SITE_HEADERS, edge_rules, page_key, site_key
from unstale.reader.headers import keyed_headers
from unstale.reader.key import FRAGMENT_HOST, Key
from unstale.reader.lookups import CONSENT
from unstale.reader.machine import Serve
from unstale.reader.messages import Headers, Reply, field, members
from unstale.reader.page import Page, reply_with
from unstale.reader.request import Visitor
from unstale.reasons import Reason
from unstale.recording.log import ALL
from unstale.store import edge
from unstale.store.operation import Operation, Unavailable
from unstale.store.pages import Stored
from unstale.tags import digest

MAX_VARY_LENGTH = 1500
# A CDN counts a lifetime from when the response reaches it. Our VCL counts from when Varnish asked.
TRANSIT_SECONDS = 1

_HEADER_NAME = re.compile(r"[!#$%&'+.^_`|~0-9a-z-]+")
_ADDED_BY_EDGES = frozenset({"x-varnish", "cdn-loop", "fastly-ff", "cf-ray", "surrogate-capability"})
_REPLACED = frozenset(
    {"vary", "surrogate-control", "surrogate-key", "cloudflare-cdn-cache-control", "cache-tag"}
)


def why_not_at_edge(config: Map, key: Key, page: Page) -> str:
    """For `explain`: why the edge could not tell who may have the page. "" if it can."""
    rules = edge_rules(config)
    if page.slots or field(page.headers, "set-cookie"):
        return "it has a token, a nonce or a cookie that a reader gives to each visitor"
    if page.fill:
        return "it reads the session, so the site's agent must say who may have it"

    cookies = {*page.lookups.cookies, *key.target.route.vary_cookies}
    if ALL in cookies and rules.harmless_cookies is None:
        return 'it may read any cookie. Add "..." to `cookies` in [edge]'
    if CONSENT in cookies and not all(map(rules.passes_cookie, CONSENT_COOKIES)):
        return "it may read the cookies of consent banners, since it has no render log and says Vary: Cookie"
    for name in sorted(cookies - {ALL, CONSENT}):
        if not rules.passes_cookie(name):
            return f"it depends on the cookie {name}. Add that to `cookies` in [edge]"

    for name in key.held:
        if name == "cookie":
            return "it is for visitors with a cookie of `vary_cookies`"
        if name not in rules.keyed_headers:
            return f"it is for one value of the header {name}, on which the edge does not key"
    if len(_vary(config, key, page)) > MAX_VARY_LENGTH:
        return "it varies on too many headers"
    return ""


def why_passed_on(visitor: Visitor) -> str:
    """For `explain`: why the edge would pass this request on, whatever its page. "" if it would not."""
    rules = edge_rules(visitor.config)
    if cookie := min(filter(rules.passes_cookie, visitor.cookies.names), default=""):
        return f"the edge passes on a request with the cookie {cookie}"
    if header := min(filter(rules.passes_header, visitor.request.headers), default=""):
        return f"the edge passes on a request with the header {header}, unless `ignore_headers` has it"
    return ""


def reply_for_edge(context: Context, visitor: Visitor, hit: Serve) -> Operation[Reply | None]:
    """A hit with a lifetime and keys. None if the edge is not to keep it."""
    config, key, page = context.config, hit.key, hit.page
    rules = edge_rules(config)
    if not hit.stored or visitor.host == FRAGMENT_HOST:
        return None
    if any(map(rules.passes_cookie, visitor.cookies.names)) or why_not_at_edge(config, key, page):
        return None
    seconds = 0
    with suppress(Unavailable):  # the visitor still gets their hit
        if _has_our_rules(rules.id, visitor.request.headers):
            seconds = yield from _lifetime(config, key, hit.stored)
        else:
            yield from context.remind(key.target.route, Reason.EDGE_RULES, [rules.kind])
    if seconds < 1:
        return None

    headers = [header for header in page.headers if header[0] not in _REPLACED]
    headers.append(("vary", _vary(config, key, page)))
    # An edge keeps its old headers after a 304. So this reply's ETag is a digest of the headers too, and
    # differs from that of an ordinary hit.
    for_edge = replace(page, headers=headers, digest=digest(repr((page.digest, headers)), len(page.digest)))
    reply = reply_with(for_edge, visitor.request, "unstale; hit")
    assert reply
    # An edge would take our Age off the lifetime.
    kept = [header for header in reply.headers if header[0] != "age"]
    return Reply(reply.status, kept + _instructions(config, key, seconds), reply.body)


def _has_our_rules(rules_id: str, headers: dict[str, str]) -> bool:
    """Whether the edge that sent the request runs this map's rules.

    A request that came through no edge counts too, so that an operator can see what the edge would be sent.
    """
    if RULES_HEADER in headers:
        return headers[RULES_HEADER] == rules_id
    return _ADDED_BY_EDGES.isdisjoint(headers)


def _lifetime(config: Map, key: Key, stored: Stored) -> Operation[int]:
    """Whole seconds until the first of these ends: the confirmation, the page's ttl and its life."""
    asked = time.time()
    vouched_for = yield from edge.seconds_vouched_for(key.address, stored)
    ends = min(asked + vouched_for, asked + config.short_life, stored.ends)
    transit = 0 if edge_rules(config).kind == "varnish" else TRANSIT_SECONDS
    return int(ends - time.time() - transit)


def _instructions(config: Map, key: Key, seconds: int) -> Headers:
    keys = site_key(config), page_key(key.address.name)
    lifetime = f"max-age={seconds}, stale-while-revalidate=0, stale-if-error=0"
    if edge_rules(config).kind == "cloudflare":
        return [("cloudflare-cdn-cache-control", lifetime), ("cache-tag", ",".join(keys))]
    return [("surrogate-control", lifetime), ("surrogate-key", " ".join(keys))]


def _vary(config: Map, key: Key, page: Page) -> str:
    """The Vary header for the edge: every request header that the page's key would hold.

    It never names Cookie, since the edge passes on each request with a cookie that matters.
    """
    route, lookups = key.target.route, page.lookups
    named = _header_names({*lookups.headers, *lookups.vary, *route.vary})
    candidates = (*edge_rules(config).keyed_headers, *named)
    names = [*keyed_headers(config, route, candidates, lookups.headers, lookups.vary), *SITE_HEADERS]
    names += [reduction.header for name, reduction in REDUCTIONS.items() if name in lookups.headers]
    if "accept-encoding" in members(field(page.headers, "vary")):
        names.append("accept-encoding")
    return ", ".join(dict.fromkeys(names)).title()


def _header_names(lookups: Iterable[str]) -> list[str]:
    """The real header names among the lookups, without markers such as ALL and UNUSUAL."""
    return sorted(filter(_HEADER_NAME.fullmatch, lookups))
