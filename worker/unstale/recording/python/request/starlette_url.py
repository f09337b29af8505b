"""Starlette's `request.url` holds the query, but most of its readers want only the path or the host."""

from functools import cache
from typing import Any

from unstale.recording.log import ALL
from unstale.recording.python.recorder import running
from unstale.recording.python.request.watcher import RequestWatcher, parsing

_WITH_THE_QUERY = {"_url", "_components", "__dict__"}  # all else that it offers is made from these
_OTHER_PARTS = {"scheme", "netloc", "path", "fragment", "username", "password", "hostname", "port"}


@cache
def watching_url(plain: Any) -> type:
    """A subclass that adds no attribute, since FastAPI makes JSON of all that a URL has."""

    def get_attribute(url: Any, name: str) -> Any:
        if name in _OTHER_PARTS:
            with parsing():
                return plain.__getattribute__(url, name)
        if name in _WITH_THE_QUERY and (recorder := running()):
            RequestWatcher(recorder.log).parameter(ALL)
        return plain.__getattribute__(url, name)

    def replace(url: Any, **parts: Any) -> Any:
        if "query" not in parts:
            return plain(str(url)).replace(**parts)
        with parsing():  # as for a canonical link, which leaves the visitor's query out
            return plain(str(url)).replace(**parts)

    def reduce(url: Any, _protocol: object) -> tuple[Any, ...]:
        return plain, (str(url),)

    methods = {"__getattribute__": get_attribute, "replace": replace, "__reduce_ex__": reduce}
    return type(plain.__name__, (plain,), methods)
