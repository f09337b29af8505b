"""What a request's headers say: which site it is for, and whether it is someone in particular."""

import re
from functools import lru_cache
from ipaddress import ip_address

from unstale.config import Map, Route
from unstale.reader.messages import Request, members
from unstale.reader.target import wildcards
from unstale.reasons import Reason, Refusal

_HOST = re.compile(r"(?:[a-z0-9_.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::[0-9]{1,5})?")
_FORWARDED = re.compile(r'(?:^|[;,])\s*(proto|host)="?([^";,]*)')
_CREDENTIAL = re.compile(
    r"auth|token|secret|session|[cx]srf|passw|credential|jwt|oidc|saml|signature|api.?key|identity|principal"
    r"|user(?!.agent)|e.?mail|login|tenant|account|preview"
    r"|(^|[-_])(key|cert|ssl.client|remote|uid|groups?|roles?)($|[-_])"
)
_PASSED = {
    "authorization": Reason.AUTHORIZATION,
    "range": Reason.RANGE,
    "upgrade": Reason.UPGRADE,
    "last-event-id": Reason.STREAM,
    "transfer-encoding": Reason.REQUEST_BODY,
    "if-match": Reason.PRECONDITION,
    "if-unmodified-since": Reason.PRECONDITION,
}
_plain_names: set[str] = set()  # header names that were found to say nothing


def locate(config: Map, request: Request) -> tuple[str, str] | Refusal:
    """The scheme and the host that the visitor asked for."""
    get = request.headers.get
    claims = get("x-forwarded-proto"), get("x-forwarded-host"), get("forwarded")
    host = get("host", "")
    if claims == (None, None, None):
        return _own_site(request.scheme, host[:300])
    claimed = _claimed_site(request.scheme, host[:300], *(claim and claim[:1000] for claim in claims))
    if claimed == _own_site(request.scheme, host[:300]) or is_trusted(config, request.client):
        return claimed
    # The site may believe these headers. Rendering without them could store a redirect loop.
    return Refusal(Reason.UNTRUSTED_PROXY, request.client)


@lru_cache(maxsize=1024)
def is_trusted(config: Map, client: str) -> bool:
    try:
        address = ip_address(client or "127.0.0.1")  # a Unix socket has no address
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in config.trusted_proxies)


def screen(route: Route, request: Request) -> Refusal | None:
    """Why only the site can answer, if so."""
    headers = request.headers
    if request.identity:
        return Refusal(Reason.IDENTITY, request.identity)
    if not _plain_names.issuperset(headers):
        for name in headers:
            if name in _PASSED:
                return Refusal(_PASSED[name])
            if name == "x-forwarded-prefix" or (_CREDENTIAL.search(name) and name != "sec-fetch-user"):
                if name not in route.vary:
                    return Refusal(Reason.HEADER, name)
            elif len(_plain_names) < 1000 and len(name) < 100:
                _plain_names.add(name)
    if headers.get("content-length", "0") not in ("0", ""):
        return Refusal(Reason.REQUEST_BODY)
    if "text/event-stream" in headers.get("accept", ""):
        return Refusal(Reason.STREAM)
    return None


def keyed_cookies(config: Map, route: Route, header: str) -> str | Refusal:
    """The Cookie header that the site may see."""
    ignored, kept = wildcards(config.ignore_cookies), {}
    for cookie in header.split(";"):
        name, _, value = cookie.strip(" \t").partition("=")
        if name in route.vary_cookies and name not in kept:
            kept[name] = value
        elif name in kept or ((name or value) and not ignored.fullmatch(name)):
            return Refusal(Reason.COOKIE, name)
    return "; ".join(f"{name}={kept[name]}" for name in sorted(kept)) if kept else ""


@lru_cache(maxsize=1024)
def _own_site(scheme: str, host: str) -> tuple[str, str] | Refusal:
    if scheme not in ("http", "https") or not _HOST.fullmatch(host.lower()):
        return Refusal(Reason.BAD_HOST)
    return scheme, host.lower().removesuffix(":443" if scheme == "https" else ":80")


@lru_cache(maxsize=1024)
def _claimed_site(
    scheme: str, host: str, schemes: str | None, hosts: str | None, forwarded: str | None
) -> tuple[str, str] | Refusal:
    claims = {"proto": set(members(schemes or "")), "host": set(members(hosts or ""))}
    for name, value in _FORWARDED.findall((forwarded or "").lower()):
        claims[name].add(value.strip())
    if any(len(values) > 1 for values in claims.values()):
        return Refusal(Reason.BAD_HOST)
    return _own_site(next(iter(claims["proto"]), scheme), next(iter(claims["host"]), host))
