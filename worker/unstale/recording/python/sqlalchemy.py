"""SQLAlchemy: what it runs on psycopg2, and the objects that a session keeps."""

from traceback import walk_stack
from typing import Any
from weakref import WeakSet

from unstale.reasons import Reason
from unstale.recording.python.psycopg2 import driver_of, note_from_orm
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before, preceded


def hook_engines(sqlalchemy: Any) -> None:
    def execute(recorder: Recorder, conn: Any, _: Any, sql: str, params: Any, __: Any, many: bool) -> None:
        note_from_orm(recorder, conn.connection.driver_connection, sql, [None] if many else params)

    def cursor(recorder: Recorder, pooled: Any, /, *_: Any, **__: Any) -> None:
        # The event does not fire for a cursor that the site takes itself, as from `raw_connection()`.
        packages = (frame.f_globals.get("__package__") or "" for frame, _ in walk_stack(None))
        by_site = not next(name for name in packages if name != __package__).startswith("sqlalchemy")
        if by_site and driver_of(pooled.driver_connection) not in ("psycopg", "asyncpg"):
            recorder.refuse(Reason.UNHOOKED_DRIVER, "a cursor taken from under the ORM")

    before(sqlalchemy.pool.base._ConnectionFairy, "cursor", cursor)
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", preceded(lambda *_: None, execute))


def hook_sessions(orm: Any) -> None:
    def use(recorder: Recorder, session: Any, /, *_: Any, **__: Any) -> None:
        # A session answers from the objects that it holds, and a query does not refresh them.
        if session is not None and session not in (used := recorder.state.setdefault("sessions", WeakSet())):
            used.add(session)
            if any(not state.expired for state in session.identity_map.all_states()):
                recorder.refuse(Reason.OLD_SESSION)

    before(orm.Session, "execute scalar scalars get", use)
    before(orm.Query, "get", lambda recorder, query, *_, **__: use(recorder, query.session))
