"""Django's cache, which would hide from the log the SQL behind each value.

A render misses some keys on purpose, so that it runs that SQL. Calls for those go to its `ScratchCache`.
Any other value that it takes gives its page the short life. So does a key that it finds missing, since
another request may set that, unless the render goes on to set it itself.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial, wraps
from importlib import import_module
from typing import Any

from unstale.reasons import Reason
from unstale.recording.clues import CAUSE, NOT_RECOMPUTED
from unstale.recording.python.bystanders import excused
from unstale.recording.python.clues import note_clue
from unstale.recording.python.django_scratch import PASS_ON, Place, ScratchCache, place_of
from unstale.recording.python.integration import (
    Cost,
    Integration,
)
from unstale.recording.python.integrations.django import DJANGO
from unstale.recording.python.recorder import Recorder, recording_to, running
from unstale.recording.python.wrapping import around, before, replace

# The code that reads these keys works the value out again when it is missing.
RECOMPUTED = (
    "template.cache.",
    "views.decorators.cache.",
    "sorl-thumbnail",
    "wagtail-rendition-",
    "wagtail_site_root_paths",
    "wagtail_locales_display_name",
)
_BASE = "django.core.cache.backends.base"  # its asynchronous methods all call their blocking twins
_COUNTERS = {"incr", "decr"}
_READS = {"get", "get_many", "has_key", *_COUNTERS}
_OF_ONE_KEY = {"get", "has_key", "set", "add", "touch", "delete", "incr_version", *_COUNTERS}
_OF_MANY_KEYS = {"get_many", "set_many", "delete_many"}
_MISSING = object()


class _Absences:
    """The keys that one render has found missing."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._unfilled: dict[Place, object] = {}
        self._filled: set[Place] = set()
        recorder.on_stop.append(self._report)

    def missed(self, cache: Any, key: object, version: object) -> None:
        if not _holds_nothing(cache) and not str(key).startswith(RECOMPUTED):
            self._unfilled[place_of(cache, key, version)] = key
            note_clue(self._recorder.log, CAUSE, _missing(key))

    def filled(self, cache: Any, key: object, version: object) -> None:
        place = place_of(cache, key, version)
        if self._unfilled.pop(place, _MISSING) is not _MISSING:
            self._filled.add(place)

    def is_own(self, cache: Any, key: object, version: object) -> bool:
        """Whether this render set the key after missing it. `get_or_set` reads such a key back."""
        return bool(self._filled) and place_of(cache, key, version) in self._filled

    def _report(self) -> None:
        for key in list(self._unfilled.values()):
            self._recorder.doubt(Reason.FRAMEWORK_CACHE, _missing(key))


def hook(module: Any) -> None:
    """Each backend has its own `get`, so each is hooked as its class is made."""
    base = module.BaseCache

    def subclassed(backend: Any, /, **options: Any) -> None:
        super(base, backend).__init_subclass__(**options)
        _hook_backend(backend)

    _hook_backend(base)
    replace(base, "__init_subclass__", classmethod(subclassed))


def has_worked_out(recorder: Recorder, key: object) -> bool:
    """Whether the key's value is one that this render made, and that only it can see."""
    return _scratch(recorder).holds_alone(key)


def _hook_backend(backend: Any) -> None:
    """Hooks a backend's class and its subclasses. Each hook wraps the earlier ones, and so runs first."""
    defined = set(vars(backend))
    for name in defined & {*_OF_ONE_KEY, *_OF_MANY_KEYS, "clear", "close"}:
        around(backend, name, _unwatched)
    for name in defined & _COUNTERS:
        before(backend, name, _taken)
    hooks: dict[str, Callable[..., Any]] = {
        "get": _get,
        "has_key": _has_key,
        "get_many": _get_many,
        "set": _set,
        "add": _add,
        "set_many": _set_many,
        "delete_many": _delete_many,
        "clear": _clear,
    }
    for name in defined & hooks.keys():
        around(backend, name, hooks[name])
    for name in defined & _OF_ONE_KEY:
        around(backend, name, partial(_to_scratch, name))
    for name in _OF_ONE_KEY | _OF_MANY_KEYS:
        if f"a{name}" in defined:
            replace(backend, f"a{name}", _through_blocking(name, getattr(backend, f"a{name}")))
    for child in backend.__subclasses__():
        _hook_backend(child)


def _unwatched(_recorder: Recorder, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with excused():  # the backend's socket or file raises no doubt: the other hooks judge what it returns
        return method(*args, **kwargs)


def _hidden(recorder: Recorder, cache: Any, key: object) -> bool:
    """Whether the render is made to miss this key.

    The keys in RECOMPUTED are hidden only on recorded routes. A route with `reads` may not cover the SQL
    behind them, so it takes the cached values and gets the short life.
    """
    if _holds_nothing(cache):  # DummyCache misses anyway, and must not return even what the render has set
        return False
    return str(key).startswith(recorder.recompute + (RECOMPUTED if recorder.keeps_values else ()))


def _holds_nothing(cache: Any) -> bool:
    return type(cache).__name__ == "DummyCache"


def _absences(recorder: Recorder) -> _Absences:
    absences: _Absences | None = recorder.state.get("cache absences")
    return absences or recorder.state.setdefault("cache absences", _Absences(recorder))


def _scratch(recorder: Recorder) -> ScratchCache:
    new = ScratchCache(recorder.log)
    scratch: ScratchCache = recorder.state.setdefault("scratch cache", new)
    if scratch is new and recorder.log.clues is not None:
        recorder.on_stop.append(partial(_note_left_missing, recorder, scratch))
    return scratch


def _note_left_missing(recorder: Recorder, scratch: ScratchCache) -> None:
    """Notes, for `doctor`, each prefix of `recompute` under which a key was missed and never set.

    Such a key is probably a flag, and not a cached result that the site can work out again.
    """
    for prefix in recorder.recompute:
        if any(str(key).startswith(prefix) for key in scratch.left_missing.values()):
            note_clue(recorder.log, NOT_RECOMPUTED, prefix)


def _missing(key: object) -> str:
    return f'a missing key that starts with "{_start(key)}"'


def _taken(recorder: Recorder, _cache: Any, /, key: object, *_: Any, **__: Any) -> None:
    recorder.doubt(Reason.FRAMEWORK_CACHE, f'a key that starts with "{_start(key)}"')


def _start(key: object) -> str:
    return re.split(r"[^A-Za-z_.-]", str(key))[0][:24]  # the rest may be a session's id


def _asked(recorder: Recorder, cache: Any, key: object, version: object, *, found: bool) -> None:
    if not found:
        _absences(recorder).missed(cache, key, version)
    elif not _absences(recorder).is_own(cache, key, version):
        _taken(recorder, cache, key)


def _version(position: int, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> object:
    return args[position] if len(args) > position else kwargs.get("version")


def _to_scratch(
    name: str, recorder: Recorder, method: Any, /, cache: Any, key: Any, *args: Any, **kwargs: Any
) -> Any:
    if not _hidden(recorder, cache, key):
        return method(cache, key, *args, **kwargs)
    answer = getattr(_scratch(recorder), name)(cache, key, *args, **kwargs)
    if answer is not PASS_ON:
        return answer
    if name in _COUNTERS:
        _taken(recorder, cache, key)
    with recording_to(None):  # a backend may build `incr` or `add` on its own `get`, which must not miss
        return method(cache, key, *args, **kwargs)


def _through_blocking(name: str, original: Any) -> Any:
    """For a hidden key, an asynchronous method calls its blocking twin, which has the hooks."""

    async def wrapper(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder := running():
            first = args[0] if args else kwargs.get("key", kwargs.get("keys", kwargs.get("data")))
            keys = first if name in _OF_MANY_KEYS else [first]
            # To look through an iterator would use it up.
            if not isinstance(keys, Collection) or any(_hidden(recorder, cache, key) for key in keys):
                twin = import_module("asgiref.sync").sync_to_async(getattr(cache, name))
                return await twin(*args, **kwargs)
            if name in _READS and original.__module__ != _BASE:
                recorder.doubt(Reason.FRAMEWORK_CACHE, f"through the backend's own a{name}")
        return await original(cache, *args, **kwargs)

    return wraps(original)(wrapper)


def _get(
    recorder: Recorder, get: Any, /, cache: Any, key: Any, default: Any = None, *args: Any, **kwargs: Any
) -> Any:
    value = get(cache, key, _MISSING, *args, **kwargs)
    _asked(recorder, cache, key, _version(0, args, kwargs), found=value is not _MISSING)
    return default if value is _MISSING else value


def _has_key(recorder: Recorder, has_key: Any, /, cache: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    found = has_key(cache, key, *args, **kwargs)
    _asked(recorder, cache, key, _version(0, args, kwargs), found=found)
    return found


def _set(recorder: Recorder, set_: Any, /, cache: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    result = set_(cache, key, *args, **kwargs)
    _absences(recorder).filled(cache, key, _version(2, args, kwargs))
    return result


def _add(recorder: Recorder, add: Any, /, cache: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    added = add(cache, key, *args, **kwargs)
    if added:
        _absences(recorder).filled(cache, key, _version(2, args, kwargs))
    else:  # as when another request holds a lock, which the page may well show
        _asked(recorder, cache, key, _version(2, args, kwargs), found=True)
    return added


def _get_many(recorder: Recorder, get: Any, /, cache: Any, keys: Iterable[Any], *args: Any, **kw: Any) -> Any:
    own, others = {}, []
    for key in keys:
        if not _hidden(recorder, cache, key):
            others.append(key)
            continue
        value = _scratch(recorder).get(cache, key, _MISSING, *args, **kw)
        if value is not _MISSING:
            own[key] = value
    found = get(cache, others, *args, **kw)
    for key in others:
        _asked(recorder, cache, key, _version(0, args, kw), found=key in found)
    found.update(own)
    return found


def _set_many(
    recorder: Recorder, set_many: Any, /, cache: Any, data: Mapping[Any, Any], *args: Any, **kwargs: Any
) -> Any:
    scratch, passed_on = _scratch(recorder), {}
    for key, value in data.items():
        if not _hidden(recorder, cache, key) or scratch.set(cache, key, value, *args, **kwargs) is PASS_ON:
            passed_on[key] = value
            _absences(recorder).filled(cache, key, _version(1, args, kwargs))
    return set_many(cache, passed_on, *args, **kwargs) if passed_on else []  # the keys that failed


def _delete_many(
    recorder: Recorder, delete_many: Any, /, cache: Any, keys: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    scratch, passed_on = _scratch(recorder), []
    for key in keys:
        if not _hidden(recorder, cache, key) or scratch.delete(cache, key, *args, **kwargs) is PASS_ON:
            passed_on.append(key)
    return delete_many(cache, passed_on, *args, **kwargs) if passed_on else None


def _clear(recorder: Recorder, clear: Any, /, cache: Any, *args: Any, **kwargs: Any) -> Any:
    _scratch(recorder).clear(cache)
    return clear(cache, *args, **kwargs)


INTEGRATION = Integration(
    name="django-cache",
    fits=(DJANGO,),
    patches={_BASE: hook},
    without=Cost.SHORT_LIFE,
)
