"""Random pages and visitors. It imports nothing of the product, so it can say what a visitor should get.

A page is a small program. `answer` runs it with any way of looking things up: a framework's request object
for the site, and the visitor's own dictionaries for the oracle.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

OFFICE = "127.0.0.2"
CLICK_IDS = ("gclid", "utm_source")
PART_LENGTH = 400  # a page can state its length before it looks anything up, and is long enough for gzip

# What each can be. None is for absent.
VALUES = {
    "header": {
        "accept-language": ["en-GB,en;q=0.9", "fr", "", None],
        "user-agent": ["Mozilla/5.0 (iPhone) Mobile", "Mozilla/5.0 (X11)", "Googlebot/2.1"],
        "accept": ["text/html", "text/html,image/webp"],
        "cf-ipcountry": ["GB", "FR", None],
        "referer": [None, None, "https://friend.test/"],
        "hx-request": [None, None, "true"],
        "x-device": [None, None, "watch"],
        "sec-fetch-dest": ["document", "document", "iframe"],
    },
    "cookie": {
        "sessionid": [*[None] * 9, "ann", "bob", ""],
        "theme": [*[None] * 5, "dark", "light"],
        "_ga": [None, "GA1.1", "GA1.2"],
        "CookieConsent": [None, None, "yes"],
    },
    "parameter": {
        "gclid": [*[None] * 8, "one", "two"],
        "utm_source": [*[None] * 8, "mail", ""],
        "sort": [*[None] * 9, "new"],
    },
    "row": {"state": ["draft", "live"], "stock": ["none", "few", "many"]},
    "file": {"banner": ["sale", "closed"]},  # no commit tells of its changes
    "address": {"client": ["127.0.0.1", "127.0.0.1", OFFICE]},
}


class Input(NamedTuple):
    kind: str
    name: str
    whole: bool = False  # the site copies all of its kind, and picks it from the copy


COUNTRY = Input("header", "cf-ipcountry")


@dataclass(frozen=True)
class Show:
    input: Input


@dataclass(frozen=True)
class If:
    input: Input
    value: str | None
    then: tuple
    otherwise: tuple = ()


@dataclass(frozen=True)
class Status:
    code: int


@dataclass(frozen=True)
class Header:
    name: str
    value: str


@dataclass(frozen=True)
class Crash:
    pass


class Crashed(Exception):
    pass


@dataclass(frozen=True)
class Page:
    head: tuple  # steps before the response begins
    parts: tuple[tuple, ...]  # steps before each part of the body
    delivery: str  # "whole", "stream" or "stream of known length"
    vary: tuple[str, ...]


@dataclass
class Answer:
    status: int
    headers: dict
    parts: Iterator[bytes] = None  # each makes its lookups only when it is asked for

    @property
    def can_be_shared(self):
        return self.status in (200, 404) and not {"set-cookie", "cache-control"} & self.headers.keys()


def answer(page, look_up):
    made = Answer(200, {"content-type": "text/html"})

    def run(steps):
        shown = []
        for step in steps:
            match step:
                case Show(input):
                    shown.append(f"{input.name}={look_up(input)!r}")
                case If(input, value, then, otherwise):
                    shown.append(f"({run(then if look_up(input) == value else otherwise)})")
                case Status(code):
                    made.status = code
                case Header(name, value):
                    made.headers[name] = value
                case Crash():
                    raise Crashed
        return " ".join(shown)

    made.headers["x-shown"] = f"[{run(page.head)}]"
    if page.vary:
        made.headers["vary"] = ", ".join(page.vary)
    if page.delivery != "stream":
        made.headers["content-length"] = str(PART_LENGTH * len(page.parts))
    made.parts = (run(steps).ljust(PART_LENGTH)[:PART_LENGTH].encode() for steps in page.parts)
    if page.delivery == "whole":
        made.parts = iter([b"".join(made.parts)])
    return made


@dataclass(frozen=True)
class Visitor:
    has: dict  # by kind, and then by name
    gzip: bool

    def look_up(self, input):
        return self.has[input.kind].get(input.name)

    def target(self, path, *, click_ids=True):
        query = {name: v for name, v in self.has["parameter"].items() if click_ids or name not in CLICK_IDS}
        return f"{path}?{urlencode(query)}" if query else path

    @property
    def headers(self):
        cookie = "; ".join(f"{name}={value}" for name, value in self.has["cookie"].items())
        encoding = "gzip" if self.gzip else "identity"
        return self.has["header"] | {"accept-encoding": encoding} | ({"cookie": cookie} if cookie else {})


def make_up_values(draw, kind):
    drawn = {name: draw.choice(values) for name, values in VALUES[kind].items()}
    return {name: value for name, value in drawn.items() if value is not None}


def make_up_visitors(draw, count):
    """Most differ from an earlier one in one thing only, since those are the ones that get mixed up."""
    kinds = ("header", "cookie", "parameter", "address")
    visitors = []
    for _ in range(count):
        has = {kind: make_up_values(draw, kind) for kind in kinds}
        if not visitors:  # so that the site has someone who can always share a page
            has["cookie"], has["parameter"] = {}, {}
        elif len(visitors) == 1:  # and the same visitor in another country
            has = visitors[0].has | {"header": visitors[0].has["header"] | {COUNTRY.name: "DE"}}
        elif draw.random() < 0.7:
            has = {kind: dict(values) for kind, values in draw.choice(visitors).has.items()}
            kind, name = draw.choice([(kind, name) for kind in kinds for name in VALUES[kind]])
            has[kind][name] = draw.choice([v for v in VALUES[kind][name] if v != has[kind].get(name)])
            has[kind] = {name: value for name, value in has[kind].items() if value is not None}
        visitors.append(Visitor(has, gzip=draw.random() < 0.5))
    return visitors


class PageMaker:
    """Makes only pages that the cache promises to get right.

    `watched` says that a middleware sees the page's lookups. `unread` has the names that the map says
    no page reads.
    """

    def __init__(self, draw, watched, unread):
        self._draw, self._watched, self._unread = draw, watched, unread

    def page(self):
        draw = self._draw
        self._vary = set()
        # A server's own answer to a crash has no Vary, so such a page must not rest on that header.
        self._may_crash = draw.random() < 0.2
        head = self._steps(is_head=True)
        parts = tuple(self._steps(is_head=False) for _ in range(draw.randint(1, 2)))
        delivery = draw.choice(["whole", "whole", "stream", "stream of known length"])
        if draw.random() < 0.5:
            # The hardest case, so it is not left to chance: a commit adds a lookup at the end of a stream.
            late = Show(draw.choice([COUNTRY, self._input(), self._input()]))
            parts += ((If(Input("row", "state"), "live", (late,)),),)
            delivery = "stream"
        if draw.random() < 0.1:  # an outage, which no commit tells of
            head += (If(Input("file", "banner"), "closed", (Status(draw.choice([429, 500])),)),)
        if not self._watched and draw.random() < 0.15:
            # With no log, the address is honoured only where those from elsewhere are turned away.
            for_office = If(Input("address", "client"), OFFICE, (), (Status(draw.choice([403, 404])),))
            head += (If(Input("row", "state"), "draft", (for_office,)),)
        return Page(head, parts, delivery, tuple(sorted(self._vary)))

    def _steps(self, is_head, depth=0):
        count = self._draw.choice([1, 1, 2] if depth else [0, 1, 1, 2])
        return tuple(self._step(is_head, depth) for _ in range(count))

    def _step(self, is_head, depth):
        draw = self._draw
        if depth < 2 and draw.random() < (0.25 if depth else 0.6):
            input = self._input("row" if draw.random() < 0.6 else None)
            return If(input, draw.choice(VALUES[input.kind][input.name]), self._steps(is_head, depth + 1))
        if depth and is_head and draw.random() < 0.4:
            unshared = [Header("set-cookie", "seen=1"), Header("cache-control", "private")]
            return draw.choice([*map(Status, (403, 404, 429, 500)), *unshared])
        if depth and self._may_crash and draw.random() < 0.2:
            return Crash()
        return Show(self._input())

    def _input(self, kind=None):
        draw = self._draw
        weights = {
            "header": 10,
            "cookie": 3,
            "parameter": 3,
            "row": 2,
            "file": 1,
            "address": self._watched / 3,
        }
        kind = kind or draw.choices(list(weights), list(weights.values()))[0]
        name = draw.choice(list(VALUES[kind]))
        whole = kind in ("header", "cookie", "parameter") and draw.random() < 0.08
        is_seen_by_name = self._watched and not whole

        if kind == "header":
            # A header that every browser sends as a routine counts only if the site names it.
            needs_vary = name in self._unread or (name == "sec-fetch-dest" and not is_seen_by_name)
            if needs_vary and self._may_crash:
                return self._input()
            if needs_vary or draw.random() < 0.15:
                self._vary.add(name)
        elif name in self._unread or (name == "_ga" and not is_seen_by_name):
            return self._input()
        elif name == "CookieConsent" and not is_seen_by_name:
            if self._watched or self._may_crash:
                return self._input()
            self._vary.add("cookie")
        return Input(kind, name, whole)
