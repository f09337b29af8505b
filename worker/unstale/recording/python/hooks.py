"""Hooks each library once the site has imported it. Nothing is imported for the site."""

import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from unstale.recording.python import drivers, frameworks
from unstale.recording.python.wrapping import around, before, playing
from unstale.recording.tape import Tape

log = logging.getLogger("unstale.reader")


def _hook_threads() -> None:
    """New threads and pools' threads do not inherit a context, so the tape is handed to them."""

    def carried(tape: Tape, work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            with playing(tape):
                return work(*args, **kwargs)

        return run

    def submit(tape: Tape, original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        with playing(None):  # a thread that the pool starts now goes on to serve other requests
            return original(pool, carried(tape, work), *args, **kwargs)

    def start(tape: Tape, thread: Any) -> None:
        thread.run = carried(tape, thread.run)

    around(ThreadPoolExecutor, "submit", submit)
    before(threading.Thread, "start", start)


_waiting: dict[str, Callable[[], None]] = {
    "threading": _hook_threads,
    "psycopg": drivers.hook_psycopg,
    "psycopg2": drivers.hook_psycopg2,
    "asyncpg": drivers.hook_asyncpg,
    "django.db.backends.utils": frameworks.hook_django_cursors,
    "django.core.cache.backends.base": frameworks.hook_django_caches,
    "sqlalchemy": frameworks.hook_sqlalchemy_engines,
    "sqlalchemy.orm": frameworks.hook_sqlalchemy_sessions,
}
_lock = threading.Lock()
failed: list[str] = []  # the libraries whose version does not fit our hook


def install() -> int:
    """Returns how many libraries are yet to be imported. If that falls, a render may have missed some SQL."""
    with _lock:
        for name in [name for name in _waiting if sys.modules.get(name)]:
            hook = _waiting.pop(name)
            try:
                import_module(name)  # waits, if another thread is halfway through it
                hook()
            except Exception:
                log.exception("cannot record what %s runs, so no recorded page will be stored", name)
                failed.append(name)
        return len(_waiting)
