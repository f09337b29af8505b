"""Hooks each library once the site has imported it. Nothing is imported for the site."""

import logging
import sys
from collections.abc import Callable
from importlib import import_module
from threading import Lock
from typing import Any

from unstale.recording.python import asyncpg, csrf, django, psycopg, psycopg2, sqlalchemy, threads
from unstale.recording.python.request import frameworks

log = logging.getLogger("unstale.reader")

_waiting: dict[str, Callable[[Any], None]] = {  # each is called with its module
    "threading": threads.hook,
    "psycopg": psycopg.hook,
    "psycopg2": psycopg2.hook,
    "asyncpg": asyncpg.hook,
    "django.db.backends.utils": django.hook_cursors,
    "django.core.cache.backends.base": django.hook_caches,
    "sqlalchemy": sqlalchemy.hook_engines,
    "sqlalchemy.orm": sqlalchemy.hook_sessions,
    "django.http.request": frameworks.hook_django_headers,
    "django.core.handlers.wsgi": frameworks.hook_django_wsgi,
    "django.core.handlers.asgi": frameworks.hook_django_asgi,
    "django.middleware.csrf": csrf.hook,
    "werkzeug.wrappers.request": frameworks.hook_werkzeug,
    "starlette.requests": frameworks.hook_starlette,
}
_lock = Lock()
_failed: list[str] = []  # the libraries whose version does not fit our hook


def install() -> int:
    """Returns how many libraries are yet to be imported. If that falls, a render may have missed some SQL."""
    with _lock:
        for name in [name for name in _waiting if sys.modules.get(name)]:
            try:
                _waiting.pop(name)(import_module(name))  # waits, if another thread is halfway through it
            except Exception:
                log.exception("cannot record what %s runs, so no recorded page will be stored", name)
                _failed.append(name)
        return len(_waiting)


def blind_spot() -> str:
    """What in this process could run SQL that no hook sees."""
    if any(not conn.closed for conn in list(psycopg2.unhooked_connections)):
        return psycopg2.NO_ORM
    return f"this version of {_failed[0]}" if _failed else ""
