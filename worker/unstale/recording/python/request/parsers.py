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
    """A middleware may have made a plain copy of the scope, or of its headers."""
    return watcher_of(scope) or watcher_of(scope.get("headers"))


def as_parsing(_: Recorder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with parsing():
        return original(*args, **kwargs)


def parser(find: Find, watch: Callable[[Any, RequestWatcher], Any]) -> Callable[..., Any]:
    """For a method that makes a dictionary of the cookies or of the query."""

    def parse(_: Recorder, original: Any, request: Any) -> Any:
        if not (watcher := find(request)):
            return original(request)
        with parsing():
            parsed = original(request)
        return watch(parsed, watcher)

    return parse


def header_by_name(find: Find) -> Callable[..., Any]:
    """For a method that scans the headers to find one."""

    def look_up(_: Recorder, original: Any, headers: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        if watcher := find(headers):
            watcher.header(key.lower())
        with parsing():
            return original(headers, key, *args, **kwargs)

    return look_up


def watch_attribute(owner: type, name: str, find: Find, report: Callable[[RequestWatcher], None]) -> None:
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

    replace(owner, name, property(get, store, delete))
