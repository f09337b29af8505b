"""Finds the values in a response that each visitor needs their own of, and cuts it at them."""

import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Collection, Iterator, Sequence
from string import ascii_letters, digits
from urllib.parse import unquote
from uuid import UUID

from unstale import frameworks
from unstale.reader.messages import DIGEST_HEADERS, Headers
from unstale.reader.slots import AGENT, CSRF, NONCE, Cut, Slot, cut
from unstale.reasons import Bypass, Reason
from unstale.recording.log import RenderLog

MAX_NONCES = 8
MIN_NONCE_LENGTH = 16  # a shorter one might stand in the page by chance

# A source of a policy. In a meta tag, its quotes may be escaped.
_NONCE = re.compile(rb"(?:'|&#?\w{2,6};)nonce-([\w+/=-]*)", re.IGNORECASE)
_META = re.compile(rb"<meta\s[^<>]*", re.IGNORECASE)
_ESCAPE = re.compile(rb"\\u00..|\\x..|%..|&#?\w{1,8};")
_PUNCTUATION = bytes(set(range(256)) - set((ascii_letters + digits).encode()))


def cut_slots(
    body: bytes, headers: Headers, log: RenderLog | None, fill_cookies: Sequence[str] = ()
) -> Cut | Bypass:
    """Takes CSRF tokens and nonces out of a response, or says why it cannot be shared.

    `body` is not compressed. `fill_cookies` are the values of the Set-Cookie headers that a fill replaces.
    """
    issued: dict[Slot, Collection[bytes]] = {}

    found = frameworks.find_tokens(body, headers, log) if log else (set(), headers)
    if isinstance(found, Bypass):
        return found
    tokens, headers = found
    if log and log.csrf_tokens:
        issued[Slot(CSRF)] = tokens

    agents = log.fill.tokens if log and log.fill else {}
    in_cookies = unquote("\n".join(fill_cookies))
    for token, position in agents.items():
        if len(token) < MIN_NONCE_LENGTH or not (token.encode() in body or token in in_cookies):
            return Bypass(Reason.CSRF, "a token is not in the page as it was issued")
        slot = Slot(AGENT, str(position))
        issued[slot] = [*issued.get(slot, ()), token.encode()]

    nonces = find_nonces(headers, body)
    if len(nonces) > MAX_NONCES:
        return Bypass(Reason.NONCE, f"it has more than {MAX_NONCES}")
    for position, nonce in enumerate(nonces):
        if not (log and _was_drawn(nonce, log)):
            return Bypass(Reason.NONCE, "this render was not seen to draw it")
        issued[Slot(NONCE, str(position), len(nonce))] = [nonce]

    if issued and not DIGEST_HEADERS.isdisjoint(dict(headers)):
        return Bypass(Reason.NONCE if nonces else Reason.CSRF, "a header vouches for the page's exact bytes")
    rest = cut(body, headers, issued)
    if nonces and _has_traces(rest, nonces):
        return Bypass(Reason.NONCE, "the page holds it in another form too")
    if agents and _has_traces(rest, [token.encode() for token in agents]):
        return Bypass(Reason.CSRF, "the page holds a token in another form too")
    return rest


def find_nonces(headers: Headers, body: bytes = b"") -> list[bytes]:
    """The nonces that the response's Content-Security-Policy names, in a header or in a meta tag."""
    policies = [
        value.encode(errors="replace")
        for name, value in headers
        if name.startswith("content-security-policy")
    ]
    if b"nonce-" in body:
        policies += [tag for tag in _META.findall(body) if b"content-security-policy" in tag.lower()]
    return list(dict.fromkeys(nonce for policy in policies for nonce in _NONCE.findall(policy)))


def _was_drawn(nonce: bytes, log: RenderLog) -> bool:
    """Whether the nonce was made from random bytes that this render drew.

    A prefix is enough, since a site may drop the padding of base64, or cut the text short.
    """
    text = nonce.rstrip(b"=")
    spellings = (spelling for drawn in log.random for spelling in _spellings(drawn))
    return len(text) >= MIN_NONCE_LENGTH and any(spelling.startswith(text) for spelling in spellings)


def _spellings(drawn: bytes) -> Iterator[bytes]:
    """The ways in which sites make a nonce of random bytes."""
    texts = [drawn.hex().encode()]
    if len(drawn) == 16:
        uuid = UUID(bytes=drawn, version=4)
        texts += [str(uuid).encode(), uuid.hex.encode()]
    yield from texts
    for source in (drawn, *texts):
        yield from (b64encode(source), urlsafe_b64encode(source))


def _has_traces(rest: Cut, values: list[bytes]) -> bool:
    """Whether a value is still there, escaped or broken in two. Every visitor would get that one."""
    text = rest.body + "\n".join(value for _, value in rest.headers).encode(errors="replace")
    letters = _ESCAPE.sub(b"", text).translate(None, _PUNCTUATION)
    for value in values:
        own = value.translate(None, _PUNCTUATION)
        if own[: len(own) // 2] in letters or own[len(own) // 2 :] in letters:
            return True
    return False
