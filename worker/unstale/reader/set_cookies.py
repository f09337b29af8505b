"""A page may set a cookie of `vary_cookies`, such as the language, if every render sets the same value.

The key holds that cookie, so its value may well follow from the key. But it may also be a visitor's id, or a
random group of an A/B test. So a page is stored only once two renders of its key have agreed. Two random
groups may agree by chance, so as soon as any two differ, no page of the route is stored with that cookie.
"""

import re

from msgspec.structs import replace

from unstale.reader.key import Key
from unstale.reader.messages import Headers
from unstale.reader.page import Page
from unstale.reader.response import cookie_name
from unstale.reasons import Bypass, Reason
from unstale.store import notes
from unstale.store.operation import Operation
from unstale.store.purge import purge_route
from unstale.tags import digest

_DIGEST_LENGTH = 22
_LIFETIME = re.compile(r";\s*(expires|max-age)=[^;]*", re.IGNORECASE)  # not compared: it moves with the clock


def compare_cookies(key: Key, page: Page) -> Operation[Bypass | None]:
    """Notes the cookies that a render of the key has set. Says why they may not be shared, if so."""
    route, release = key.target.route, digest(key.variant.release)
    seconds = 2 * route.ttl  # so that a note outlasts its page
    outcome = None
    for name, value in cookie_digests(page.headers).items():
        whose = digest(repr((key.url, replace(key.variant, release=""), name)), _DIGEST_LENGTH)
        last_set, varies = f"cookie:{whose}", f"cookie-varies:{route.id}:{digest(name)}"
        last_value, _, last_release = (yield from notes.read(last_set)).partition(" ")
        yield from notes.write(last_set, f"{value} {release}", seconds)
        was_varying = bool((yield from notes.read(varies)))
        differs = value != last_value and release == last_release
        if differs:
            yield from notes.write(varies, "yes", seconds)
        if differs and not was_varying:
            yield from purge_route(route)  # its other pages may have agreed by chance
        if differs or was_varying:
            return Bypass(Reason.SET_COOKIE, name)
        if value != last_value:
            outcome = Bypass(Reason.LEARNING, f"no other render has set the cookie {name} yet")
    return outcome


def cookie_digests(headers: Headers) -> dict[str, str]:
    """For each cookie that the headers set, a digest of its value and attributes, without its lifetime."""
    texts: dict[str, list[str]] = {}
    for header, value in headers:
        if header == "set-cookie":
            texts.setdefault(cookie_name(value), []).append(_LIFETIME.sub("", value))
    return {name: digest(repr(texts[name]), _DIGEST_LENGTH) for name in texts}
