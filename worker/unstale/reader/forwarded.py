"""Which scheme and host a request is for, and when its forwarded headers are believed."""

import re
from functools import lru_cache
from ipaddress import ip_address

from unstale.config import Map
from unstale.reader.messages import Request, members
from unstale.reasons import Bypass, Reason

_HOST = re.compile(r"(?:[a-z0-9_.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::[0-9]{1,5})?")
_FORWARDED = re.compile(r'(?:^|[;,])\s*(proto|host)="?([^";,]*)')


def locate(config: Map, request: Request) -> tuple[str, str] | Bypass:
    """The scheme and the host that the visitor asked for."""
    get = request.headers.get
    claims = get("x-forwarded-proto"), get("x-forwarded-host"), get("forwarded")
    host = get("host", "")
    if claims == (None, None, None):
        return _own_site(request.scheme, host[:300])
    claimed = _claimed_site(request.scheme, host[:300], *(claim and claim[:1000] for claim in claims))
    if claimed == _own_site(request.scheme, host[:300]) or is_trusted(config, request.client):
        return claimed
    # We do not trust this client's forwarded headers, but the site may. So the request bypasses the cache: a
    # render without those headers could store a redirect loop.
    return Bypass(Reason.UNTRUSTED_PROXY, request.client)


@lru_cache(maxsize=1024)
def is_trusted(config: Map, client: str) -> bool:
    try:
        address = ip_address(client or "127.0.0.1")  # a Unix socket has no address
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in config.trusted_proxies)


@lru_cache(maxsize=1024)
def _own_site(scheme: str, host: str) -> tuple[str, str] | Bypass:
    if scheme not in ("http", "https") or not _HOST.fullmatch(host.lower()):
        return Bypass(Reason.BAD_HOST)
    return scheme, host.lower().removesuffix(":443" if scheme == "https" else ":80")


@lru_cache(maxsize=1024)
def _claimed_site(
    scheme: str, host: str, schemes: str | None, hosts: str | None, forwarded: str | None
) -> tuple[str, str] | Bypass:
    claims = {"proto": set(members(schemes or "")), "host": set(members(hosts or ""))}
    for name, value in _FORWARDED.findall((forwarded or "").lower()):
        claims[name].add(value.strip())
    if any(len(values) > 1 for values in claims.values()):
        return Bypass(Reason.BAD_HOST)
    return _own_site(next(iter(claims["proto"]), scheme), next(iter(claims["host"]), host))
