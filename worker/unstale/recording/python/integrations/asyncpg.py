"""asyncpg: its connections, prepared statements and cursors."""

from functools import partial
from typing import Any

from unstale.recording.log import Query
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.other_drivers import is_postgres
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.transactions import State
from unstale.recording.python.wrapping import after_await, before, on_failure
from unstale.recording.source import PROBE


def hook(asyncpg: Any) -> None:
    def fetched(recorder: Recorder, result: Any) -> None:
        rows = result if isinstance(result, list) else [result]
        recorder.note_times([tuple(row) if isinstance(row, asyncpg.Record) else row for row in rows])

    watch = partial(before, awaited=True)
    connection, statement = asyncpg.Connection, asyncpg.prepared_stmt.PreparedStatement
    watch(connection, "_get_statement", _preparing)
    watch(connection, "execute fetch fetchrow fetchval", _execute)
    watch(connection, "executemany", lambda r, conn, command, *_, **__: _execute(r, conn, command))
    watch(connection, "copy_from_query", _copy_query)
    watch(connection, "copy_from_table", _copy_table)
    watch(
        connection, "copy_to_table copy_records_to_table", lambda r, conn, *_, **__: _execute(r, conn, "copy")
    )
    watch(statement, "fetch fetchrow fetchval", _prepared)
    watch(statement, "executemany", _prepared_many)
    watch(asyncpg.cursor.BaseCursor, "_bind _bind_exec", lambda r, c, *_: _prepared(r, c, *c._args))
    after_await(asyncpg.cursor.BaseCursor, "_bind_exec _exec", fetched)
    for owner in (connection, statement):
        after_await(owner, "fetch fetchrow fetchval", fetched)
        on_failure(owner, "fetch fetchrow fetchval executemany")
    on_failure(connection, "execute _get_statement copy_from_query copy_from_table")
    before(asyncpg.InterfaceError, "__init__", lambda r, *_, **__: r.fail())  # as on a closed connection
    on_failure(asyncpg.cursor.BaseCursor, "_bind _bind_exec _exec")
    on_failure(asyncpg.connect_utils, "_connect")
    on_failure(asyncpg.Pool, "_acquire")
    if hasattr(connection, "fetchmany"):  # from 0.30
        watch(connection, "fetchmany", lambda r, conn, query, *_, **__: _execute(r, conn, query))
        watch(statement, "fetchmany", _prepared_many)
        for owner in (connection, statement):
            after_await(owner, "fetchmany", fetched)
            on_failure(owner, "fetchmany")


def _state(conn: Any) -> State:
    return "open" if conn.is_in_transaction() else "autocommit"


async def _execute(recorder: Recorder, conn: Any, /, query: Any, *args: Any, **_: Any) -> None:
    if recorder.note(conn, _state(conn), query, "dollar", args):
        await _probe(recorder, conn)


async def _copy_query(recorder: Recorder, conn: Any, /, query: str, *args: Any, **_: Any) -> None:
    await _execute(recorder, conn, f"copy ({query}) to stdout", *args)


async def _copy_table(recorder: Recorder, conn: Any, /, table_name: str, **options: Any) -> None:
    table = ".".join(_quoted(name) for name in (options.get("schema_name"), table_name) if name)
    columns = ", ".join(map(_quoted, options.get("columns") or ()))
    await _copy_query(recorder, conn, f"select {columns or '*'} from {table}")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


async def _preparing(recorder: Recorder, conn: Any, query: str, /, *_: Any, **__: Any) -> None:
    """Probes the connection, if it needs it, before asyncpg prepares the statement.

    A probe between the prepare and the run could make a pooler switch to a backend that lacks the statement.
    """
    if recorder.wants_probe(conn, Query(query)):
        recorder.transactions.see(conn, _state(conn))
        await _probe(recorder, conn)


async def _probe(recorder: Recorder, conn: Any) -> None:
    if is_postgres(
        recorder, conn.get_server_version().major, lambda n: getattr(conn.get_settings(), n, None)
    ):
        with recorder.probing(conn, conn.is_closed) as saw:
            # Unnamed, since behind a pooler another client may have used the name that asyncpg would pick.
            saw(tuple(await (await conn.prepare(PROBE, name="")).fetchrow()))


async def _prepared(recorder: Recorder, statement: Any, /, *args: Any, **_: Any) -> None:
    await _execute(recorder, statement._connection, statement._query, *args)


async def _prepared_many(recorder: Recorder, statement: Any, /, *_: Any, **__: Any) -> None:
    await _prepared(recorder, statement)


# Before 0.29, asyncpg cannot run an unnamed statement, so the probe would fail the site's transaction.
ASYNCPG = Library("asyncpg", "asyncpg", oldest="0.29.0", newest="0.32")
INTEGRATION = Integration(
    name="asyncpg",
    fits=(ASYNCPG,),
    patches={"asyncpg": hook},
    without=Cost.NOT_STORED,
    used_through={
        "asyncpg": "connect Pool.acquire Connection.execute Connection.executemany Connection.fetch"
        " Connection.fetchrow Connection.fetchval Connection.fetchmany Connection.prepare Connection.cursor"
        " Connection.copy_from_query Connection.copy_from_table Connection.copy_to_table"
        " Connection.copy_records_to_table",
        "asyncpg.prepared_stmt": "PreparedStatement.fetch PreparedStatement.fetchrow"
        " PreparedStatement.fetchval PreparedStatement.fetchmany PreparedStatement.executemany"
        " PreparedStatement.cursor",
    },
)
