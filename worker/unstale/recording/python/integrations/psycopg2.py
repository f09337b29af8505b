"""psycopg2, whose cursors see the SQL of every ORM above them."""

from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.other_drivers import is_postgres
from unstale.recording.python.recorder import Recorder, guarded, running
from unstale.recording.python.transactions import libpq_state
from unstale.recording.python.values import TIME_TYPES
from unstale.recording.python.wrapping import before
from unstale.recording.source import PROBE


def hook(psycopg2: Any) -> None:
    extensions = psycopg2.extensions

    def watcher(oid: int) -> Any:
        """Stands in for the function that turns text of this type into a value."""

        def cast(text: str | None, cursor: Any) -> Any:
            value = (cursor.connection.string_types.get(oid) or extensions.string_types[oid])(text, cursor)
            if value is not None and (recorder := running()):
                with guarded(recorder):
                    recorder.note_times((value,))
            return value

        return extensions.new_type((oid,), "WATCHED_TIME", cast)

    watchers = {oid: watcher(oid) for oid in TIME_TYPES if oid in extensions.string_types}

    def execute(recorder: Recorder, cursor: Any, /, query: Any, vars: Any = None) -> None:
        conn = cursor.connection
        if conn.async_:  # as under aiopg, where we cannot wait for a probe
            recorder.refuse(Reason.UNHOOKED_DRIVER, "psycopg2's asynchronous mode")
            return
        for oid in watchers.keys() - (cursor.string_types or ()):
            extensions.register_type(watchers[oid], cursor)
        wanted = recorder.note(conn, libpq_state(conn), query, "plain" if vars is None else "percent", vars)
        if wanted and is_postgres(recorder, conn.server_version // 10000, conn.get_parameter_status):
            with recorder.probing(conn, lambda: conn.closed) as saw, extensions.cursor(conn) as probe:
                probe.execute(PROBE)
                saw(probe.fetchone())

    def copy_to(
        recorder: Recorder,
        cursor: Any,
        file: Any,
        table: str,
        sep: str = "",
        null: str = "",
        columns: Any = (),
    ) -> None:
        names = [extensions.quote_ident(name, cursor) for name in (table, *(columns or ()))]
        execute(recorder, cursor, f"copy (select {', '.join(names[1:]) or '*'} from {names[0]}) to stdout")

    cursor = extensions.cursor
    before(cursor, "execute", execute)
    before(cursor, "executemany", lambda r, cursor, query, vars_list: execute(r, cursor, query, ()))
    before(cursor, "callproc", lambda r, cursor, *_, **__: execute(r, cursor, "call"))
    before(cursor, "copy_from", lambda r, cursor, *_, **__: execute(r, cursor, "copy"))
    before(cursor, "copy_expert", lambda r, cursor, sql, *_, **__: execute(r, cursor, sql))
    before(cursor, "copy_to", copy_to)
    before(extensions.connection, "commit", lambda r, conn: r.transactions.commit(conn, libpq_state(conn)))

    def note_error(recorder: Recorder, error: Exception, /, *_: Any, **__: Any) -> None:
        # Postgres's errors are subclasses. This one is for misuse, such as a fetch with no rows to give.
        if type(error) is not psycopg2.ProgrammingError:
            recorder.fail()

    # psycopg2 makes an error only to raise it, so this sees every call that fails, and slows no other.
    before(psycopg2.DatabaseError, "__init__", note_error)
    before(psycopg2.InterfaceError, "__init__", note_error)


def hook_pools(pools: Any) -> None:
    before(pools.PoolError, "__init__", lambda r, *_, **__: r.fail())


PSYCOPG2 = Library("psycopg2", "psycopg2", oldest="2.9.5", newest="2.9")
INTEGRATION = Integration(
    name="psycopg2",
    fits=(PSYCOPG2,),
    patches={"psycopg2": hook, "psycopg2.pool": hook_pools},
    without=Cost.NOT_STORED,
    used_through={
        "psycopg2": "DatabaseError.__init__ InterfaceError.__init__",
        "psycopg2.pool": "PoolError.__init__",
        "psycopg2.extensions": "cursor.execute cursor.executemany cursor.callproc"
        " cursor.copy_expert cursor.copy_from cursor.copy_to",
    },
)
