"""psycopg 3, whose cursors see the SQL of every ORM above them."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.other_drivers import is_postgres
from unstale.recording.python.recorder import Recorder, guarded, running
from unstale.recording.python.transactions import libpq_state
from unstale.recording.python.values import TIME_TYPES
from unstale.recording.python.wrapping import around, before, failing, on_failure, replace
from unstale.recording.source import PROBE
from unstale.recording.statements import Style


def hook(psycopg: Any) -> None:
    raw = tuple(kind for name, kind in vars(psycopg).items() if "Raw" in name and name.endswith("Cursor"))
    tuples = {"row_factory": psycopg.rows.tuple_row}

    def note(recorder: Recorder, cursor: Any, query: Any = None, params: Any = None, **options: Any) -> bool:
        conn, query = cursor.connection, options.get("statement", query)  # as `copy` names it
        style: Style = "dollar" if isinstance(cursor, raw) else "plain" if params is None else "percent"
        wanted = recorder.note(conn, libpq_state(conn), query, style, params)
        return wanted and is_postgres(recorder, conn.info.server_version // 10000, conn.info.parameter_status)

    def execute(recorder: Recorder, cursor: Any, /, *args: Any, **kwargs: Any) -> None:
        if note(recorder, cursor, *args, **kwargs):
            with recorder.probing(conn := cursor.connection, lambda: conn.closed) as saw:
                # Never prepared: the site may be behind a pooler that does not allow it.
                saw(psycopg.Cursor(conn, **tuples).execute(PROBE, prepare=False).fetchone())

    async def execute_async(recorder: Recorder, cursor: Any, /, *args: Any, **kwargs: Any) -> None:
        if note(recorder, cursor, *args, **kwargs):
            with recorder.probing(conn := cursor.connection, lambda: conn.closed) as saw:
                probe = await psycopg.AsyncCursor(conn, **tuples).execute(PROBE, prepare=False)
                saw(await probe.fetchone())

    async def stream_async(recorder: Recorder, stream: Any, /, *args: Any, **kw: Any) -> AsyncIterator[Any]:
        with guarded(recorder):
            await execute_async(recorder, *args, **kw)
        async with aclosing(stream(*args, **kw)) as rows:
            async for row in rows:
                yield row

    @asynccontextmanager
    async def copy_async(recorder: Recorder, copy: Any, /, *args: Any, **kw: Any) -> AsyncIterator[Any]:
        with guarded(recorder):
            await execute_async(recorder, *args, **kw)
        async with copy(*args, **kw) as copying:
            yield copying

    for prefix, hook, awaited in (("", execute, False), ("Async", execute_async, True)):
        kinds = ("Connection", "Cursor", "ServerCursor", "Transaction")
        connection, cursor, server_cursor, block = (getattr(psycopg, prefix + kind) for kind in kinds)
        before(cursor, "execute", hook, awaited)
        before(server_cursor, "execute", hook, awaited)
        before(cursor, "executemany", partial(_many, hook), awaited)
        around(cursor, "_make_row_maker", _watch_times)
        before(connection, "commit", lambda r, conn: r.transactions.commit(conn, libpq_state(conn)))
        on_failure(connection, "cursor wait")  # all that is sent or received goes through `wait`
        before(block, "__aenter__" if awaited else "__enter__", _enter)
        before(block, "__aexit__" if awaited else "__exit__", _exit)
    _watch_connect(psycopg.connection, psycopg.connection_async)
    before(psycopg.Cursor, "stream copy", execute)
    around(psycopg.AsyncCursor, "stream", stream_async)
    around(psycopg.AsyncCursor, "copy", copy_async)


class _Addresses(list[Any]):
    """The addresses that `connect` tries. It stops at the first that works, so their end means failure."""

    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        if recorder := running():
            recorder.fail()


def _watch_connect(blocking: Any, awaiting: Any) -> None:
    """Hooks what `connect` calls, since the site may have imported `connect` itself before our patch."""
    resolve, resolve_async = failing(blocking.conninfo_attempts), failing(awaiting.conninfo_attempts_async)

    async def addresses(*args: Any, **kwargs: Any) -> _Addresses:
        return _Addresses(await resolve_async(*args, **kwargs))

    replace(blocking, "conninfo_attempts", lambda *args, **kwargs: _Addresses(resolve(*args, **kwargs)))
    replace(awaiting, "conninfo_attempts_async", addresses)


def _many(execute: Any, recorder: Recorder, cursor: Any, /, query: Any, *_: Any, **__: Any) -> Any:
    """Notes the statement with no values, since reading them could use up an iterator. A SELECT widens."""
    return execute(recorder, cursor, query, ())


def _enter(recorder: Recorder, block: Any) -> None:
    recorder.transactions.see(block.connection, libpq_state(block.connection))


def _exit(recorder: Recorder, block: Any, error: object, *_: object) -> None:
    if error or block.force_rollback:
        recorder.transactions.end(block.connection, committed=False)
    elif block._outer_transaction:
        recorder.transactions.commit(block.connection, libpq_state(block.connection))


def _watch_times(recorder: Recorder, make_row_maker: Any, cursor: Any) -> Any:
    """Notes the times in each row, by wrapping the row maker, which every way of fetching calls."""
    make_row, result = make_row_maker(cursor), cursor.pgresult
    times = [at for at in range(result.nfields if result else 0) if result.ftype(at) in TIME_TYPES]

    def watched(values: Sequence[object]) -> Any:
        if found := [values[at] for at in times if values[at] is not None]:
            with guarded(recorder):
                recorder.note_times(found)
        return make_row(values)

    return watched if times else make_row


PSYCOPG = Library("psycopg", "psycopg", oldest="3.2.4", newest="3.3")
INTEGRATION = Integration(
    name="psycopg",
    fits=(PSYCOPG,),
    patches={"psycopg": hook},
    without=Cost.NOT_STORED,
    used_through={
        "psycopg": "Cursor.execute Cursor.executemany Cursor.stream Cursor.copy ServerCursor.execute"
        " AsyncCursor.execute AsyncCursor.executemany AsyncCursor.stream AsyncCursor.copy"
        " AsyncServerCursor.execute Error.__init__"
    },
)
