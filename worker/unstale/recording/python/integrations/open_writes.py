"""Writes that a thread has not committed. A fragment that runs no SQL may have been handed their rows.

These are the only hooks that work outside a render, so only a process that uses fragments has them.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from operator import attrgetter
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.integrations.asyncpg import ASYNCPG
from unstale.recording.python.integrations.psycopg import PSYCOPG
from unstale.recording.python.integrations.psycopg2 import PSYCOPG2
from unstale.recording.python.transactions import libpq_state
from unstale.recording.python.wrapping import replace

_WRITES = re.compile(r"(?!\s*select\b).*?\b(insert|update|delete|merge|truncate|copy|call)\b", re.I | re.S)

IsOpen = Callable[[Any], bool]  # whether a connection is in a transaction

# The connections that have written since they were last seen idle, each with the thread that wrote.
_written: WeakKeyDictionary[object, tuple[int, IsOpen]] = WeakKeyDictionary()


def any_open() -> bool:
    for reference in _written.keyrefs():
        with suppress(Exception):  # it has been closed, or is gone
            thread, is_open = _written[conn := reference()]
            if thread == get_ident() and is_open(conn):
                return True
    return False


def hook_psycopg(module: Any) -> None:
    for cursor in (module.Cursor, import_module("psycopg.cursor_async").AsyncCursor):
        _follow(cursor, "execute executemany copy", _of_cursor, _libpq_is_open)


def hook_psycopg2(extensions: Any) -> None:
    _follow(extensions.cursor, "execute executemany copy_from copy_expert", _of_cursor, _libpq_is_open)


def hook_asyncpg(module: Any) -> None:
    names, is_open = "fetch fetchrow fetchval executemany", module.Connection.is_in_transaction
    _follow(module.Connection, f"execute {names}", lambda conn, sql: (conn, sql), is_open)
    prepared = attrgetter("_connection", "_query")
    _follow(module.prepared_stmt.PreparedStatement, names, lambda statement, _: prepared(statement), is_open)


def _of_cursor(cursor: Any, sql: object) -> tuple[Any, object]:
    return cursor.connection, sql


def _libpq_is_open(conn: Any) -> bool:
    return not conn.closed and libpq_state(conn) in ("open", "failed")


def _follow(
    owner: Any, names: str, find: Callable[[Any, object], tuple[Any, object]], is_open: IsOpen
) -> None:
    def note(target: object, sql: object = None) -> None:
        with suppress(Exception):
            conn, sql = find(target, sql)
            if not isinstance(sql, str) or _WRITES.match(sql):
                _written[conn] = get_ident(), is_open
            elif conn in _written and not is_open(conn):
                del _written[conn]

    def noting(original: Callable[..., Any]) -> Callable[..., Any]:
        def blocking(*args: Any, **kwargs: Any) -> Any:
            note(*args[:2])
            return original(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await blocking(*args, **kwargs)

        return wraps(original)(awaiting if inspect.iscoroutinefunction(original) else blocking)

    for name in names.split():
        replace(owner, name, noting(getattr(owner, name)))


INTEGRATION = Integration(
    name="open-writes",
    fits=(
        PSYCOPG,
        PSYCOPG2,
        ASYNCPG,
    ),
    patches={
        "psycopg.cursor": hook_psycopg,
        "psycopg2.extensions": hook_psycopg2,
        "asyncpg.connection": hook_asyncpg,
    },
    without=Cost.NO_BARE_FRAGMENTS,
    needed=lambda _config: False,  # no map says whether there are fragments, so `follow_writes` asks for it
)
