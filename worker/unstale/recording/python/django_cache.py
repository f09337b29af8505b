"""Django's cache, which would hide from the log the SQL behind each value."""

import re
from collections.abc import Iterable
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import excused
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import around, before

# Wagtail asks for this at each link in a rich text, so a render gets back what it has worked out itself.
SITE_PATHS = "wagtail_site_root_paths"
# The code that reads these keys works the value out again when it is missing.
RECOMPUTED = (
    "template.cache.",
    "views.decorators.cache.",
    "sorl-thumbnail",
    "wagtail-rendition-",
    SITE_PATHS,
    "wagtail_locales_display_name",
)
_WRITERS = {"add", "set", "set_many", "touch", "incr", "decr", "delete", "delete_many", "clear", "close"}
_MISSING = object()


def hook(module: Any) -> None:
    """Each backend has its own `get`, so each is hooked as its class is made."""
    base = module.BaseCache
    readers: dict[str, Any] = {"get": _get, "get_many": _get_many, "has_key": _has_key}

    def hook_backend(backend: Any) -> None:
        for name in vars(backend).keys() & {*readers, *_WRITERS}:
            around(backend, name, _unwatched)
        for name in vars(backend).keys() & readers:
            around(backend, name, readers[name])
        for name in vars(backend).keys() & {"set", "incr", "decr"}:
            before(backend, name, _set if name == "set" else _taken)
        for child in backend.__subclasses__():
            hook_backend(child)

    def subclassed(backend: Any, /, **options: Any) -> None:
        super(base, backend).__init_subclass__(**options)
        hook_backend(backend)

    hook_backend(base)
    base.__init_subclass__ = classmethod(subclassed)


def _unwatched(_recorder: Recorder, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with excused():  # its socket or file raises no doubt: a miss, or a write, puts nothing in the page
        return method(*args, **kwargs)


def _hidden(recorder: Recorder, key: object) -> bool:
    """A declared route may not cover the SQL behind RECOMPUTED, so it takes those values and a short life."""
    return str(key).startswith(recorder.recompute + (RECOMPUTED if recorder.keeps_values else ()))


def _taken(recorder: Recorder, _cache: Any, /, key: object, *_: Any, **__: Any) -> None:
    start = re.split(r"[^A-Za-z_.-]", str(key))[0][:24]  # the rest may be a session's id
    recorder.doubt(Reason.FRAMEWORK_CACHE, f'a key that starts with "{start}"')


def _set(recorder: Recorder, _cache: Any, /, key: Any, value: Any, *_: Any, **__: Any) -> None:
    if key == SITE_PATHS and recorder.keeps_values:
        recorder.state[SITE_PATHS] = tuple(value)


def _get(
    recorder: Recorder, get: Any, /, cache: Any, key: Any, default: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if key == SITE_PATHS and key in recorder.state:
        return list(recorder.state[key])
    if _hidden(recorder, key) or (value := get(cache, key, _MISSING, *args, **kwargs)) is _MISSING:
        return default
    _taken(recorder, cache, key)
    return value


def _get_many(recorder: Recorder, get: Any, /, cache: Any, keys: Iterable[Any], *args: Any, **kw: Any) -> Any:
    for key in (found := get(cache, [key for key in keys if not _hidden(recorder, key)], *args, **kw)):
        _taken(recorder, cache, key)
    return found


def _has_key(recorder: Recorder, has_key: Any, /, cache: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    if found := not _hidden(recorder, key) and has_key(cache, key, *args, **kwargs):
        _taken(recorder, cache, key)
    return found
