"""Decides which reads of a request count, by who made them, and writes those in the render log."""

import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dis import opmap
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from unstale.reasons import Reason
from unstale.recording.log import ADDRESS_HEADER, ALL, RenderLog
from unstale.recording.python.clues import note_clue
from unstale.recording.python.request.language import CHOOSER, LANGUAGE
from unstale.recording.python.scoped import Scoped

MAX_NAMES = 100  # past that, the render has read them all

_PLAIN_NAME = re.compile(r"[!-:<>-~]{1,100}")  # every parser spells such a cookie's name as the wire does
_PARAMETER_NAME = re.compile(r"[^\ud800-\udfff]{1,100}")  # JSON cannot hold a lone surrogate


def _packages(*names: str) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(map(re.escape, names))})(\.|$)")


# These fetch a value for their caller, so the read is put down to the caller. No `cached_property` belongs
# here: it would fetch for one caller, and hand the value to the next unseen.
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
# Reads by these do not count: they report on a request, and change nothing in its page. Flask-Login
# fingerprints every client, but that matters only with a session, whose cookie is looked up elsewhere.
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

_Position = list[tuple[CodeType, int]]  # the instructions that some frames are running

_parsing = ContextVar("unstale.parsing", default=False)


def parsing() -> Scoped:
    """A context in which reads do not count. It is for a framework's parser, whose result we watch."""
    return Scoped(_parsing, True)


@lru_cache(maxsize=1024)
def is_address_header(name: str) -> bool:
    return bool(ADDRESS_HEADER.fullmatch(name))


class RequestWatcher:
    """Notes the lookups of one request. Each method is called inside the read, and inspects the stack."""

    def __init__(self, log: RenderLog, *, own: bool = False) -> None:
        self._log, self._own = log, own
        self._last_scan: _Position | None = None  # where the site last read the headers as a whole

    def begin(self) -> None:
        """From here on, a name that is not in the log was not looked up."""
        self._log.headers, self._log.cookies, self._log.parameters = set(), set(), set()

    def header(self, name: str) -> None:
        """`name` is in lower case, with hyphens."""
        reader = _reader()
        if not reader or _is_idle(reader, name):
            return
        # `dict(headers)` lists the names and then fetches each, all within one instruction of its caller.
        if self._last_scan and self._last_scan == _position(reader):
            return
        if is_address_header(name):
            self.address()
        elif name == "accept-language" and _module(reader) == CHOOSER:
            _add(self._log.headers, LANGUAGE)
        else:
            _add(self._log.headers, name)
            note_clue(self._log, Reason.HEADER, name)
            if name == "cookie":
                self._all_cookies()

    def all_headers(self) -> None:
        """Notes a read of all the headers. The client's address among them counts only when it is used."""
        reader = _reader()
        if reader and not _PROXY_FIXES.match(_module(reader)):
            self._last_scan = _position(reader)
            _add(self._log.headers, ALL)
            note_clue(self._log, Reason.HEADER, ALL)
            self._all_cookies()

    def cookie(self, name: str) -> None:
        reader = _reader()
        # Each visitor is given a token for their own CSRF cookie when the page is served.
        if reader and _module(reader) != "django.middleware.csrf":
            _add(self._log.cookies, name)
            note_clue(self._log, Reason.COOKIE, name)

    def parameter(self, name: str) -> None:
        if _reader():
            _add(self._log.parameters, name, _PARAMETER_NAME)
            note_clue(self._log, Reason.QUERY, name)

    def address(self) -> None:
        reader = None if self._log.address else _reader()
        if not reader or _PROXY_FIXES.match(_module(reader)) or _is_idle(reader, "remote-addr"):
            return
        if not any(map(_is_logging, _stack(reader))):
            self._log.address = True
            note_clue(self._log, Reason.ADDRESS)

    def _all_cookies(self) -> None:
        _add(self._log.cookies, ALL)
        note_clue(self._log, Reason.COOKIE, ALL)

    @property
    def follows_copies(self) -> bool:
        """Whether the client's address is marked, so that its use is seen even in a copy of the request.

        The mark is a subclass of `str`, which msgspec and YAML refuse. So a visitor's own request, which must
        not fail, is never marked, and marking stops once the address has counted.
        """
        return not (self._own or self._log.address)


def django_setting(name: str) -> Any:
    return getattr(sys.modules["django.conf"].settings, name)


def _reader() -> FrameType | None:
    """The code that is reading, unless its reads do not count."""
    if _parsing.get():
        return None
    frame = sys._getframe(2)
    while _is_accessor(_module(frame)) and frame.f_back:
        frame = frame.f_back
    return None if _is_observer(_module(frame)) else frame


@lru_cache(maxsize=1024)
def _is_accessor(module: str) -> bool:
    return bool(_ACCESSORS.match(module))


@lru_cache(maxsize=1024)
def _is_observer(module: str) -> bool:
    return bool(_OBSERVERS.match(module))


def _is_logging(frame: FrameType) -> bool:
    """Whether the frame is a logger's. Loguru's `catch` is not counted, since it wraps a whole view."""
    return bool(_LOGGERS.match(_module(frame))) and frame.f_code.co_name != "catch_wrapper"


def _is_idle(reader: FrameType, name: str) -> bool:
    setting = _IDLE_WITHOUT.get((_module(reader), name))
    return bool(setting and not django_setting(setting))


def _position(reader: FrameType) -> _Position:
    """Where a read is being made. It includes the nearest callers, as Jinja makes all calls in one place."""
    return [(frame.f_code, _instruction(frame)) for frame in islice(_stack(reader), 4)]


def _instruction(frame: FrameType) -> int:
    """Once Python has optimised a loop, `f_lasti` may point into the padding after its instruction."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    while offset > 0 and code[offset] == opmap["CACHE"]:
        offset -= 2
    return offset


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _add(names: set[str] | None, name: str, spelling: re.Pattern[str] = _PLAIN_NAME) -> None:
    if names is None or name in names:
        return
    can_be_named = len(names) < MAX_NAMES and spelling.fullmatch(name)
    names.add(str.__str__(name) if can_be_named else ALL)  # a template's names are of a subclass of `str`
