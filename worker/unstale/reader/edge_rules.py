"""Which requests an edge answers by itself, and which it passes on to a reader.

`unstale edge` prints these rules in the edge's own language. A reader judges each page by the same rules, and
the edge names them in each request, so that an edge with other rules is given nothing to keep.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import blake2b

from unstale.config import Map
from unstale.config.edge import EdgeKind, is_cookie_pattern
from unstale.reader.headers import BYPASSING, COUNTRIES, CREDENTIAL, ROUTINE_NAMES, is_ignored
from unstale.reader.target import wildcards

RULES_HEADER = "unstale-edge"

# Every page varies on these, since they say which site was asked for.
SITE_HEADERS = ("x-forwarded-proto", "x-forwarded-host", "forwarded")

_FROM_BROWSERS = (
    *("accept", "accept-language", "user-agent", "referer", "origin", "dnt", "sec-gpc"),
    *("sec-ch-ua", "sec-ch-ua-mobile", "sec-ch-ua-platform"),
    *("sec-fetch-dest", "sec-fetch-mode", "sec-fetch-site", "sec-fetch-user"),
)
# No key holds these as they were sent.
_TRANSPORT = (
    *("host", "connection", "keep-alive", "te", "cookie", "accept-encoding"),
    *("if-none-match", "if-modified-since", "x-forwarded-for", "x-real-ip", "true-client-ip", RULES_HEADER),
    *("x-forwarded-proto", "x-forwarded-host"),
)


@dataclass(frozen=True)
class EdgeRules:
    """In the names of cookies and in `harmless_headers`, `*` is a wildcard."""

    kind: EdgeKind
    passed_cookies: tuple[str, ...]
    harmless_cookies: tuple[str, ...] | None  # if set, a request with any other cookie is passed on too
    keyed_headers: tuple[str, ...]  # the edge keeps a copy for each value, if a page varies on them
    harmless_headers: tuple[str, ...]  # a request with a header that is in neither list is passed on

    @cached_property
    def id(self) -> str:
        return blake2b(repr(self).encode(), digest_size=6).hexdigest()

    def passes_cookie(self, name: str) -> bool:
        if wildcards(self.passed_cookies).fullmatch(name):
            return True
        return self.harmless_cookies is not None and not wildcards(self.harmless_cookies).fullmatch(name)

    def passes_header(self, name: str) -> bool:
        if name in self.plain_headers:
            return False
        # Only Varnish can match a header's name against a pattern.
        is_harmless = self.kind == "varnish" and wildcards(self.harmless_headers).fullmatch(name)
        return not is_harmless or name in BYPASSING or bool(CREDENTIAL.search(name))

    @property
    def plain_headers(self) -> list[str]:
        """The headers that do not make the edge pass a request on, without those that have a wildcard."""
        return [name for name in (*self.keyed_headers, *self.harmless_headers) if "*" not in name]


@cache
def edge_rules(config: Map) -> EdgeRules:
    edge = config.edge
    assert edge
    keyed = [*_FROM_BROWSERS, "x-forwarded-port"]
    # Only Varnish can key on a country or on a route's `vary`. A CDN looks for its copy first: it adds the
    # country afterwards, and a load balancer may add more.
    if edge.kind == "varnish":
        keyed += [*COUNTRIES, *(name for route in config.routes for name in route.vary)]
    # Each CDN adds headers of its own, which repeat the scheme or the encoding.
    if edge.kind == "fastly":
        keyed += ["fastly-client", "fastly-ssl", "fastly-orig-accept-encoding"]
    if edge.kind == "cloudflare":
        keyed.append("cf-visitor")

    def is_no_credential(name: str) -> bool:
        is_vouched_for = is_ignored(config, name) or name == "sec-fetch-user"
        return name not in BYPASSING and (is_vouched_for or not CREDENTIAL.search(name))

    harmless = [*_TRANSPORT, *ROUTINE_NAMES, *config.ignore_headers]
    ignored_cookies = tuple(filter(is_cookie_pattern, config.ignore_cookies))
    return EdgeRules(
        kind=edge.kind,
        passed_cookies=edge.cookies,
        harmless_cookies=ignored_cookies if edge.passes_unknown_cookies else None,
        keyed_headers=tuple(
            name for name in dict.fromkeys(keyed) if is_no_credential(name) and _is_plain(name)
        ),
        harmless_headers=tuple(
            name
            for name in dict.fromkeys(harmless)
            if name not in keyed and is_no_credential(name) and _is_plain(name.replace("*", "x"))
        ),
    )


def _is_plain(name: str) -> bool:
    """Whether VCL can name the header."""
    return name[0].isalpha() and name.replace("-", "").isalnum()


def site_key(config: Map) -> str:
    """The purge key that every copy at the edge has, so that one purge removes them all."""
    return config.name


def page_key(name: str) -> str:
    """The purge key of all of a URL's variants, given the name of any. It is hex: Cloudflare ignores case."""
    return blake2b(name.partition("#")[0].encode(), digest_size=8).hexdigest()
