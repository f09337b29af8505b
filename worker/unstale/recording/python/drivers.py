"""Hooks in the database drivers, which see the SQL of every ORM above them."""

import gc
import math
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import cache
from traceback import walk_stack
from typing import Any
from weakref import WeakSet

from unstale.reasons import Reason
from unstale.recording.python.wrapping import around, before, before_async, playing
from unstale.recording.source import PROBE
from unstale.recording.statements import Style
from unstale.recording.tape import Tape, running

# psycopg2's classes are written in C and take no hook. Django and SQLAlchemy report what they run on it.
# These are the connections that something else has opened.
unhooked_connections: WeakSet[Any] = WeakSet()
_HOOKED = {"psycopg", "asyncpg"}
_HOLDERS = {"BaseDatabaseWrapper": "connection", "ConnectionPoolEntry": "dbapi_connection"}


@contextmanager
def _probing(tape: Tape, in_transaction: object) -> Iterator[Callable[[Any], None]]:
    # A transaction that the probe itself begins is younger than the lease, however slow the network is.
    allowed_age = tape.age() if in_transaction else math.inf
    try:
        with playing(None):
            yield lambda row: tape.saw(row, allowed_age)
    except Exception as error:  # the site's own statement is next, and fails in the way that it expects
        tape.refuse(Reason.UNTRACKED_SQL, f"its connection failed with {type(error).__name__}")


def hook_psycopg() -> None:
    import psycopg
    from psycopg.rows import tuple_row

    raw = psycopg.RawCursor, psycopg.AsyncRawCursor, psycopg.RawServerCursor, psycopg.AsyncRawServerCursor

    def note(tape: Tape, cursor: Any, query: Any = None, params: Any = None, **_: Any) -> bool:
        style: Style = "plain" if params is None else "percent"
        if isinstance(cursor, raw):
            style = "dollar"
        sql = _text(tape, query, cursor)
        return tape.note(cursor.connection, sql, style, params)

    def execute(tape: Tape, cursor: Any, /, *args: Any, **kwargs: Any) -> None:
        if note(tape, cursor, *args, **kwargs):
            conn = cursor.connection
            with _probing(tape, conn.info.transaction_status) as saw:
                # Never prepared: the site may be behind a pooler that does not allow it.
                saw(psycopg.Cursor(conn, row_factory=tuple_row).execute(PROBE, prepare=False).fetchone())

    async def execute_async(tape: Tape, cursor: Any, /, *args: Any, **kwargs: Any) -> None:
        if note(tape, cursor, *args, **kwargs):
            conn = cursor.connection
            with _probing(tape, conn.info.transaction_status) as saw:
                probe = await psycopg.AsyncCursor(conn, row_factory=tuple_row).execute(PROBE, prepare=False)
                saw(await probe.fetchone())

    async def stream_async(tape: Tape, stream: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        await execute_async(tape, *args, **kwargs)
        async with aclosing(stream(*args, **kwargs)) as rows:
            async for row in rows:
                yield row

    # Looking at the sets of values would use up an iterator. Without them, a SELECT widens.
    def many(tape: Tape, cursor: Any, /, query: Any = None, *_: Any, **__: Any) -> None:
        execute(tape, cursor, query, ())

    async def many_async(tape: Tape, cursor: Any, /, query: Any = None, *_: Any, **__: Any) -> None:
        await execute_async(tape, cursor, query, ())

    before(psycopg.Cursor, "execute stream", execute)
    before(psycopg.ServerCursor, "execute", execute)
    before(psycopg.Cursor, "executemany", many)
    before(psycopg.Cursor, "copy", _copy)
    before_async(psycopg.AsyncCursor, "execute", execute_async)
    before_async(psycopg.AsyncServerCursor, "execute", execute_async)
    before_async(psycopg.AsyncCursor, "executemany", many_async)
    around(psycopg.AsyncCursor, "stream", stream_async)
    before(psycopg.AsyncCursor, "copy", _copy)


def hook_asyncpg() -> None:
    asyncpg = sys.modules["asyncpg"]

    async def execute(tape: Tape, conn: Any, /, query: Any = None, *args: Any, **_: Any) -> None:
        if tape.note(conn, _text(tape, query, conn), "dollar", args):
            with _probing(tape, conn.is_in_transaction()) as saw:
                saw(await conn.fetchrow(PROBE))

    async def many(tape: Tape, conn: Any, /, *args: Any, **kwargs: Any) -> None:
        await execute(tape, conn, args[0] if args else kwargs.get("query", kwargs.get("command")))

    async def prepared(tape: Tape, statement: Any, /, *args: Any, **_: Any) -> None:
        await execute(tape, statement._connection, statement._query, *args)

    async def prepared_many(tape: Tape, statement: Any, /, *_: Any, **__: Any) -> None:
        await prepared(tape, statement)

    async def bind(tape: Tape, cursor: Any, /, *_: Any, **__: Any) -> None:
        await prepared(tape, cursor, *cursor._args)

    async def copy(tape: Tape, /, *_: Any, **__: Any) -> None:
        _copy(tape)

    before_async(asyncpg.Connection, "execute fetch fetchrow fetchval", execute)
    before_async(asyncpg.Connection, "executemany fetchmany", many)
    before_async(asyncpg.Connection, "copy_from_query copy_from_table", copy)
    before_async(asyncpg.Connection, "copy_to_table copy_records_to_table", copy)
    before_async(asyncpg.prepared_stmt.PreparedStatement, "fetch fetchrow fetchval", prepared)
    before_async(asyncpg.prepared_stmt.PreparedStatement, "executemany fetchmany", prepared_many)
    before_async(asyncpg.cursor.BaseCursor, "_bind _bind_exec", bind)


def hook_psycopg2() -> None:
    psycopg2: Any = sys.modules["psycopg2"]
    connect = psycopg2._connect  # `psycopg2.connect` may have been imported by name already

    def watched(*args: Any, **kwargs: Any) -> Any:
        conn = connect(*args, **kwargs)
        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
        if not any(name.startswith(("django.db.backends.", "sqlalchemy.pool.")) for name in callers):
            unhooked_connections.add(conn)
            if tape := running():
                tape.refuse(Reason.UNHOOKED_DRIVER, "psycopg2 with no ORM")
        return conn

    psycopg2._connect = watched
    # Those from before the first render. `isinstance` would wake every lazy object.
    objects = gc.get_objects()
    kinds = {kind: {base.__name__ for base in kind.__mro__} for kind in set(map(type, objects))}
    owned = {
        id(getattr(holder, attribute, None))
        for holder in objects
        for name, attribute in _HOLDERS.items()
        if name in kinds[type(holder)]
    }
    connection = psycopg2.extensions.connection
    unhooked_connections.update(o for o in objects if issubclass(type(o), connection) and id(o) not in owned)


def note_for_driver(tape: Tape, conn: Any, query: Any, params: Any) -> None:
    """Takes a statement that a framework is about to run, unless the driver's own hook will."""
    packages = _packages(type(conn).__mro__)
    if packages & _HOOKED:
        return
    if "psycopg2" not in packages:
        tape.refuse(Reason.UNHOOKED_DRIVER, type(conn).__module__)
    elif tape.note(conn, _text(tape, query, conn), "percent" if params else "plain", params):
        plain = sys.modules["psycopg2.extensions"].cursor
        with _probing(tape, conn.info.transaction_status) as saw, conn.cursor(cursor_factory=plain) as cursor:
            cursor.execute(PROBE)
            saw(cursor.fetchone())


def note_bare_cursor(tape: Tape, conn: Any) -> None:
    if not _packages(type(conn).__mro__) & _HOOKED:
        tape.refuse(Reason.UNHOOKED_DRIVER, "a cursor taken from under the ORM")


@cache
def _packages(kinds: tuple[type, ...]) -> frozenset[str]:
    return frozenset(kind.__module__.partition(".")[0] for kind in kinds)


def _copy(tape: Tape, /, *_: Any, **__: Any) -> None:
    tape.refuse(Reason.UNTRACKED_SQL, "COPY")


def _text(tape: Tape, query: Any, context: object) -> str:
    if isinstance(query, str):
        return query
    try:
        text: str = query.decode() if isinstance(query, bytes) else query.as_string(context)
    except Exception:  # if the query is wrong, that is for the driver to say
        tape.refuse(Reason.UNTRACKED_SQL, f"a query given as {type(query).__name__}")
        return ""
    return text
