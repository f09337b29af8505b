"""Frameworks scan a request to parse it. Their integrations excuse the scan, and watch what it makes.

Where a hook is missing, the scan counts as a read of everything.
"""

from collections.abc import Callable
from typing import Any

from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.address import unmarked
from unstale.recording.python.request.containers import (
    watcher_of,
)
from unstale.recording.python.request.watcher import RequestWatcher, parsing
from unstale.recording.python.wrapping import replace

Find = Callable[[Any], RequestWatcher | None]  # the watcher of a framework's object, if it has one


def in_environ(request: Any) -> RequestWatcher | None:
    return watcher_of(getattr(request, "environ", None))


def in_scope(scope: Any) -> RequestWatcher | None:
    """The watcher of a scope, or of its headers: a middleware may have made a plain copy of either."""
    return watcher_of(scope) or watcher_of(scope.get("headers"))


def as_parsing(_: Recorder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with parsing():
        return original(*args, **kwargs)


def parser(find: Find, watch: Callable[[Any, RequestWatcher], Any]) -> Callable[..., Any]:
    """Makes a hook for a method that parses the cookies or the query. Only reads of its result count."""

    def parse(_: Recorder, original: Any, request: Any) -> Any:
        if not (watcher := find(request)):
            return original(request)
        with parsing():
            parsed = original(request)
        return watch(parsed, watcher)

    return parse


def header_by_name(find: Find) -> Callable[..., Any]:
    """Makes a hook for a method that scans the headers to find one. Only that header counts as read."""

    def look_up(_: Recorder, original: Any, headers: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        if watcher := find(headers):
            watcher.header(key.lower())
        with parsing():
            return original(headers, key, *args, **kwargs)

    return look_up


def watch_attribute(owner: type, name: str, find: Find, report: Callable[[RequestWatcher], None]) -> None:
    """Reports each read of an attribute that a framework fills for every request, needed or not."""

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

    replace(owner, name, property(get, store, delete))
