"""What a render reads of Starlette's request, which is FastAPI's."""

import sys
from collections.abc import Callable
from typing import Any

from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.containers import (
    watched_cookies,
    watched_pairs,
    watched_parameters,
    watcher_of,
)
from unstale.recording.python.request.parsers import header_by_name, in_scope, parser
from unstale.recording.python.request.starlette_url import watching_url
from unstale.recording.python.request.watcher import RequestWatcher, parsing
from unstale.recording.python.set_cookies import hook_set_cookie
from unstale.recording.python.wrapping import around, replace, surrounded


def hook(module: Any) -> None:
    _hook_headers(module)
    _hook_query(module)
    _hook_url(module)


def _hook_headers(module: Any) -> None:
    def made(_: Recorder, original: Any, headers: Any, /, *args: Any, **kwargs: Any) -> None:
        scope = kwargs.get("scope") or {}
        if watcher := watcher_of(scope.get("headers")):
            with parsing():
                original(headers, *args, **kwargs)
                headers._list = scope["headers"] = watched_pairs(headers._list, watcher)
        else:
            original(headers, *args, **kwargs)

    by_name = header_by_name(lambda headers: watcher_of(headers._list))
    around(module.Headers, "__init__", made)
    for name in ("__getitem__", "__contains__", "getlist"):
        around(module.Headers, name, by_name)
    for name in ("__setitem__", "__delitem__", "setdefault"):
        around(sys.modules["starlette.datastructures"].MutableHeaders, name, by_name)
    parse = parser(lambda request: watcher_of(request.headers._list), watched_cookies)
    _hook_property(module.HTTPConnection, "cookies", parse)


def _hook_query(module: Any) -> None:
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
    parse = parser(lambda request: in_scope(request.scope), watch)
    _hook_property(module.HTTPConnection, "query_params", parse)


def _hook_url(module: Any) -> None:
    def made(
        _: Recorder, original: Any, self: Any, /, url: str = "", scope: Any = None, **parts: Any
    ) -> None:
        with parsing():  # it takes the query, and scans for Host, which every key holds
            original(self, url, scope, **parts)
        if scope and in_scope(scope):
            plain: type = type(self)
            self.__class__ = watching_url(plain)

    def base_url(_: Recorder, original: Any, request: Any) -> Any:
        with parsing():  # it copies the scope, and leaves the query out
            url = original(request)
        url.__class__ = module.URL  # so it needs no watching
        return url

    around(module.URL, "__init__", made)
    _hook_property(module.HTTPConnection, "base_url", base_url)


def _hook_property(request: Any, name: str, hook: Callable[..., Any]) -> None:
    """Hooks a property that caches its result as `_name`, so that the hook runs once for a request."""
    make, kept = surrounded(getattr(request, name).fget, hook), f"_{name}"

    def get(self: Any) -> Any:
        if not hasattr(self, kept):
            setattr(self, kept, make(self))
        return getattr(self, kept)

    replace(request, name, property(get))


def hook_responses(module: Any) -> None:
    hook_set_cookie(module.Response)


INTEGRATION = Integration(
    name="starlette",
    fits=(Library("starlette", "starlette", oldest="0.27.0", newest="1.11"),),
    patches={"starlette.requests": hook, "starlette.responses": hook_responses},
    without=Cost.WHOLE_REQUEST,
    used_through={"starlette.requests": "HTTPConnection.__init__"},
)
