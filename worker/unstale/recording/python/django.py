"""Django: what it runs on psycopg2, and what a render takes from its cache."""

import re
from collections.abc import Iterable
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.psycopg2 import note_from_orm
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import around, before

# Wagtail asks for this at each link in a rich text, so a render gets back what it has worked out itself.
SITE_PATHS = "wagtail_site_root_paths"
# The code that reads these keys works the value out again when it is missing.
RECOMPUTED = (
    "template.cache.",
    "views.decorators.cache.",
    "wagtail-rendition-",
    SITE_PATHS,
    "wagtail_locales_display_name",
)
_MISSING = object()


def hook_cursors(utils: Any) -> None:
    def execute(recorder: Recorder, cursor: Any, sql: Any, params: Any = None) -> None:
        note_from_orm(recorder, cursor.db.connection, sql, params)

    wrapper = utils.CursorWrapper
    before(wrapper, "execute", execute)
    before(wrapper, "executemany", lambda r, cursor, sql, param_list: execute(r, cursor, sql, [None]))
    before(wrapper, "callproc", lambda r, cursor, *_, **__: execute(r, cursor, "call"))
    before(wrapper, "__getattr__", lambda r, c, name: execute(r, c, "copy") if name[:5] == "copy_" else None)


def hook_caches(module: Any) -> None:
    """Each backend has its own `get`, so each is hooked as its class is made."""
    base = module.BaseCache
    readers: dict[str, Any] = {"get": _get, "get_many": _get_many, "has_key": _has_key}

    def hook(backend: Any) -> None:
        for name in vars(backend).keys() & readers:
            around(backend, name, readers[name])
        for name in vars(backend).keys() & {"set", "incr", "decr"}:
            before(backend, name, _set if name == "set" else _taken)
        for child in backend.__subclasses__():
            hook(child)

    def subclassed(backend: Any, /, **options: Any) -> None:
        super(base, backend).__init_subclass__(**options)
        hook(backend)

    hook(base)
    base.__init_subclass__ = classmethod(subclassed)


def _hidden(recorder: Recorder, key: object) -> bool:
    return recorder.keeps_values and str(key).startswith(RECOMPUTED + recorder.recompute)


def _taken(recorder: Recorder, _cache: Any, /, key: object, *_: Any, **__: Any) -> None:
    start = re.split(r"[^A-Za-z_.-]", str(key))[0][:24]  # the rest may be a session's id
    recorder.log.doubts[Reason.FRAMEWORK_CACHE] = f'a key that starts with "{start}"'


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
