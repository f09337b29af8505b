"""A render's private copy of Django's cache, for the keys that we make it miss.

A site that finds a key missing sets it. Other requests must not get that value: it may be a version that
starts again at 1, or a lock that another request holds. So from its first forced miss on, a render sets these
keys only here. Its earlier writes were not caused by us, so they go to the real cache too.
"""

import pickle
from typing import Any

from unstale.recording.log import RenderLog

Place = tuple[object, str]  # a backend, and a key as that backend stores it
PASS_ON = object()  # in place of an answer: the real cache is to get the call
_DEFAULT_TIMEOUT = object()


class ScratchCache:
    """Its methods are those of Django's backends, with the backend as the first argument."""

    def __init__(self, log: RenderLog) -> None:
        self._log = log
        self._has_missed = False
        # Pickled, as backends have them, since a site may alter a value that it has set or got.
        self._values: dict[Place, bytes] = {}
        self.left_missing: dict[Place, object] = {}  # the keys that it has missed, and not set since

    def get(self, cache: Any, key: Any, default: Any = None, version: Any = None, *_: Any, **__: Any) -> Any:
        if not self.has_key(cache, key, version):
            return default
        return pickle.loads(self._values[place_of(cache, key, version)])

    def has_key(self, cache: Any, key: Any, version: Any = None, *_: Any, **__: Any) -> bool:
        if place_of(cache, key, version) in self._values:
            return True
        self._has_missed = True
        self.left_missing[place_of(cache, key, version)] = key
        return False

    def set(
        self,
        cache: Any,
        key: Any,
        value: Any,
        timeout: Any = _DEFAULT_TIMEOUT,
        version: Any = None,
        *_: Any,
        **__: Any,
    ) -> Any:
        place = place_of(cache, key, version)
        self.left_missing.pop(place, None)
        if _expires_at_once(cache, timeout):
            self._values.pop(place, None)
        else:
            self._values[place] = pickle.dumps(value)
        return True if self._has_missed else PASS_ON

    def add(
        self,
        cache: Any,
        key: Any,
        value: Any,
        timeout: Any = _DEFAULT_TIMEOUT,
        version: Any = None,
        *_: Any,
        **__: Any,
    ) -> Any:
        is_new = place_of(cache, key, version) not in self._values
        if is_new:
            self.set(cache, key, value, timeout, version)
        return is_new if self._has_missed else PASS_ON

    def touch(
        self, cache: Any, key: Any, timeout: Any = _DEFAULT_TIMEOUT, version: Any = None, *_: Any, **__: Any
    ) -> Any:
        if place_of(cache, key, version) not in self._values:
            return PASS_ON
        return self.set(cache, key, self.get(cache, key, version=version), timeout, version)

    def incr(self, cache: Any, key: Any, delta: int = 1, version: Any = None, *_: Any, **__: Any) -> Any:
        place = place_of(cache, key, version)
        if place not in self._values:
            return PASS_ON
        value = pickle.loads(self._values[place]) + delta
        self._values[place] = pickle.dumps(value)
        return value if self._has_missed else PASS_ON

    def decr(self, cache: Any, key: Any, delta: int = 1, version: Any = None, *_: Any, **__: Any) -> Any:
        return self.incr(cache, key, -delta, version)

    def incr_version(self, cache: Any, key: Any, delta: int = 1, version: Any = None, **_: Any) -> Any:
        old = cache.version if version is None else version
        if place_of(cache, key, old) not in self._values:
            return PASS_ON
        self._values[place_of(cache, key, old + delta)] = self._values.pop(place_of(cache, key, old))
        return old + delta if self._has_missed else PASS_ON

    def delete(self, cache: Any, key: Any, version: Any = None, *_: Any, **__: Any) -> Any:
        if self._values.pop(place_of(cache, key, version), None) is None:
            return PASS_ON
        # After a write to the database, a site deletes a key because everyone's copy is out of date.
        if self._log.shapes("write"):
            return PASS_ON
        return True if self._has_missed else PASS_ON

    def holds_alone(self, key: Any) -> bool:
        """Whether the render has set the key after a forced miss, in any backend."""
        return self._has_missed and any(
            place == place_of(place[0], key, None) for place in list(self._values)
        )

    def clear(self, cache: Any) -> None:
        for place in list(self._values):
            if place[0] is cache:
                self._values.pop(place, None)


def place_of(cache: Any, key: Any, version: Any) -> Place:
    return cache, str(cache.make_key(key, version))


def _expires_at_once(cache: Any, timeout: Any) -> bool:
    if timeout is not None and not isinstance(timeout, int | float):  # Django's mark for the default, or ours
        timeout = cache.default_timeout
    return timeout is not None and timeout <= 0
