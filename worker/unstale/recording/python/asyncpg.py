"""asyncpg: its connections, prepared statements and cursors."""

from functools import partial
from typing import Any

from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before
from unstale.recording.source import PROBE


def hook(asyncpg: Any) -> None:
    watch = partial(before, awaited=True)
    connection, statement = asyncpg.Connection, asyncpg.prepared_stmt.PreparedStatement
    watch(connection, "execute fetch fetchrow fetchval", _execute)
    watch(connection, "executemany", lambda r, conn, command, *_, **__: _execute(r, conn, command))
    watch(connection, "fetchmany", lambda r, conn, query, *_, **__: _execute(r, conn, query))
    copies = "copy_from_query copy_from_table copy_to_table copy_records_to_table"
    watch(connection, copies, lambda recorder, conn, *_, **__: _execute(recorder, conn, "copy"))
    watch(statement, "fetch fetchrow fetchval", _prepared)
    watch(statement, "executemany fetchmany", lambda r, prepared, *_, **__: _prepared(r, prepared))
    watch(asyncpg.cursor.BaseCursor, "_bind _bind_exec", lambda r, c, *_: _prepared(r, c, *c._args))


async def _execute(recorder: Recorder, conn: Any, /, query: Any, *args: Any, **_: Any) -> None:
    if recorder.note(conn, query, "dollar", args):
        with recorder.probing(conn, conn.is_in_transaction()) as saw:
            saw(tuple(await conn.fetchrow(PROBE)))


async def _prepared(recorder: Recorder, statement: Any, /, *args: Any, **_: Any) -> None:
    await _execute(recorder, statement._connection, statement._query, *args)
