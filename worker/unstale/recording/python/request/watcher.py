"""Decides which reads of a request count, by who made them, and writes those in the render log."""

import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from itertools import takewhile
from types import FrameType
from typing import Any

from unstale.recording.log import RenderLog
from unstale.recording.python.request.flow import Fate, fate
from unstale.recording.python.request.language import CHOOSER, LANGUAGE
from unstale.recording.python.scoped import Scoped

MAX_NAMES = 100  # past that, the render has read them all

ADDRESS_HEADER = re.compile(
    r"remote-addr|(.*-)?(forwarded(-for)?|(real|client|connecting|socket|user)-?ip|(viewer|external)-address)"
)
_PLAIN_NAME = re.compile(r"[!-:<>-~]{1,100}")  # every parser spells such a cookie's name as the wire does


def _packages(*names: str) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(map(re.escape, names))})(\.|$)")


# They fetch a value for their caller, so the caller is the reader. No `cached_property` belongs here:
# what it fetched for one caller, it hands to the next unseen.
_ACCESSORS = _packages(
    *(
        "unstale.recording",
        "collections",
        "copy",
        "urllib",
        "werkzeug.http",
        "django.http.request",
        "django.utils.datastructures",
    ),
    *("rest_framework.request", "starlette.datastructures", "starlette.requests", "werkzeug._internal"),
    *("werkzeug.datastructures", "werkzeug.local", "werkzeug.sansio", "ipware", "python_ipware"),
)
# They report on a request, and change nothing in its page. Flask-Login fingerprints every client, which
# matters only to one with a session, and the session's cookie is looked up elsewhere.
_OBSERVERS = _packages(
    *("sentry_sdk", "opentelemetry", "ddtrace", "newrelic", "elasticapm", "scout_apm", "rollbar", "bugsnag"),
    *("logfire", "django_structlog", "fastapi.telemetry", "starlette.middleware.opentelemetry"),
    "flask_login.utils",
)
# They move the client's address from a forwarding header to its usual place, which is watched too.
_PROXY_FIXES = _packages(
    *("werkzeug.middleware.proxy_fix", "uvicorn.middleware.proxy_headers", "granian.utils.proxies"),
    *("waitress.proxy_headers", "xff.middleware"),
)
_LOGGERS = _packages("logging", "structlog", "loguru")
# Django reads these on every request, to compare them with a setting that is empty by default.
_IDLE_WITHOUT = {
    ("django.middleware.common", "user-agent"): "DISALLOWED_USER_AGENTS",
    ("django.template.context_processors", "remote-addr"): "INTERNAL_IPS",
}

_parsing = ContextVar("unstale.parsing", default=False)


def parsing() -> Scoped:
    """Around a framework's own parser, whose result will be watched in its turn."""
    return Scoped(_parsing, True)


class RequestWatcher:
    """One request's. Its methods are called from within the read that they report."""

    def __init__(self, log: RenderLog, *, own: bool = False) -> None:
        self._log, self._own = log, own

    def header(self, name: str, *, for_value: bool = True) -> None:
        """`name` is in lower case, with hyphens."""
        if not (reader := _reader()) or _is_idle(reader, name):
            return
        if (name, _module(reader)) == ("accept-language", CHOOSER):
            name = LANGUAGE
        if not _added(self._log.headers, name):
            self._log.headers = None
        if name == "cookie":
            self._log.cookies = None
        elif for_value and ADDRESS_HEADER.fullmatch(name) and not _is_scan():
            self.address(Fate.USED)

    def all_headers(self) -> None:
        """The address among them is an `AddressText`, so it counts only when it is used."""
        if (reader := _reader()) and not _PROXY_FIXES.match(_module(reader)):
            self._log.headers = self._log.cookies = None

    def cookie(self, name: str) -> None:
        # Each visitor is given a token for their own CSRF cookie when the page is served.
        counts = (reader := _reader()) and _module(reader) != "django.middleware.csrf"
        if counts and not _added(self._log.cookies, name):
            self._log.cookies = None

    def all_cookies(self) -> None:
        if _reader():
            self._log.cookies = None

    def address(self, counts_from: Fate) -> None:
        """The reader is being handed the address, or something made of it."""
        if self._log.address or not (reader := _reader()):
            return
        if _PROXY_FIXES.match(_module(reader)) or _is_idle(reader, "remote-addr"):
            return
        if not any(map(_is_logging, _stack(reader))):
            found = fate(frame for frame in _stack(reader) if not _ACCESSORS.match(_module(frame)))
            if found >= counts_from:
                self._log.address = True
            elif found == Fate.KEPT:
                self._log.address_copied = True

    @property
    def follows_copies(self) -> bool:
        """That takes a subclass of `str`, which msgspec and YAML refuse. So it stops once the address has
        counted, and a visitor's own request, which must not fail, does without."""
        return not (self._own or self._log.address)


def django_setting(name: str) -> Any:
    return getattr(sys.modules["django.conf"].settings, name)


def _reader() -> FrameType | None:
    """The code that is reading, unless its reads do not count."""
    if _parsing.get():
        return None
    frame = sys._getframe(2)
    while _ACCESSORS.match(_module(frame)) and frame.f_back:
        frame = frame.f_back
    return None if _OBSERVERS.match(_module(frame)) else frame


def _is_logging(frame: FrameType) -> bool:
    """Loguru's `catch` goes around a whole view."""
    return bool(_LOGGERS.match(_module(frame))) and frame.f_code.co_name != "catch_wrapper"


def _is_scan() -> bool:
    """A Mapping's `items` and `values` look up each name in turn."""
    accessors = takewhile(lambda frame: _ACCESSORS.match(_module(frame)), _stack(sys._getframe()))
    return any(frame.f_code.co_name == "__iter__" for frame in accessors)


def _is_idle(reader: FrameType, name: str) -> bool:
    setting = _IDLE_WITHOUT.get((_module(reader), name))
    return bool(setting and not django_setting(setting))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _added(names: set[str] | None, name: str) -> bool:
    if names is None or len(names) >= MAX_NAMES or not _PLAIN_NAME.fullmatch(name):
        return False
    names.add(name)
    return True
