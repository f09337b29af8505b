"""What drivers and the policy say to each other. Text is Latin-1, as on the wire."""

from dataclasses import dataclass

from unstale.reasons import Bypass, Reason

Headers = list[tuple[str, str]]  # names in lower case
Edits = dict[str, str | None]  # to a request's headers. None takes one out

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authentication-info", "proxy-authorization"}
)
# These headers hold a hash or a signature of the body, so they become false if one byte of it changes.
DIGEST_HEADERS = frozenset({"content-digest", "repr-digest", "digest", "content-md5", "signature"})


@dataclass(slots=True)
class Request:
    method: str
    scheme: str
    target: str  # the whole path and the query, percent-encoded
    headers: dict[str, str]  # repeated ones are joined
    client: str = ""
    root: str = ""  # the part of the path that the site is mounted at, decoded
    identity: str = ""  # the name of something that the server or an outer middleware attached


@dataclass(slots=True)
class Reply:
    status: int
    headers: Headers
    body: bytes
    more: bool = False  # the rest of the body follows, in parts


@dataclass(slots=True)
class Part:
    """More of the body of a reply that has begun."""

    body: bytes
    more: bool


def cache_status(forward: str, why: Bypass | None) -> str:
    """Our member of Cache-Status for a request that went to the site. `forward` is a word of RFC 9211's."""
    if why and why.reason is Reason.METHOD:
        return "unstale; fwd=method"
    return f"unstale; fwd={forward}; detail={why.reason}" if why else f"unstale; fwd={forward}"


def field(headers: Headers, name: str) -> str:
    return ", ".join(value for found, value in headers if found == name)


def members(value: str) -> list[str]:
    """The members of a comma-separated list, in lower case."""
    return [member for part in value.lower().split(",") if (member := part.strip())]


def end_to_end(headers: Headers) -> Headers:
    dropped = HOP_BY_HOP.union(members(field(headers, "connection")))
    return [header for header in headers if header[0] not in dropped]
