"""Which host a request is for (RFC 9112, section 3.2)."""

import re

RawHeaders = list[tuple[bytes, bytes]]

_NAME = r"(?:[A-Za-z0-9._~!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+"
_IPV6 = r"\[[0-9A-Fa-f:.]+\]"
_HOST = re.compile(f"(?:{_NAME}|{_IPV6})(?::[0-9]*)?")
_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?#]*)/?(.*)", re.IGNORECASE)


class BadHost(ValueError):
    """The cache and the site might each take the request for a different host."""


def is_valid_host(host: str) -> bool:
    return bool(_HOST.fullmatch(host))


def settle_host(target: bytes, headers: RawHeaders, version: str) -> tuple[bytes, RawHeaders]:
    """Gives the target as a path, and headers with the host that is meant. Raises BadHost."""
    hosts = [value for name, value in headers if name == b"host"]
    if len(hosts) > 1:
        raise BadHost("there are several Host headers")
    if hosts:
        _check(hosts[0])
    elif version != "1.0":
        raise BadHost("there is no Host header")
    if target.startswith(b"/") or target == b"*":
        return target, headers

    # The target is a whole URL, and its host wins. Its scheme is dropped: anyone can write "https".
    absolute = _ABSOLUTE_TARGET.fullmatch(target)
    if not absolute:
        raise BadHost("the target is neither a path nor an HTTP URL")
    host, rest = absolute.groups()
    _check(host)
    others = [header for header in headers if header[0] != b"host"]
    return b"/" + rest, [(b"host", host), *others]


def _check(host: bytes) -> None:
    if not is_valid_host(host.decode("latin-1")):
        raise BadHost(f"{host!r} is not a host")
