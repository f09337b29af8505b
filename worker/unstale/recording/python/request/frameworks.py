"""Frameworks scan a request to parse it. These hooks excuse the scan, and watch what it makes instead.

Where a hook is missing, the scan counts as a read of everything.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from unstale.recording.log import ALL
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.address import unmarked
from unstale.recording.python.request.containers import (
    report_empty,
    watch_multidict,
    watched_cookies,
    watched_environ,
    watched_headers,
    watched_pairs,
    watched_parameters,
    watcher_of,
)
from unstale.recording.python.request.starlette_url import watching_url
from unstale.recording.python.request.watcher import RequestWatcher, parsing
from unstale.recording.python.wrapping import around, before

_Find = Callable[[Any], RequestWatcher | None]  # the watcher of a framework's object, if it has one


def hook_django_headers(module: Any) -> None:
    def made(_: Recorder, original: Any, headers: Any, environ: Any) -> None:
        with parsing():
            original(headers, environ)
        if watcher := watcher_of(environ):
            headers._store = watched_headers(headers._store, watcher)

    around(module.HttpHeaders, "__init__", made)


def hook_django_wsgi(module: Any) -> None:
    around(module.WSGIRequest, "_set_content_type_params", _excused)
    _hook_django_request(module.WSGIRequest, _in_environ)


def hook_django_asgi(module: Any) -> None:
    def made(_: Recorder, original: Any, request: Any, scope: Any, *args: Any, **kwargs: Any) -> None:
        with parsing():
            original(request, scope, *args, **kwargs)
        if watcher := _in_scope(scope):
            request.META = watched_environ(request.META, watcher)

    around(module.ASGIRequest, "__init__", made)
    _hook_django_request(module.ASGIRequest, lambda request: watcher_of(vars(request).get("META")))


def _hook_django_request(request: Any, find: _Find) -> None:
    around(vars(request)["COOKIES"], "func", _parser(find, watched_cookies))
    around(vars(request)["GET"], "func", _parser(find, watch_multidict))
    for name in ("content_type", "content_params"):
        _watch_attribute(request, name, find, lambda watcher: watcher.header("content-type"))


def hook_werkzeug(module: Any) -> None:
    def address(_: Recorder, original: Any, request: Any) -> Any:
        if watcher := _in_environ(request):
            watcher.address()
        with parsing():
            return original(request)

    def content_type(_: Recorder, request: Any) -> None:
        if watcher := _in_environ(request):
            watcher.header("content-type")

    request = module.Request
    around(request, "__init__", _excused)  # of all that is watched, it keeps only these two:
    _watch_attribute(request, "remote_addr", _in_environ, RequestWatcher.address)
    _watch_attribute(request, "query_string", _in_environ, lambda watcher: watcher.parameter(ALL))

    cookies, args, route = request.cookies, request.args, request.access_route
    request.cookies = type(cookies)(_hooked(cookies.fget, _parser(_in_environ, watched_cookies)))
    request.args = type(args)(_hooked(args.fget, _parser(_in_environ, watch_multidict)))
    # These two keep their results, so a read by the site after one by an observer would not be seen.
    request.access_route = property(_hooked(route.__get__, address), route.__set__, route.__delete__)
    before(request, "_parse_content_type", content_type)
    around(module.EnvironHeaders, "getlist", _header_by_name(_in_environ))


def hook_werkzeug_routing(module: Any) -> None:
    """The router takes the query from every request, but uses it only in a redirect."""

    def redirecting(recorder: Recorder, /, *_args: Any, **_kwargs: Any) -> None:
        RequestWatcher(recorder.log).parameter(ALL)

    around(module.Map, "bind_to_environ", _excused)
    before(module.MapAdapter, "make_redirect_url make_alias_redirect_url", redirecting)


def hook_starlette(module: Any) -> None:
    _hook_starlette_headers(module)
    _hook_starlette_query(module)
    _hook_starlette_url(module)


def _hook_starlette_headers(module: Any) -> None:
    def made(_: Recorder, original: Any, headers: Any, /, *args: Any, **kwargs: Any) -> None:
        scope = kwargs.get("scope") or {}
        if watcher := watcher_of(scope.get("headers")):
            with parsing():
                original(headers, *args, **kwargs)
                headers._list = scope["headers"] = watched_pairs(headers._list, watcher)
        else:
            original(headers, *args, **kwargs)

    by_name = _header_by_name(lambda headers: watcher_of(headers._list))
    around(module.Headers, "__init__", made)
    for name in ("__getitem__", "__contains__", "getlist"):
        around(module.Headers, name, by_name)
    for name in ("__setitem__", "__delitem__", "setdefault"):
        around(sys.modules["starlette.datastructures"].MutableHeaders, name, by_name)
    parse = _parser(lambda request: watcher_of(request.headers._list), watched_cookies)
    _hook_starlette_property(module.HTTPConnection, "cookies", parse)


def _hook_starlette_query(module: Any) -> None:
    def watch(parameters: Any, watcher: RequestWatcher) -> Any:
        parameters._dict = watched_parameters(parameters._dict, watcher)
        parameters._list = watched_parameters(parameters._list, watcher)
        return parameters

    def getlist(_: Recorder, original: Any, parameters: Any, key: Any) -> Any:
        if watcher := watcher_of(parameters._list):
            watcher.parameter(str(key))
        with parsing():
            return original(parameters, key)

    around(module.QueryParams, "getlist", getlist)
    parse = _parser(lambda request: _in_scope(request.scope), watch)
    _hook_starlette_property(module.HTTPConnection, "query_params", parse)


def _hook_starlette_url(module: Any) -> None:
    def made(
        _: Recorder, original: Any, self: Any, /, url: str = "", scope: Any = None, **parts: Any
    ) -> None:
        with parsing():  # it takes the query, and scans for Host, which every key holds
            original(self, url, scope, **parts)
        if scope and _in_scope(scope):
            plain: type = type(self)
            self.__class__ = watching_url(plain)

    def base_url(_: Recorder, original: Any, request: Any) -> Any:
        with parsing():  # it copies the scope, and leaves the query out
            url = original(request)
        url.__class__ = module.URL  # so it needs no watching
        return url

    around(module.URL, "__init__", made)
    _hook_starlette_property(module.HTTPConnection, "base_url", base_url)


def _hook_starlette_property(request: Any, name: str, hook: Callable[..., Any]) -> None:
    """Such a property keeps its result under its name with an underscore, so the hook runs once."""
    make, kept = _hooked(getattr(request, name).fget, hook), f"_{name}"

    def get(self: Any) -> Any:
        if not hasattr(self, kept):
            setattr(self, kept, make(self))
        return getattr(self, kept)

    setattr(request, name, property(get))


def hook_json(module: Any) -> None:
    """Its compiled encoder writes an empty dictionary without calling any of its methods."""

    def encode(_: Recorder, original: Any, encoder: Any, /, o: Any) -> Any:
        if "{}" in (text := original(encoder, o)):
            report_empty(o)
        return text

    around(module.JSONEncoder, "encode", encode)


def _in_environ(request: Any) -> RequestWatcher | None:
    return watcher_of(getattr(request, "environ", None))


def _in_scope(scope: Any) -> RequestWatcher | None:
    """A middleware may have made a plain copy of the scope, or of its headers."""
    return watcher_of(scope) or watcher_of(scope.get("headers"))


def _excused(_: Recorder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with parsing():
        return original(*args, **kwargs)


def _parser(find: _Find, watch: Callable[[Any, RequestWatcher], Any]) -> Callable[..., Any]:
    """For a method that makes a dictionary of the cookies or of the query."""

    def parse(_: Recorder, original: Any, request: Any) -> Any:
        if not (watcher := find(request)):
            return original(request)
        with parsing():
            parsed = original(request)
        return watch(parsed, watcher)

    return parse


def _header_by_name(find: _Find) -> Callable[..., Any]:
    """For a method that scans the headers to find one."""

    def look_up(_: Recorder, original: Any, headers: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        if watcher := find(headers):
            watcher.header(key.lower())
        with parsing():
            return original(headers, key, *args, **kwargs)

    return look_up


def _watch_attribute(owner: type, name: str, find: _Find, report: Callable[[RequestWatcher], None]) -> None:
    """For a value that a framework copies from every request, whether or not the site wants it."""

    def get(request: Any) -> Any:
        if name not in vars(request):
            raise AttributeError(name)
        if watcher := find(request):
            report(watcher)
        return unmarked(vars(request)[name])

    def store(request: Any, value: object) -> None:
        vars(request)[name] = value

    def delete(request: Any) -> None:
        del vars(request)[name]

    setattr(owner, name, property(get, store, delete))


def _hooked(function: Callable[..., Any], hook: Callable[..., Any]) -> Any:
    holder = SimpleNamespace(function=function)
    around(holder, "function", hook)
    return holder.function
