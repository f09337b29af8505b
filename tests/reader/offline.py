"""What the reader decides by itself, asked with no server, no Redis and no waiting."""

from functools import cache

from tests.harness import HOST
from tests.reader.rig import ROUTES
from unstale.config import parse_map
from unstale.reader.lookups import NO_LOOKUPS
from unstale.reader.messages import Request
from unstale.reader.page import make_page
from unstale.reader.reader import Reader
from unstale.reader.slots import Cut
from unstale.reasons import Bypass

ROUTE = parse_map(ROUTES).match("/posts/a")[0]


@cache
def reader(settings):
    """It connects to Redis only when it is run, and nothing here runs it."""
    return Reader(
        parse_map(f'origin = "http://127.0.0.1:1"\n{settings}\n{ROUTES}'), "redis://127.0.0.1:1", ""
    )


def fields(**headers):
    return [(name.replace("_", "-").lower(), value) for name, value in headers.items()]


def request(target="/posts/a", method="GET", client="127.0.0.1", **headers):
    return Request(method, "http", target, dict(fields(**{"host": HOST} | headers)), client)


def visitor(target="/posts/a", settings="", **sent):
    """A visitor, or the bypass that their request alone leads to."""
    return reader(settings).visitor(request(target, **sent))


def key(target="/posts/a", settings="", lookups=NO_LOOKUPS, **sent):
    """Their key, once a render has made those lookups."""
    return visitor(target, settings, **sent).key(lookups)


def reason(decision):
    """Of a bypass, as `Cache-Status` has it. None for anything else."""
    return str(decision.reason) if isinstance(decision, Bypass) else None


def stored(body="a page", status=200, *, streamed=False, **headers):
    """The page that is made of such a response."""
    response = Cut(body.encode(), fields(**{"content_type": "text/html"} | headers))
    return make_page(ROUTE, status, response, streamed=streamed)
