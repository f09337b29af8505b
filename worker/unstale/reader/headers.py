"""What each request header means to the cache.

A header is one of four things. A credential sends the request to the site. An inert one is dropped.
A trait tells what kind of visitor this is, and is checked. Any other joins the key, and reaches the site.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from unstale.config import Map, Route
from unstale.reader.key import ALWAYS_KEYED, NEVER_KEYED
from unstale.reader.target import wildcards
from unstale.reasons import Bypass, Reason

BROWSER_ACCEPT = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"

_PASSED = {
    "authorization": Reason.AUTHORIZATION,
    "range": Reason.RANGE,
    "upgrade": Reason.UPGRADE,
    "last-event-id": Reason.STREAM,
    "transfer-encoding": Reason.REQUEST_BODY,
    "if-match": Reason.PRECONDITION,
    "if-unmodified-since": Reason.PRECONDITION,
    **dict.fromkeys(("x-http-method-override", "x-http-method", "x-method-override"), Reason.METHOD),
}
_CREDENTIAL = re.compile(
    r"auth|token|secret|session|[cx]srf|passw|credential|jwt|oidc|saml|signature|api.?key|identity|principal"
    r"|user(?!.agent)|e.?mail|login|tenant|account|preview|^x-forwarded-prefix$"
    r"|(^|[-_])(key|cert|ssl.client|remote|uid|groups?|roles?)($|[-_])"
)
_INERT = wildcards(
    (
        # Transport, and a browser's hints
        *("accept-charset", "cache-control", "pragma", "if-range", "priority", "from", "expect"),
        *("upgrade-insecure-requests", "sec-fetch-*", "sec-ch-ua*", "sec-purpose", "purpose", "x-moz"),
        # Tracing
        *(
            "traceparent",
            "tracestate",
            "baggage",
            "b3",
            "x-b3-*",
            "sentry-trace",
            "uber-trace-id",
            "newrelic",
        ),
        *(
            "x-request-id",
            "request-id",
            "x-correlation-id",
            "x-request-start",
            "x-queue-start",
            "x-datadog-*",
        ),
        *("x-amzn-trace-id", "x-cloud-trace-context"),
        # Load balancers and CDNs
        *("via", "cdn-loop", "x-forwarded-server", "x-original-forwarded-for", "true-client-ip", "client-ip"),
        *("x-client-ip", "x-varnish", "x-timer", "x-envoy-*", "connect-time", "total-route-time", "rndr-id"),
        *("cf-ray", "cf-connecting-ip*", "cf-ew-via", "cf-warp-tag-id", "x-amz-cf-id", "do-connecting-ip"),
        *("cloudfront-viewer-address", "fastly-client-ip", "fastly-ff", "fly-client-ip", "fly-request-id"),
        *("fly-region", "fly-trace*", "x-azure-*ip", "x-azure-ref", "x-arr-log-id", "x-railway-*"),
    )
)
_SAFARI = "like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.0 Mobile/15E148 Safari/604.1"
_CHROME = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
# By the first pattern that matches: the User-Agent that stands for all of that class.
_DEVICES = {
    r"bot\b|crawl|spider|slurp|facebookexternalhit": "Mozilla/5.0 (compatible; unstalebot/1.0)",
    r"ipad|tablet|kindle|silk|android(?!.*mobi)": f"Mozilla/5.0 (iPad; CPU OS 18_0 {_SAFARI}",
    r"mobi|iphone|opera mini": f"Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 {_SAFARI}",
    r"^mozilla/": f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {_CHROME}",
}


@lru_cache(maxsize=1024)
def _device(agent: str) -> str:
    """A script such as curl is of the class that sends none."""
    return next((usual for pattern, usual in _DEVICES.items() if re.search(pattern, agent, re.I)), "")


# Too varied to check on a guess, so these are traits only where a render log shows that the page read them.
HINTS = ("referer", "sec-fetch-dest", "sec-fetch-mode", "sec-fetch-site", "sec-ch-ua", "sec-ch-ua-platform")
# For each trait, from a visitor's value to the one that stands for all visitors like them. "" stands for
# no header at all. The likeliest to matter come first.
TRAITS: dict[str, Callable[[str], str]] = {
    "accept-language": str,
    "user-agent": lambda agent: _device(agent[:500]),
    **dict.fromkeys(("cf-ipcountry", "cloudfront-viewer-country", "x-vercel-ip-country"), str),
    **dict.fromkeys(("x-appengine-country", "x-country-code", "x-geo-country", "x-country"), str),
    "accept": lambda accept: "" if accept == "*/*" else BROWSER_ACCEPT,
    "sec-ch-ua-mobile": lambda mobile: mobile if mobile == "?1" else "",
    **dict.fromkeys(("dnt", "sec-gpc", *HINTS), str),
}
PRESUMED = frozenset(TRAITS.keys() - HINTS)  # what a page may have read, if that is not known


class Roles(NamedTuple):
    keyed: tuple[str, ...]
    traits: tuple[str, ...]
    classed: tuple[str, ...]  # the traits for which another value may stand


@lru_cache(maxsize=512)
def roles(config: Map, route: Route, names: tuple[str, ...]) -> Roles | Bypass:
    """Sorts a request's headers by their names, which visitors with the same browser share."""
    keyed, traits, ignored = [], set(), wildcards(config.ignore_headers)
    for name in names:
        if name in _PASSED:
            return Bypass(_PASSED[name])
        if name in ALWAYS_KEYED:
            continue
        if name in route.vary:
            keyed.append(name)
        elif ignored.fullmatch(name):
            continue
        elif name in TRAITS:
            traits.add(name)
        elif _CREDENTIAL.search(name) and name != "sec-fetch-user":
            return Bypass(Reason.HEADER, name)
        elif name not in NEVER_KEYED and not _INERT.fullmatch(name):
            keyed.append(name)
    ordered = tuple(name for name in TRAITS if name in traits)
    return Roles(tuple(keyed), ordered, tuple(name for name in ordered if TRAITS[name] is not str))


def is_usual_accept(accept: str) -> bool:
    """Whether it is a browser's for a page, or takes anything."""
    return accept == "*/*" or (accept.partition(",")[0] == "text/html" and "json" not in accept)
