"""Dictionaries and lists that behave as the plain ones do, and tell a watcher what is read of them."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from unstale.recording.python.request.address import handed, mark, mark_client
from unstale.recording.python.request.flow import Fate
from unstale.recording.python.request.watcher import ADDRESS_HEADER, RequestWatcher, django_setting

# Any method that is not named here reads the whole container.
_BY_NAME = {"__getitem__", "__contains__", "__delitem__", "get", "getlist", "pop", "poplist", "setdefault"}
_READ_NOTHING = {
    *("__new__", "__init__", "__setitem__", "__getattribute__", "__class_getitem__", "__sizeof__"),
    *("__setstate__", "update", "__ior__", "fromkeys", "append", "extend", "insert", "__iadd__"),
}
_ADDRESS_VARIABLES = ("REMOTE_ADDR", "REMOTE_HOST")


class Watched:
    """A mixin. `_watching` routes a container's own methods through `looked_up` and `scanned`."""

    watcher: RequestWatcher | None = None  # none in a copy that a library makes with `type(self)(...)`
    plain: type

    def looked_up(self, watcher: RequestWatcher, key: str, for_value: bool) -> None:
        watcher.header(key, for_value=for_value)

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.all_headers()

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        return self.plain, (self.plain(self),)


class _Cookies(Watched):
    def looked_up(self, watcher: RequestWatcher, key: str, for_value: bool) -> None:
        watcher.cookie(key)

    def scanned(self, watcher: RequestWatcher) -> None:
        watcher.all_cookies()


class _Environ(Watched):
    def looked_up(self, watcher: RequestWatcher, key: str, for_value: bool) -> None:
        if key.startswith("HTTP_"):
            watcher.header(_header_name(key), for_value=for_value)
        elif key in _ADDRESS_VARIABLES and for_value:
            watcher.address(Fate.USED)
        elif key == "CSRF_COOKIE" and "django.conf" in sys.modules:  # where Django copies that cookie to
            watcher.cookie(django_setting("CSRF_COOKIE_NAME"))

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
    for_value = method.__name__ != "__contains__"

    def reporting(self: Watched, /, *args: Any, **kwargs: Any) -> Any:
        if self.watcher and by_name and args:
            if isinstance(args[0], str):
                self.looked_up(self.watcher, args[0], for_value)
        elif self.watcher:
            self.scanned(self.watcher)
        return handed(method(self, *args, **kwargs))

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
    pairs = [
        (name, mark(value, watcher) if ADDRESS_HEADER.fullmatch(name.decode("latin-1").lower()) else value)
        for name, value in headers
    ]
    return _watched(_Pairs, list, pairs, watcher)


class _Scope(Watched, dict[str, Any]):
    """Its values do the reporting, so that a plain copy of it is watched too."""

    plain = dict

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, mark_client(value, self.watcher) if key == "client" else value)


def watched_scope(scope: Mapping[str, Any], watcher: RequestWatcher) -> dict[str, Any]:
    watched = _Scope()
    watched.watcher = watcher
    for key, value in scope.items():
        watched[key] = watched_pairs(value, watcher) if key == "headers" else value
    return watched


def find_cookies(value: object) -> None:
    """Counts as a read of any cookies in these dictionaries and lists, which hold no cycle."""
    if isinstance(value, _Cookies) and value.watcher:
        value.scanned(value.watcher)
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            find_cookies(part)


def watcher_of(container: object) -> RequestWatcher | None:
    return container.watcher if isinstance(container, Watched) else None


def _header_name(variable: str) -> str:
    return variable.removeprefix("HTTP_").replace("_", "-").lower()


def _holds_address(key: object) -> bool:
    return key in _ADDRESS_VARIABLES or bool(ADDRESS_HEADER.fullmatch(_header_name(str(key))))
