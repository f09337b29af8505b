"""Ways in which a view reads its request. Each is a page, named after the function or the key."""

import copy
import hashlib
import ipaddress
import json
import logging
import os
import pickle
import re
import socket
from dataclasses import dataclass
from operator import itemgetter
from urllib.parse import urlencode

import msgspec
import psycopg

OFFICE = "127.0.0.7"
log = logging.getLogger("site")


def _match(jar):
    match jar:
        case {"theme": theme}:
            return theme
    return None


def _subscript(jar):
    try:
        return jar["theme"]
    except KeyError:
        return None


# Each is given the cookies, and shows the theme.
ONE_COOKIE = {
    "get": lambda jar: jar.get("theme"),
    "subscript": _subscript,
    "in": lambda jar: "theme" in jar and "dark",
    "getter": lambda jar: "theme" in jar and itemgetter("theme")(jar),
}
ALL_COOKIES = {
    "match": _match,
    "loop": lambda jar: [jar[name] for name in jar],
    "keys": lambda jar: "theme" in jar.keys() and "dark",  # noqa: SIM118
    "values": lambda jar: list(jar.values()),
    "items": lambda jar: list(jar.items()),
    "len": lambda jar: len(jar) and "dark",
    "truth": lambda jar: "dark" if jar else None,
    "equal": lambda jar: jar != {} and "dark",
    "dict": lambda jar: dict(jar).get("theme"),
    "unpack": lambda jar: {**jar}.get("theme"),
    "arguments": lambda jar: (lambda theme=None, **_: theme)(**jar),
    "union": lambda jar: ({} | jar).get("theme"),
    "reversed": lambda jar: list(reversed(jar)) and "dark",
    "copy": lambda jar: jar.copy().get("theme"),
    "shallow": lambda jar: copy.copy(jar).get("theme"),
    "deep": lambda jar: copy.deepcopy(jar).get("theme"),
    "pickle": lambda jar: pickle.loads(pickle.dumps(jar)).get("theme"),
    "repr": repr,
    "json": lambda jar: json.dumps({"debug": [jar]}),
    "format": lambda jar: f"{jar}",
}

# Each is given the headers, and shows the language.
ONE_HEADER = {
    "get": lambda headers: headers.get("Accept-Language"),
    "in": lambda headers: "accept-language" in headers and "fr",
}
ALL_HEADERS = {
    "dict": lambda headers: {name.lower(): value for name, value in dict(headers).items()}.get(
        "accept-language"
    ),
    "items": lambda headers: [value for name, value in headers.items() if name.lower() == "accept-language"],
    "values": lambda headers: [value for value in headers.values() if len(value) == 2],
}

# Each is given the query's parameters, and shows the source.
ONE_PARAMETER = {
    "get": lambda query: query.get("utm_source"),
    "subscript": lambda query: "utm_source" in query and query["utm_source"],
    "in": lambda query: "utm_source" in query and "news",
    "getlist": lambda query: query.getlist("utm_source"),
}
ALL_PARAMETERS = {
    "loop": lambda query: [query[name] for name in query],
    "keys": lambda query: "utm_source" in query.keys() and "news",  # noqa: SIM118
    "values": lambda query: list(query.values()),
    "items": lambda query: list(query.items()),
    "truth": lambda query: "news" if query else None,
    "dict": dict,
    "unpack": lambda query: {**query},
    "deep": lambda query: copy.deepcopy(query).get("utm_source"),
    "pickle": lambda query: pickle.loads(pickle.dumps(query)).get("utm_source"),
    "urlencode": urlencode,
    "repr": repr,
    "str": str,
}


@dataclass
class Visit:
    address: str


def _address(request):
    """As sites usually write it."""
    forwarded = request.headers.get("X-Forwarded-For")
    if forwarded:
        return forwarded.split(",")[0].strip()
    if hasattr(request, "META"):
        return request.META.get("REMOTE_ADDR")
    if hasattr(request, "remote_addr"):
        return request.remote_addr
    return request.client.host if request.client else None


def _matches(text):
    return re.fullmatch(r"127\.0\.0\.7", text)


def _kept_then_compared(request):
    request.kept = _address(request)
    return vars(request)["kept"] == OFFICE


def _scanned_then_matched(request):
    """No method of a string hears of a regular expression."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    return _matches(headers.get("x-forwarded-for", ""))


def _strictly_encoded(request):
    return OFFICE.encode() in msgspec.json.encode({"address": _address(request)})


def _scanned(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    return headers.get("x-forwarded-for", "").split(",")[0].strip() in {OFFICE}


# Each is given the request, and is true for the office.
DECIDING = {
    "equal": lambda request: _address(request) == OFFICE,
    "set": lambda request: _address(request) in {OFFICE},
    "substring": lambda request: _address(request) in f"{OFFICE} 10.0.0.1",
    "prefix": lambda request: _address(request).startswith(OFFICE),
    "network": lambda request: ipaddress.ip_address(_address(request)) in ipaddress.ip_network(OFFICE),
    "regex": lambda request: _matches(_address(request)),
    "packed": lambda request: socket.inet_aton(_address(request)) == socket.inet_aton(OFFICE),
    "digest": lambda request: (
        hashlib.md5(_address(request).encode()).digest() == hashlib.md5(OFFICE.encode()).digest()
    ),
    "text": lambda request: f"at {_address(request)}" == f"at {OFFICE}",
    "json": lambda request: OFFICE in json.dumps({"address": _address(request)}),
    "record": lambda request: Visit(_address(request)).address == OFFICE,
    "real-ip": lambda request: request.headers.get("X-Real-IP") == OFFICE,
    "kept": _kept_then_compared,
    "msgspec": _strictly_encoded,
    "msgspec-header": lambda request: (
        OFFICE.encode() in msgspec.json.encode(request.headers.get("X-Forwarded-For"))
    ),
    "scanned": _scanned,
}


def _log_through_a_filter(request):
    def add_address(record):
        record.msg += _address(request)
        return True

    log.addFilter(add_address)
    log.warning("from ")
    log.removeFilter(add_address)


# Each is given the request, and shows what a site would choose for the visitor.
CHOOSING = {
    "download": lambda request: "mac" if "Macintosh" in request.headers.get("User-Agent", "") else "other",
    "image": lambda request: "webp" if "image/webp" in request.headers.get("Accept", "") else "jpeg",
    "edition": lambda request: request.headers.get("X-Edition", "none"),
}


def _greeting(request):
    """It looks at the visitor's language only once there is a translation, and sends no Vary."""
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        [french] = connection.execute("select body from posts").fetchone()
    return french if french and request.headers.get("Accept-Language") == "fr" else "Hello"


def answer(kind, name, request, cookies, query):
    """The page's status and text."""
    if kind == "deciding":
        return (200, "the office's page") if DECIDING[name](request) else (404, "nothing here")
    if kind == "unseen":
        return (200, "the office's page") if _scanned_then_matched(request) else (404, "nothing here")
    if kind == "logging":
        _log_through_a_filter(request)
        return 200, "a page"
    if kind == "crawlers":
        return (403, "refused") if "GreedyBot" in request.headers.get("User-Agent", "") else (200, "a page")
    if kind == "first":
        return 200, _greeting(request)
    if kind == "echo":
        return 200, msgspec.json.encode(list(request.headers.values())).decode()
    if kind == "choosing":
        return 200, CHOOSING[name](request)
    if kind == "cookies":
        return 200, str((ONE_COOKIE | ALL_COOKIES)[name](cookies()))
    if kind == "parameters":
        return 200, str((ONE_PARAMETER | ALL_PARAMETERS)[name](query()))
    return 200, str((ONE_HEADER | ALL_HEADERS)[name](request.headers))
