"""psycopg2's classes are written in C and take no hook. Django and SQLAlchemy report what they run on it."""

import gc
import sys
from traceback import walk_stack
from typing import Any
from weakref import WeakSet

from unstale.reasons import Reason
from unstale.recording.python.recorder import Recorder, running
from unstale.recording.source import PROBE

NO_ORM = "psycopg2 with no ORM"
unhooked_connections: WeakSet[Any] = WeakSet()  # those that something else has opened
_HOLDERS = {"BaseDatabaseWrapper": "connection", "ConnectionPoolEntry": "dbapi_connection"}


def hook(psycopg2: Any) -> None:
    connect = psycopg2._connect  # `psycopg2.connect` may have been imported by name already

    def watched(*args: Any, **kwargs: Any) -> Any:
        conn = connect(*args, **kwargs)
        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
        if not any(name.startswith(("django.db.backends.", "sqlalchemy.pool.")) for name in callers):
            unhooked_connections.add(conn)
            if recorder := running():
                recorder.refuse(Reason.UNHOOKED_DRIVER, NO_ORM)
        return conn

    psycopg2._connect = watched
    # Find those that are open already. By `type`, since `isinstance` would evaluate every lazy object.
    objects = gc.get_objects()
    kinds = {kind: {base.__name__ for base in kind.__mro__} for kind in set(map(type, objects))}
    held = {id(getattr(o, _HOLDERS[n], None)) for o in objects for n in _HOLDERS if n in kinds[type(o)]}
    connection = psycopg2.extensions.connection
    unhooked_connections.update(o for o in objects if issubclass(type(o), connection) and id(o) not in held)


def driver_of(conn: object) -> str:
    packages = [kind.__module__.partition(".")[0] for kind in type(conn).__mro__]
    return next((name for name in ("psycopg", "asyncpg", "psycopg2") if name in packages), packages[0])


def note_from_orm(recorder: Recorder, conn: Any, query: Any, params: Any) -> None:
    """Takes a statement that an ORM is about to run, unless the driver's own hook will."""
    if (driver := driver_of(conn)) not in ("psycopg", "asyncpg", "psycopg2"):
        recorder.refuse(Reason.UNHOOKED_DRIVER, driver)
    elif driver == "psycopg2" and recorder.note(conn, query, "percent" if params else "plain", params):
        plain = sys.modules["psycopg2.extensions"].cursor
        with (
            recorder.probing(conn, conn.info.transaction_status) as saw,
            conn.cursor(cursor_factory=plain) as c,
        ):
            c.execute(PROBE)
            saw(c.fetchone())
