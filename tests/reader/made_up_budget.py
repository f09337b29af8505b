"""When a request to a made-up site may cost a second render, and when it must be a hit."""

from collections import defaultdict

from tests.reader.made_up import CLICK_IDS, Input
from tests.reader.made_up_site import OWN


class Budget:
    """What the cache has had the chance to learn, and so what it may cost."""

    def __init__(self, visitors, reader, keys_hold_theme):
        self._visitors, self._reader, self._keys_hold_theme = visitors, reader, keys_hold_theme
        self._watched = reader != "proxy"
        self._taught = defaultdict(dict)  # by URL and release: the lookups of renders that could be stored
        self._ever_looked_up = defaultdict(set)  # by URL
        self._turned = defaultdict(list)  # by URL: the keys, as headers, whose last render was wasted

    def learn(self, url, release, renders, bypassed):
        """`bypassed` has the visitors whose own requests went round the cache, and so taught it nothing."""
        for render in renders:
            self._ever_looked_up[url] |= render.lookups
            if not self._can_be_stored(render):
                continue
            if not render.is_from_key:
                number = int(render.headers[OWN])
                if number in bypassed:
                    continue
                if self._found_anything_personal(render, self._visitors[number]):
                    continue  # their page says nothing of the one that others get
            taught = self._taught[url]
            if release not in taught:  # its first render starts the lookups afresh, for older ones too
                taught.update({name: set() for name in (*taught, release)})
            taught[release] |= render.lookups
            # This request's keys can be stored again, so each may turn once more.
            self._turned[url] = [key for key in self._turned[url] if not _is_within(key, render.headers)]

    def excuse(self, url, release, visitor, render):
        """Why this render from the key may be followed by the visitor's own request. None if it may not."""
        new = render.lookups - self._taught[url].get(release, set())
        if not self._watched:  # all but Vary is presumed from the start
            new = {input for input in new if input.kind == "vary"}
        is_new_lookup = any(self._lacks(render, visitor, input) for input in new)
        if self._can_be_stored(render):
            return "a new lookup" if is_new_lookup else None

        # Nothing is learned from a response that is not stored. So it may cost each key one render, once.
        if render.headers in self._turned[url]:
            return None
        self._turned[url].append(render.headers)
        if self._watched and _reads_address(render.lookups):
            return "it read the address"
        is_failure = render.status in (0, 429, 500)
        is_refusal = not is_failure and (render.status == 404 or not render.can_be_shared)
        # Under a middleware a copy of the headers has a marked address, which a serializer may fail on.
        may_be_our_error = self._watched and render.status == 500
        if (is_refusal or may_be_our_error) and self._reads_all_headers(render.lookups):
            return "it may rest on the address"
        return "a new lookup, not stored" if is_new_lookup else None

    def is_owed_hits(self, url, visitor, true, body, inputs):
        if body is None or not true.can_be_shared or _reads_address(inputs):
            return False
        if true.status == 404 and self._reads_all_headers(inputs):
            return False
        if not self._watched:
            return not (self._own_cookies(visitor) - {"_ga"} or _has_click_id(visitor))
        # A cookie or a click id that the URL once looked up goes on sending its holders to the site.
        return not any(self._is_personal(visitor, input) for input in self._ever_looked_up[url])

    def _can_be_stored(self, render):
        if not (render.can_be_shared and render.is_whole):
            return False
        if self._watched and _reads_address(render.lookups):
            return False
        return not (render.status == 404 and self._reads_all_headers(render.lookups))

    def _reads_all_headers(self, inputs):
        return not self._watched or any(input.kind == "header" and input.whole for input in inputs)

    def _lacks(self, render, visitor, input):
        """Whether the visitor has something, of what that lookup covers, that the key did not."""
        if self._is_personal(visitor, input):
            return True
        if input == Input("vary", "cookie"):
            return "CookieConsent" in visitor.has["cookie"]
        if input.kind not in ("header", "vary"):
            return False
        names = visitor.has["header"] if input.whole else {input.name} & visitor.has["header"].keys()
        return any(name not in render.headers for name in names)

    def _is_personal(self, visitor, input):
        """Whether that lookup covers a cookie or a click id of the visitor's, which no key holds."""
        if input.kind == "parameter":
            return _has_click_id(visitor) and (input.whole or input.name in CLICK_IDS)
        if input.kind == "header" and input.whole and self._reader == "wsgi" and _has_click_id(visitor):
            return True  # to list the headers is to scan the environ, which has the query too
        if input.whole:  # the cookies are among the headers
            return bool(self._own_cookies(visitor) - {"_ga", "CookieConsent"})
        return input.kind == "cookie" and input.name in self._own_cookies(visitor)

    def _found_anything_personal(self, render, visitor):
        if self._watched:
            return any(self._is_personal(visitor, input) for input in render.lookups)
        return Input("vary", "cookie") in render.lookups and "CookieConsent" in visitor.has["cookie"]

    def _own_cookies(self, visitor):
        return visitor.has["cookie"].keys() - ({"theme"} if self._keys_hold_theme else set())


def _has_click_id(visitor):
    return not visitor.has["parameter"].keys().isdisjoint(CLICK_IDS)


def _reads_address(inputs):
    return any(input.kind == "address" for input in inputs)


def _is_within(key, headers):
    """But for X-Forwarded-* and the cookies, which a key spells in its own way."""
    held = (name for name in key if not name.startswith("x-forwarded-") and name != "cookie")
    return all(headers.get(name) == key[name] for name in held)
