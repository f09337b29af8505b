"""A Django page with CSRF tokens is stored in pieces, and each visitor's own token goes between them.

A token is a visitor's secret, which their cookie holds, under a random mask. A page is cut only at the
tokens that its own render was issued, so an author of content cannot write a slot.
"""

import re
import sys
import time
from base64 import b64encode
from collections.abc import Iterator
from functools import lru_cache
from secrets import token_bytes
from string import ascii_letters, digits

from unstale.reasons import Bypass, Reason
from unstale.recording.log import RenderLog
from unstale.recording.python.recorder import recording_to
from unstale.recording.python.request.watcher import django_setting

Headers = list[tuple[str, str]]  # names in lower case

_MODULE = "django.middleware.csrf"
_LENGTH, _ALPHABET = 32, (ascii_letters + digits).encode()  # of a secret, and of a mask
_COOKIE_SETTINGS = [
    f"CSRF_COOKIE_{name}" for name in ("AGE", "DOMAIN", "PATH", "SECURE", "HTTPONLY", "SAMESITE")
]
_WELL_FORMED = re.compile(r"(?:[a-zA-Z0-9]{32}){1,2}")
# From a character to its place in the alphabet, and from any byte back to a character.
_PLACES, _CHARACTERS = bytes.maketrans(_ALPHABET, bytes(range(len(_ALPHABET)))), (_ALPHABET * 5)[:256]
_UNEVEN = bytes(range(4 * len(_ALPHABET), 256))  # these would make the first characters likelier
# A token that stands alone, in text in lower case. Its opening quote may be escaped for a script or a URL. A
# digest in hex does not match, and nor does a stretch of base64.
_TOKEN = rb"(?:(?<![\w+/-])|(?<=\\u002[27])|(?<=%2[27]|%3d))(?![0-9a-f]{64})[a-z0-9]{64}(?![\w+/-])"
_ANY_TOKEN, _NAMED_TOKEN = re.compile(_TOKEN), re.compile(rb"[cx]srf.{0,80}?" + _TOKEN, re.DOTALL)
# Through these, text that another render made can come into a page.
_CACHES = {Reason.FRAMEWORK_CACHE, Reason.SERVICE, Reason.FILE, Reason.UNFIT_LIBRARY}


def is_csrf_cookie(set_cookie: str) -> bool:
    return _can_issue() and set_cookie.strip().partition("=")[0] == django_setting("CSRF_COOKIE_NAME")


def find_tokens(body: bytes, headers: Headers, log: RenderLog) -> tuple[set[bytes], Headers] | Bypass:
    """The log's tokens that the page shows, and the headers without the CSRF cookie.

    `body` is not compressed. If the log has any tokens, each visitor needs the cookie from `issue`, even if
    the page shows none.
    """
    if _MODULE not in sys.modules:
        return set(), headers
    tokens = log.csrf_tokens
    cookies = [header for header in headers if header[0] == "set-cookie" and is_csrf_cookie(header[1])]
    kept = [header for header in headers if header not in cookies]
    shown = {token.encode() for token in tokens if token}
    pieces = [body]
    for token in shown:
        if token not in body:
            return _bypass("a token is not in the page as it was issued")
        pieces = [part for piece in pieces for part in piece.split(token)]
    rest = b"\0".join([*pieces, *(f"{name}: {value}\n".encode() for name, value in kept)]).lower()
    if (_ANY_TOKEN if log.doubts.keys() & _CACHES else _NAMED_TOKEN).search(rest):
        return _bypass("it holds a token that this render did not ask for, as from {% cache %}")
    if not tokens:
        return set(), headers
    if not (usual := issue("")):
        return _bypass("CSRF_USE_SESSIONS is on")
    if [_attributes(value) for _, value in cookies] != [_attributes(usual[1][0][1])]:
        return _bypass("the CSRF cookie is not set as the settings say")
    secret, unmask = _secret(cookies), sys.modules[_MODULE]._unmask_cipher_token
    if unmask(usual[0].decode()) != _secret(usual[1]):
        return _bypass("this version of Django masks its tokens in another way")
    if any(unmask(token.decode()) != secret for token in shown):
        return _bypass("the secret changed during the render")
    if any(trace in rest for text in (secret.encode(), *shown) for trace in _traces(text)):
        return _bypass("a token or the secret is in a header, or in the page in another form")
    return shown, kept


def issue(cookie_header: str) -> tuple[bytes, Headers] | None:
    """A token for the visitor who sent this, and the Set-Cookie that Django would send with it.

    Django's own code for this takes several times as long as the rest of a hit.
    """
    if not _can_issue():
        return None
    name = django_setting("CSRF_COOKIE_NAME")
    attributes = _usual_attributes(name, int(time.time()), *map(django_setting, _COOKIE_SETTINGS))
    secret = sys.modules["django.http"].parse_cookie(cookie_header).get(name, "")
    if not _WELL_FORMED.fullmatch(secret):
        secret = _random_text().decode()
    elif len(secret) > _LENGTH:  # before Django 4.1, the cookie was masked too
        secret = sys.modules[_MODULE]._unmask_cipher_token(secret)
    mask = _random_text()
    # Add the mask to the secret, one character to a byte. No sum is large enough to carry into the next byte.
    sums = int.from_bytes(mask.translate(_PLACES)) + int.from_bytes(secret.encode().translate(_PLACES))
    return mask + sums.to_bytes(_LENGTH).translate(_CHARACTERS), [
        ("set-cookie", f"{name}={secret};{attributes}")
    ]


@lru_cache(maxsize=1)
def _usual_attributes(name: str, *_time_and_settings: object) -> str:
    """The CSRF cookie's attributes, from Django itself. The other arguments only key the cache.

    The time is among them, since the cookie's date of expiry moves each second.
    """
    csrf, http = sys.modules[_MODULE], sys.modules["django.http"]
    view = csrf.CsrfViewMiddleware(
        lambda request: http.HttpResponse(csrf.get_token(request).encode(), content_type="text/plain")
    )
    with recording_to(None):
        return str(view(http.HttpRequest()).cookies[name].OutputString()).partition(";")[2]


def _random_text() -> bytes:
    text = b""
    while len(text) < _LENGTH:
        text += token_bytes(2 * _LENGTH).translate(_CHARACTERS, _UNEVEN)
    return text[:_LENGTH]


def _can_issue() -> bool:
    return (
        _MODULE in sys.modules
        and sys.modules["django.conf"].settings.configured
        and not django_setting("CSRF_USE_SESSIONS")
    )


def _secret(cookies: Headers) -> str:
    return re.split("[=;]", cookies[0][1])[1]


def _attributes(set_cookie: str) -> list[str]:
    return sorted(part.strip() for part in set_cookie.lower().split(";")[1:] if "expires=" not in part)


def _traces(text: bytes) -> Iterator[bytes]:
    """Parts of a token or a secret as they would look cut, reversed, in hex or in base64. In lower case."""
    for part in (text[:16], text[-16:]):
        encoded = (b64encode(part[shift : shift + 12]) for shift in range(3))
        yield from (form.lower() for form in (part, part[::-1], part.hex().encode(), *encoded))


def _bypass(detail: str) -> Bypass:
    return Bypass(Reason.CSRF, detail)
