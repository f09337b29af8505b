"""Hooks each library once the site has imported it. Nothing is imported for the site."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from threading import Lock
from typing import Any

from unstale.recording.python import (
    asyncpg,
    csrf,
    django,
    django_cache,
    django_columns,
    files,
    open_writes,
    other_drivers,
    psycopg,
    psycopg2,
    queues,
    services,
    signatures,
    sqlalchemy,
    sqlalchemy_columns,
    threads,
)
from unstale.recording.python.columns import optional
from unstale.recording.python.request import frameworks

log = logging.getLogger("unstale.reader")

_waiting: dict[str, Callable[[Any], None]] = {  # each is called with its module
    "threading": threads.hook,
    "multiprocessing.pool": threads.hook_pools,
    "gevent": threads.hook_gevent,
    "gevent.threadpool": threads.hook_gevent_threads,
    "queue": queues.hook,
    "concurrent.futures.process": services.hook_process_pools,
    "subprocess": services.hook_subprocesses,
    "socket": services.hook_sockets,
    "ssl": services.hook_tls,
    "gevent.socket": services.hook_sockets,
    "gevent.ssl": services.hook_tls,
    "asyncio": services.hook_asyncio,
    "anyio._backends._asyncio": services.hook_anyio,
    "aiohttp.client": services.hook_aiohttp,
    "io": files.hook,
    "sqlite3": other_drivers.hook_sqlite,
    "django.core.signing": signatures.hook_timestamp_signer,
    "django.contrib.auth.tokens": signatures.hook_django_tokens,
    "itsdangerous.timed": signatures.hook_timestamp_signer,
    "jwt.api_jwt": signatures.hook_pyjwt,
    "botocore.signers": signatures.hook_botocore,
    "psycopg": psycopg.hook,
    "psycopg_pool": psycopg.hook_pools,
    "psycopg2": psycopg2.hook,
    "psycopg2.pool": psycopg2.hook_pools,
    "asyncpg": asyncpg.hook,
    "django.db.backends.utils": django.hook_cursors,
    "django.core.cache.backends.base": django_cache.hook,
    "django.contrib.sites.models": django.hook_sites,
    "django.db.models": optional(django_columns.hook),
    "sqlalchemy.orm.loading": optional(sqlalchemy_columns.hook),
    "sqlalchemy": sqlalchemy.hook_engines,
    "sqlalchemy.orm": sqlalchemy.hook_sessions,
    "django.http.request": frameworks.hook_django_headers,
    "django.core.handlers.wsgi": frameworks.hook_django_wsgi,
    "django.core.handlers.asgi": frameworks.hook_django_asgi,
    "django.middleware.csrf": csrf.hook,
    "json.encoder": frameworks.hook_json,
    "werkzeug.wrappers.request": frameworks.hook_werkzeug,
    "werkzeug.routing.map": frameworks.hook_werkzeug_routing,
    "starlette.requests": frameworks.hook_starlette,
}
_lock = Lock()
failed: list[str] = []  # the libraries whose version does not fit our hook


def install() -> int:
    """Returns how many libraries are yet to be imported. If that falls, a render went partly unseen."""
    with _lock:
        for name in [name for name in _waiting if sys.modules.get(name)]:
            try:
                _waiting.pop(name)(import_module(name))  # waits, if another thread is halfway through it
            except Exception:
                log.exception("cannot follow what %s does, so no recorded page will be stored", name)
                failed.append(name)
        return len(_waiting)


@cache
def follow_writes() -> None:
    """For a process that renders fragments, which may be called in the middle of a transaction."""
    with _lock:
        _waiting["psycopg.cursor"] = open_writes.hook_psycopg
        _waiting["psycopg2.extensions"] = open_writes.hook_psycopg2
        _waiting["asyncpg.connection"] = open_writes.hook_asyncpg
    install()
