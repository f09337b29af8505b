"""psycopg 3, whose cursors see the SQL of every ORM above them."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import around, before, guarded
from unstale.recording.source import PROBE
from unstale.recording.statements import Style


def hook(psycopg: Any) -> None:
    raw = psycopg.RawCursor, psycopg.AsyncRawCursor, psycopg.RawServerCursor, psycopg.AsyncRawServerCursor
    tuples = {"row_factory": psycopg.rows.tuple_row}

    def note(recorder: Recorder, cursor: Any, query: Any, params: Any = None, **_: Any) -> bool:
        style: Style = "dollar" if isinstance(cursor, raw) else "plain" if params is None else "percent"
        return recorder.note(cursor.connection, query, style, params)

    def execute(recorder: Recorder, cursor: Any, /, *args: Any, **kwargs: Any) -> None:
        if note(recorder, cursor, *args, **kwargs):
            with recorder.probing(conn := cursor.connection, conn.info.transaction_status) as saw:
                # Never prepared: the site may be behind a pooler that does not allow it.
                saw(psycopg.Cursor(conn, **tuples).execute(PROBE, prepare=False).fetchone())

    async def execute_async(recorder: Recorder, cursor: Any, /, *args: Any, **kwargs: Any) -> None:
        if note(recorder, cursor, *args, **kwargs):
            with recorder.probing(conn := cursor.connection, conn.info.transaction_status) as saw:
                probe = await psycopg.AsyncCursor(conn, **tuples).execute(PROBE, prepare=False)
                saw(await probe.fetchone())

    async def stream_async(recorder: Recorder, stream: Any, /, *args: Any, **kw: Any) -> AsyncIterator[Any]:
        with guarded(recorder):
            await execute_async(recorder, *args, **kw)
        async with aclosing(stream(*args, **kw)) as rows:
            async for row in rows:
                yield row

    for prefix, hook, awaited in (("", execute, False), ("Async", execute_async, True)):
        cursor = getattr(psycopg, f"{prefix}Cursor")
        before(cursor, "execute", hook, awaited)
        before(getattr(psycopg, f"{prefix}ServerCursor"), "execute", hook, awaited)
        # Looking at the sets of values would use up an iterator. Without them, a SELECT widens.
        before(cursor, "executemany", lambda r, c, query, *_, hook=hook, **__: hook(r, c, query, ()), awaited)
        before(cursor, "copy", lambda recorder, cursor, *_, **__: note(recorder, cursor, "copy"))
    before(psycopg.Cursor, "stream", execute)
    around(psycopg.AsyncCursor, "stream", stream_async)
