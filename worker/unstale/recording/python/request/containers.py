"""Dictionaries and lists that behave as the plain ones do, and tell a watcher what is read of them."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from operator import getitem
from typing import Any

from unstale.recording.log import ALL
from unstale.recording.python.request.address import mark, mark_client, unmarked
from unstale.recording.python.request.watcher import RequestWatcher, django_setting, is_address_header

# Any method that is not named here reads the whole container.
_BY_NAME = {
    *("__getitem__", "__contains__", "__delitem__", "get", "getlist", "_getlist"),
    *("pop", "poplist", "setdefault"),
}
_READ_NOTHING = {
    *("__new__", "__init__", "__setitem__", "__getattribute__", "__class_getitem__", "__sizeof__"),
    *("__setstate__", "update", "__ior__", "fromkeys", "append", "extend", "insert", "__iadd__"),
}
_UNPREFIXED_HEADERS = {
    "CONTENT_TYPE": "content-type",
    "REMOTE_ADDR": "remote-addr",
    "REMOTE_HOST": "remote-addr",
}
_QUERY_VARIABLES = {"QUERY_STRING", "RAW_URI", "REQUEST_URI"}


class Watched:
    """A mixin. `_watching` routes a container's own methods through `looked_up` and `scanned`."""

    watcher: RequestWatcher | None = None  # none in a copy that a library makes with `type(self)(...)`
    plain: type

    def looked_up(self, watcher: RequestWatcher, key: str) -> None:
        watcher.header(key)

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.all_headers()

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        return self.plain, (self.plain(self),)


class _Cookies(Watched):
    def looked_up(self, watcher: RequestWatcher, key: str) -> None:
        watcher.cookie(key)

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.cookie(ALL)


class _Parameters(Watched):
    def looked_up(self, watcher: RequestWatcher, key: str) -> None:
        watcher.parameter(key)

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.parameter(ALL)


class _MultiDict(_Parameters):
    """Django's `request.GET`, or Werkzeug's `request.args`."""

    def __reduce_ex__(self: Any, _protocol: object) -> tuple[Any, ...]:
        # Django's cannot be made from its items, so pickle is given a twin of the plain class.
        twin = dict.__new__(self.plain)
        dict.update(twin, self.lists())
        vars(twin).update({name: value for name, value in vars(self).items() if name != "watcher"})
        return getitem, ([twin], 0)


class _Environ(Watched):
    def looked_up(self, watcher: RequestWatcher, key: str) -> None:
        if header := _header_name(key):
            watcher.header(header)
        elif key in _QUERY_VARIABLES:
            watcher.parameter(ALL)
        elif key == "CSRF_COOKIE" and "django.conf" in sys.modules:  # where Django copies that cookie to
            watcher.cookie(django_setting("CSRF_COOKIE_NAME"))

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.all_headers()
        watcher.parameter(ALL)

    def __setitem__(self: Any, key: str, value: Any) -> None:
        dict.__setitem__(self, key, mark(value, self.watcher) if _holds_address(key) else value)

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __bool__(self: Any) -> bool:
        return dict.__len__(self) > 0

    def copy(self: Any) -> dict[str, Any]:
        return _watched(_Environ, dict, dict.items(self), self.watcher)  # type: ignore[no-any-return]


def _reporting(method: Callable[..., Any], *, by_name: bool) -> Callable[..., Any]:
    def reporting(self: Watched, /, *args: Any, **kwargs: Any) -> Any:
        if self.watcher and by_name and args:
            if isinstance(args[0], str):
                self.looked_up(self.watcher, args[0])
        elif self.watcher:
            self.scanned(self.watcher)
        return unmarked(method(self, *args, **kwargs))

    return reporting


@cache
def _watching(mixin: type, plain: type) -> type:
    """A subclass of both, under the plain one's name."""
    names = {name for base in plain.__mro__[:-1] for name, value in vars(base).items() if callable(value)}
    methods = {
        name: _reporting(method, by_name=name in _BY_NAME and issubclass(plain, dict))
        for name in names - _READ_NOTHING - {*vars(mixin), *vars(Watched)}
        if (method := getattr(plain, name))
    }
    return type(plain.__name__, (mixin, plain), {**methods, "plain": plain})


def _watched(mixin: type, plain: type, content: object, watcher: RequestWatcher) -> Any:
    container = _watching(mixin, plain)(content)
    container.watcher = watcher
    return container


def watched_cookies(cookies: Mapping[str, Any], watcher: RequestWatcher) -> Any:
    return _watched(_Cookies, type(cookies), cookies, watcher)


def watch_multidict(parameters: Any, watcher: RequestWatcher) -> Any:
    """Watches the dictionary by changing its class in place, which keeps the framework's settings on it."""
    plain: type = type(parameters)
    parameters.__class__ = _watching(_MultiDict, plain)
    parameters.watcher = watcher
    return parameters


def watched_parameters(parameters: dict[str, str] | list[tuple[str, str]], watcher: RequestWatcher) -> Any:
    return _watched(_Parameters, type(parameters), parameters, watcher)


def watched_headers(headers: Mapping[str, Any], watcher: RequestWatcher) -> Any:
    """Its keys are names in lower case."""
    return _watched(Watched, dict, headers, watcher)


def watched_environ(environ: Mapping[str, Any], watcher: RequestWatcher) -> Any:
    return _watched(_Environ, dict, marked(environ, watcher), watcher)


def marked(environ: Mapping[str, Any], watcher: RequestWatcher) -> dict[str, Any]:
    return {key: mark(value, watcher) if _holds_address(key) else value for key, value in environ.items()}


class _Pairs(Watched):
    def __radd__(self, _other: object) -> Any:
        if self.watcher:
            self.scanned(self.watcher)
        return NotImplemented  # so Python joins the two as it would have


def watched_pairs(headers: Iterable[Any], watcher: RequestWatcher) -> Any:
    """An ASGI scope's headers. Only a framework's hook can tell which of them a scan is after."""
    pairs = [(name, mark(value, watcher) if _is_address_pair(name) else value) for name, value in headers]
    return _watched(_Pairs, list, pairs, watcher)


class _Scope(Watched):
    """An ASGI scope, which reports reads of the query only.

    Its headers and its client report their own reads, so those are seen in a copy of the scope too.
    """

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.parameter(ALL)

    def looked_up(self, watcher: RequestWatcher, key: str) -> None:
        if key == "query_string":
            watcher.parameter(ALL)

    # Frameworks make dozens of these calls for each request, so they skip the general wrapper.
    def __getitem__(self: Any, key: str) -> Any:
        if key == "query_string" and self.watcher:
            self.watcher.parameter(ALL)
        return dict.__getitem__(self, key)

    def get(self: Any, key: str, default: Any = None, /) -> Any:
        if key == "query_string" and self.watcher:
            self.watcher.parameter(ALL)
        return dict.get(self, key, default)

    def __contains__(self: Any, key: object) -> bool:
        return dict.__contains__(self, key)  # every scope has a query, if only an empty one

    def __setitem__(self: Any, key: str, value: Any) -> None:
        dict.__setitem__(self, key, mark_client(value, self.watcher) if key == "client" else value)

    def __len__(self: Any) -> int:
        return dict.__len__(self)  # Starlette's `if request:` comes here

    def copy(self: Any) -> dict[str, Any]:
        return _watched(_Scope, dict, dict.items(self), self.watcher)  # type: ignore[no-any-return]


def watched_scope(scope: Mapping[str, Any], watcher: RequestWatcher) -> dict[str, Any]:
    watched: dict[str, Any] = _watched(_Scope, dict, scope, watcher)
    watched["headers"] = watched_pairs(scope["headers"], watcher)
    if "client" in scope:
        watched["client"] = scope["client"]  # which marks it
    return watched


def report_empty(value: object) -> None:
    """Reports a whole read of each empty watched dictionary inside the value, which must hold no cycle."""
    if isinstance(value, Watched) and isinstance(value, dict):
        if value.watcher and not dict.__len__(value):
            value.scanned(value.watcher)
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            report_empty(part)


def watcher_of(container: object) -> RequestWatcher | None:
    return container.watcher if isinstance(container, Watched) else None


@lru_cache(maxsize=1024)
def _header_name(variable: str) -> str | None:
    if variable.startswith("HTTP_"):
        return variable.removeprefix("HTTP_").replace("_", "-").lower()
    return _UNPREFIXED_HEADERS.get(variable)


@lru_cache(maxsize=1024)
def _holds_address(variable: object) -> bool:
    return is_address_header(_header_name(str(variable)) or "")


@lru_cache(maxsize=1024)
def _is_address_pair(name: bytes) -> bool:
    return is_address_header(name.decode("latin-1").lower())
