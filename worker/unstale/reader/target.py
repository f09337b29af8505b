"""From a request's path and query to a route and its parameters.

The parameters make the page's tags, so they must be the ones that the site reads. A URL that two
frameworks would read differently is refused.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from string import punctuation
from urllib.parse import quote, unquote, unquote_plus

from unstale.config import Map, Route
from unstale.reasons import Bypass, Reason

MAX_TARGET = 2048
MAX_PARAMETERS = 64
PATH_CHARACTERS = "/!$&'()*+,;=:@"

_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_AMBIGUOUS_PATH = re.compile(r"%2F|%5C|%[01].|%7F|;|//|/\.\.?(?:/|$)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SECRET_PARAMETER = re.compile(
    r"token|secret|passw|signature|session|sessid|api_?key|^(code|key|sig|jwt|otp|auth|ticket)$", re.I
)


@dataclass(frozen=True, eq=False)
class Target:
    route: Route
    params: Mapping[str, str]
    text: str  # in normal form, without ignored parameters
    ignored: str  # the name of one ignored parameter, or "" if the request had none


def parse_target(config: Map, raw: str, *, proxied: bool = False) -> Target | Bypass:
    raw_path, _, raw_query = raw.partition("?")
    path = _ESCAPE.sub(_normal_escape, quote(raw_path, PATH_CHARACTERS + "%", "latin-1"))
    found = config.match(unquote(path)) if path.startswith("/") else None
    if not found:
        return Bypass(Reason.NO_ROUTE)
    route, params = found
    if "#" in raw or _AMBIGUOUS_PATH.search(path) or _decode(path) is None:
        return Bypass(Reason.AMBIGUOUS_URL, "the path")
    # Python's servers agree that "+" in a path is a plus. Some PHP routers read it as a space.
    if proxied and "+" in path and any("+" in value for value in params.values()):
        return Bypass(Reason.AMBIGUOUS_URL, '"+" in the path')

    pairs = quote(raw_query, punctuation, "latin-1").split("&") if raw_query else []
    if len(pairs) > MAX_PARAMETERS:
        return Bypass(Reason.URL_TOO_LONG)
    ignored, lookalikes = wildcards(config.ignore_query), set(map(_skeleton, route.query))
    kept, dropped = [], ""
    for pair in pairs:
        encoded_name, _, encoded_value = pair.partition("=")
        name = unquote_plus(encoded_name)
        if route.query and ";" in pair:
            return Bypass(Reason.AMBIGUOUS_URL, '";" in the query')
        if name in route.query:
            # The site is given "%20", which no one reads as a plus.
            value = _decode(encoded_value.replace("+", "%20"))
            if name in params or not value or value != value.strip() or _CONTROL.search(value):
                return Bypass(Reason.AMBIGUOUS_URL, f'parameter "{name}"')
            params[name] = value
            kept.append(f"{quote(name)}={encoded_value.replace('+', '%20')}")
        elif _skeleton(name) in lookalikes:
            return Bypass(Reason.AMBIGUOUS_URL, f'parameter "{name}"')
        elif ignored.fullmatch(name):
            dropped = dropped or name or "(no name)"
        elif is_named_like_a_secret(name):
            return Bypass(Reason.SECRET_IN_URL, name)
        else:
            kept.append(pair)
    text = f"{path}?{'&'.join(kept)}" if kept else path
    if len(text) > MAX_TARGET:
        return Bypass(Reason.URL_TOO_LONG)
    return Target(route, {**route.query, **params}, text, dropped)


def is_named_like_a_secret(parameter: str) -> bool:
    return bool(_SECRET_PARAMETER.search(parameter))


def spell_path(path: bytes, raw: str) -> str:
    """The path that the site routes on, spelled as the visitor did unless something has rewritten it."""
    if unquote(raw, "latin-1").encode("latin-1", "replace") == path:
        return raw
    return quote(path, PATH_CHARACTERS)


def spell_url(text: str) -> str:
    """A path and query as someone typed them, in the form that a browser would send."""
    return quote(text, punctuation, errors="surrogateescape")


@cache
def wildcards(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")


def _normal_escape(escape: re.Match[str]) -> str:
    return quote(bytes.fromhex(escape[0][1:]), safe="")


def _decode(text: str) -> str | None:
    try:
        return None if _BAD_ESCAPE.search(text) else unquote(text, errors="strict")
    except UnicodeDecodeError:
        return None


def _skeleton(name: str) -> str:
    """Equal for names that some framework takes as one: `page[]`, `[page]`, `Page`, `page.`."""
    return re.sub(r"[\W_]", "", re.split(r"[\[\]\x00]", name.lstrip("[]"))[0]).casefold()
