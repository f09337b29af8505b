"""Which of a request's headers send it to the site, and which go in its key. The site sees no others."""

import re
from functools import lru_cache

from unstale.config import Map, Route
from unstale.reader.key import ALWAYS_KEYED
from unstale.reader.messages import HOP_BY_HOP
from unstale.reader.target import wildcards
from unstale.reasons import Bypass, Reason
from unstale.recording.log import ADDRESS_HEADER, ALL

UNUSUAL = "(unusual)"  # among a render's lookups: every header that is neither PERSONAL nor ROUTINE

# These belong to one connection or one visitor. No key holds them, and a page that varies on one is not
# stored.
NEVER_KEYED = HOP_BY_HOP | {
    *("forwarded", "x-forwarded-for", "x-real-ip", "content-length", "unstale-order", "unstale-refresh"),
    *("if-none-match", "if-modified-since", "unstale-edge"),
}
COUNTRIES = (
    *("cf-ipcountry", "cloudfront-viewer-country", "x-vercel-ip-country", "x-appengine-country"),
    *("x-country-code", "x-geo-country", "x-country"),
)
# These tell what kind of visitor this is. A render that read all headers may well depend on them.
PERSONAL = wildcards(
    ("user-agent", "sec-ch-ua*", "accept", "accept-language", "referer", "dnt", "sec-gpc", *COUNTRIES)
)
# Transport, tracing, and what load balancers and CDNs add. These count only if they are looked up by name.
ROUTINE_NAMES = tuple(
    """
    accept-charset cache-control pragma if-range priority from expect upgrade-insecure-requests
    sec-fetch-* sec-purpose purpose x-moz x-sec-purpose x-turbo-request-id

    traceparent tracestate baggage b3 x-b3-* sentry-trace uber-trace-id newrelic x-request-id request-id
    x-correlation-id x-request-start x-queue-start x-datadog-* x-amzn-trace-id x-cloud-trace-context

    via cdn-loop x-forwarded-server x-varnish x-timer x-envoy-* connect-time total-route-time rndr-id
    cf-ray cf-connecting-ip* cf-ew-via cf-warp-tag-id x-amz-cf-id fastly-ff fly-request-id fly-region
    fly-trace* x-azure-*ip x-azure-ref x-arr-log-id x-railway-*
    """.split()  # noqa: SIM905
)
ROUTINE = wildcards(ROUTINE_NAMES)

BYPASSING = {
    "authorization": Reason.AUTHORIZATION,
    "last-event-id": Reason.STREAM,
    **dict.fromkeys(("range", "upgrade", "transfer-encoding"), Reason.SPECIAL_REQUEST),
    **dict.fromkeys(("if-match", "if-unmodified-since"), Reason.SPECIAL_REQUEST),
    **dict.fromkeys(("x-http-method-override", "x-http-method", "x-method-override"), Reason.METHOD),
}
CREDENTIAL = re.compile(
    r"auth|token|secret|session|[cx]srf|passw|credential|jwt|oidc|saml|signature|api.?key|identity|principal"
    r"|user(?!.agent)|e.?mail|login|tenant|account|preview|^x-forwarded-prefix$"
    r"|(^|[-_])(key|cert|ssl.client|remote|uid|groups?|roles?)($|[-_])"
)


# These two functions take only the headers' names. Those repeat between visitors, so the results are cached.
@lru_cache(maxsize=512)
def bypass_for_headers(config: Map, route: Route, names: tuple[str, ...]) -> Bypass | None:
    for name in names:
        if name in BYPASSING:
            return Bypass(BYPASSING[name])
        if name in route.vary or is_ignored(config, name) or name == "sec-fetch-user":
            continue
        if CREDENTIAL.search(name):
            return Bypass(Reason.HEADER, name)
    return None


@lru_cache(maxsize=1024)
def keyed_headers(
    config: Map, route: Route, names: tuple[str, ...], looked_up: frozenset[str], vary: frozenset[str]
) -> tuple[str, ...]:
    """Those of a request's headers whose exact values its key holds, for a render with these lookups."""

    def is_keyed(name: str) -> bool:
        if name in ALWAYS_KEYED or name in NEVER_KEYED:
            return False
        if name in route.vary or name in vary:
            return True
        if is_ignored(config, name) or ADDRESS_HEADER.fullmatch(name):
            return False
        if name in looked_up:
            return True
        if ROUTINE.fullmatch(name):
            return False
        if PERSONAL.fullmatch(name):
            return ALL in looked_up
        return ALL in looked_up or UNUSUAL in looked_up

    return tuple(filter(is_keyed, names))


def is_ignored(config: Map, name: str) -> bool:
    """Whether the map ignores a header. Ignoring User-Agent also ignores Sec-CH-UA*, which repeat it."""
    ignored = wildcards(config.ignore_headers)
    return bool(ignored.fullmatch(name) or (name.startswith("sec-ch-ua") and ignored.fullmatch("user-agent")))
