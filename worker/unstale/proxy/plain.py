"""Reads a plain GET, and writes the head of a hit, in a fraction of the time that ASGI would take.

Nothing is refused here. Whatever is the least bit unusual is left to the real parser and to ASGI.
"""

import re
from functools import lru_cache, partial

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from unstale.proxy.host import is_valid_host
from unstale.proxy.limits import MAX_HEADERS
from unstale.reader.messages import Request

# A site believes these from its proxy, so a visitor must not be able to send them. CGI reads "_" as "-".
FORWARDING = re.compile(r"forwarded|x[-_]forwarded.*|(x[-_]real|(x|true)[-_]client|client)[-_]ip")

_MAX_PLAIN_BYTES = 8192  # which also bounds the lines that are remembered
_GET = re.compile(r'GET (/[!"$-~]*) HTTP/1\.1')
_NAME, _VALUE = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", r"[\t -~\x80-\xff]*"
_FIELD = re.compile(f"({_NAME}):({_VALUE})")
_ABOUT_CONNECTION = frozenset(
    {"connection", "proxy-connection", "content-length", "transfer-encoding", "upgrade", "expect"}
)
_UNUSUAL = "", ""


def read_plain(data: bytes, client: str, trusted: bool) -> Request | None:
    """The request, if the data is one whole GET with no body that keeps the connection open. Else None."""
    if len(data) > _MAX_PLAIN_BYTES or not data.endswith(b"\r\n\r\n"):
        return None
    lines = data[:-4].decode("latin-1").split("\r\n")
    if not (get := _GET.fullmatch(lines.pop(0))) or len(lines) > MAX_HEADERS:
        return None
    headers = dict(map(_FIELD_READERS[trusted], lines))
    if "" in headers or "host" not in headers or len(headers) < len(lines):
        return None
    return Request("GET", "http", get[1], headers, client)


@lru_cache(maxsize=1024)
def response_head(status: int, *headers: tuple[str, str]) -> bytes | None:
    """The status line and the headers, without the final empty line. None if a header is not valid."""
    lines = [f"{name}: {value}" for name, value in headers]
    if not all(map(_FIELD.fullmatch, lines)):
        return None
    return STATUS_LINE[status] + "\r\n".join([*lines, ""]).encode("latin-1")


def _read_field(trusted: bool, line: str) -> tuple[str, str]:
    if not (found := _FIELD.fullmatch(line)):
        return _UNUSUAL
    name, value = found[1].lower(), found[2].strip(" \t")
    if name in _ABOUT_CONNECTION and (name, value.lower()) != ("connection", "keep-alive"):
        return _UNUSUAL
    if name == "host" and not is_valid_host(value):
        return _UNUSUAL
    return (name, value) if trusted or not FORWARDING.fullmatch(name) else _UNUSUAL


# One cached reader for untrusted clients, and one for trusted. Most header lines repeat between visitors.
_FIELD_READERS = [lru_cache(maxsize=512)(partial(_read_field, trusted)) for trusted in (False, True)]
