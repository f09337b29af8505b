"""The X-Forwarded-* headers, which tell the site who the visitor is and what they asked for."""

import re

from unstale.reader.messages import Headers, field

_PAIR = re.compile(r'(\w+)="?([^";\s]*)')


def with_x_forwarded(headers: Headers, peer: str, scheme: str) -> Headers:
    """Adds the missing X-Forwarded-* headers. Any that are present are trusted: `Proxy` removed the rest.

    The peer's address is never appended to X-Forwarded-For. A site finds the visitor by counting proxies
    from the end of that list, and with one more entry it would take the load balancer for every visitor.
    """
    forwarded = _last_forwarded(headers)
    visitor = field(headers, "x-real-ip") or _without_port(forwarded.get("for", ""))
    ours = {
        "x-forwarded-for": visitor or peer,
        "x-forwarded-proto": forwarded.get("proto", "").lower() or scheme,
        "x-forwarded-host": forwarded.get("host") or field(headers, "host"),
    }
    missing = {name: value for name, value in ours.items() if value and not field(headers, name)}
    kept = [header for header in headers if header[0] not in missing]
    return [*kept, *missing.items()]


def _last_forwarded(headers: Headers) -> dict[str, str]:
    """The element of `Forwarded` that the peer wrote. Those before it may be the visitor's invention."""
    element = field(headers, "forwarded").rpartition(",")[2]
    return {name.lower(): value for name, value in _PAIR.findall(element)}


def _without_port(node: str) -> str:
    if node.startswith("["):
        return node[1:].partition("]")[0]
    if node.count(":") == 1:  # with more, it is an IPv6 address that lacks its brackets
        return node.partition(":")[0]
    return node
