"""SQLAlchemy: the driver under it, and the objects that a session keeps."""

from typing import Any
from weakref import WeakSet

from unstale.reasons import Reason
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.other_drivers import check_driver
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before, on_failure, preceded


def hook_engines(sqlalchemy: Any) -> None:
    def execute(recorder: Recorder, conn: Any, *_: Any) -> None:
        check_driver(recorder, conn.connection.driver_connection)

    on_failure(sqlalchemy.Pool, "connect")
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


SQLALCHEMY = Library("SQLAlchemy", "sqlalchemy", oldest="2.0.0", newest="2.1")
INTEGRATION = Integration(
    name="sqlalchemy",
    fits=(SQLALCHEMY,),
    patches={"sqlalchemy": hook_engines, "sqlalchemy.orm": hook_sessions},
    without=Cost.NOT_STORED,
    used_through={
        "sqlalchemy": "engine.Connection.execute engine.Connection.scalar engine.Connection.exec_driver_sql"
        " pool.Pool.connect",
        "sqlalchemy.orm": "Session.execute Session.get Query.get",
    },
)
