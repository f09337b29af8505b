"""Visitors who differ, and what each page makes of them. It imports nothing of the product."""

from typing import NamedTuple
from zlib import crc32

from tests.chaos.blog import parse

FIREFOX, IPHONE = "Mozilla/5.0 (X11; Linux) Firefox/140.0", "Mozilla/5.0 (iPhone) Mobile/15E148"


class Person(NamedTuple):
    headers: dict
    cookies: dict
    parameters: dict

    def target(self, target):
        query = "&".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{target}{'&' if '?' in target else '?'}{query}" if query else target

    @property
    def all_headers(self):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        return self.headers | ({"cookie": cookie} if cookie else {})


_USUAL = {"accept-language": "en", "cf-ipcountry": "GB", "user-agent": FIREFOX}
# Each differs from the first in one thing, which is then all that keeps their pages apart.
PEOPLE = [
    Person(_USUAL, {}, {}),
    Person(_USUAL | {"accept-language": "fr"}, {}, {}),
    Person(_USUAL | {"cf-ipcountry": "FR"}, {}, {}),
    Person(_USUAL | {"user-agent": IPHONE}, {}, {}),
    Person(_USUAL, {"theme": "dark"}, {}),  # the map has it in vary_cookies
    Person(_USUAL, {"sessionid": "ann"}, {}),
    Person(_USUAL, {}, {"gclid": "abc"}),
]
WEIGHTS = [4, *[1] * (len(PEOPLE) - 1)]

_INPUTS = [
    [],
    [("header", "accept-language")],
    [("header", "cf-ipcountry")],
    [("header", "user-agent")],
    [("cookie", "sessionid"), ("cookie", "theme")],
    [("parameter", "gclid"), ("header", "cf-ipcountry")],
]


def is_streamed(target):
    """Such a page sends its rows first, and only then looks at the request."""
    return crc32(target.encode()) // len(_INPUTS) % 3 == 0


def greeting(target, parts, headers, cookies, parameters):
    """A post reads the request only while it has an odd number of comments, so commits change its lookups."""
    if parse(target)[1] == "posts" and parts[1].count("(") % 2 == 0:
        return ""
    sources = {"header": headers, "cookie": cookies, "parameter": parameters}
    inputs = _INPUTS[crc32(target.encode()) % len(_INPUTS)]
    return " ".join(f"{name}={sources[kind].get(name)}" for kind, name in inputs)


def true_greeting(read):
    return "" if "fragment" in read.target else greeting(read.target, read.parts, *PEOPLE[read.visitor])
