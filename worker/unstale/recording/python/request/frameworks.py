"""Frameworks scan a request to parse it. These hooks excuse the scan, and watch what it makes instead.

Where a hook is missing, the scan counts as a read of everything.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.address import handed
from unstale.recording.python.request.containers import (
    find_cookies,
    watched_cookies,
    watched_environ,
    watched_headers,
    watched_pairs,
    watcher_of,
)
from unstale.recording.python.request.flow import Fate
from unstale.recording.python.request.watcher import parsing
from unstale.recording.python.wrapping import around


def hook_django_headers(module: Any) -> None:
    def made(_: Recorder, original: Any, headers: Any, environ: Any) -> None:
        with parsing():
            original(headers, environ)
        if watcher := watcher_of(environ):
            headers._store = watched_headers(headers._store, watcher)

    around(module.HttpHeaders, "__init__", made)


def hook_django_wsgi(module: Any) -> None:
    around(vars(module.WSGIRequest)["COOKIES"], "func", _cookie_parser(lambda request: request.environ))


def hook_django_asgi(module: Any) -> None:
    def made(_: Recorder, original: Any, request: Any, scope: Any, *args: Any, **kwargs: Any) -> None:
        with parsing():
            original(request, scope, *args, **kwargs)
        # A middleware may have replaced the headers with a plain list, and left the client.
        if watcher := watcher_of(scope.get("headers")) or watcher_of(scope):
            request.META = watched_environ(request.META, watcher)

    around(module.ASGIRequest, "__init__", made)
    around(vars(module.ASGIRequest)["COOKIES"], "func", _cookie_parser(lambda request: request.META))


def hook_werkzeug(module: Any) -> None:
    def environ(request: Any) -> object:
        return getattr(request, "environ", None)

    def address(_: Recorder, original: Any, request: Any) -> Any:
        if watcher := watcher_of(environ(request)):
            watcher.address(Fate.USED)
        with parsing():
            return handed(original(request))

    def store_address(request: Any, value: object) -> None:
        vars(request)["remote_addr"] = value

    request = module.Request
    cookies, route = request.cookies, request.access_route
    around(request, "__init__", _excused)  # of all that is watched, it takes only `remote_addr`
    around(module.EnvironHeaders, "getlist", _by_name(environ))
    request.cookies = type(cookies)(_hooked(cookies.fget, _cookie_parser(environ)))
    request.access_route = property(_hooked(route.__get__, address), route.__set__, route.__delete__)
    request.remote_addr = property(_hooked(lambda self: vars(self)["remote_addr"], address), store_address)


def hook_starlette(module: Any) -> None:
    def made(_: Recorder, original: Any, headers: Any, /, *args: Any, **kwargs: Any) -> None:
        scope = kwargs.get("scope") or {}
        if watcher := watcher_of(scope.get("headers")):
            with parsing():
                original(headers, *args, **kwargs)
                headers._list = scope["headers"] = watched_pairs(headers._list, watcher)
        else:
            original(headers, *args, **kwargs)

    parse = _cookie_parser(lambda request: request.headers._list)

    def cookies(recorder: Recorder, original: Any, request: Any) -> Any:
        if not hasattr(request, "_cookies"):
            request._cookies = parse(recorder, original, request)
        return request._cookies

    by_name = _by_name(lambda headers: headers._list)
    around(module.Headers, "__init__", made)
    around(module.URL, "__init__", _excused)  # it scans for Host, which every key holds
    for name in ("__getitem__", "__contains__", "getlist"):
        around(module.Headers, name, by_name)
    for name in ("__setitem__", "__delitem__", "setdefault"):
        around(sys.modules["starlette.datastructures"].MutableHeaders, name, by_name)
    module.HTTPConnection.cookies = property(_hooked(module.HTTPConnection.cookies.fget, cookies))


def hook_json(module: Any) -> None:
    """Its compiled encoder writes an empty dictionary without calling any of its methods."""

    def encode(_: Recorder, original: Any, encoder: Any, /, o: Any) -> Any:
        if "{}" in (text := original(encoder, o)):
            find_cookies(o)
        return text

    around(module.JSONEncoder, "encode", encode)


def _excused(_: Recorder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with parsing():
        return original(*args, **kwargs)


def _cookie_parser(source: Callable[[Any], object]) -> Callable[..., Any]:
    def parse(_: Recorder, original: Any, request: Any) -> Any:
        if not (watcher := watcher_of(source(request))):
            return original(request)
        with parsing():
            cookies = original(request)
        return watched_cookies(cookies, watcher)

    return parse


def _by_name(source: Callable[[Any], object]) -> Callable[..., Any]:
    """For a method that scans the headers to find one."""

    def find(_: Recorder, original: Any, headers: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        if watcher := watcher_of(source(headers)):
            watcher.header(key.lower())
        with parsing():
            return original(headers, key, *args, **kwargs)

    return find


def _hooked(function: Callable[..., Any], hook: Callable[..., Any]) -> Any:
    holder = SimpleNamespace(function=function)
    around(holder, "function", hook)
    return holder.function
