"""Connections that fail soon rather than hang, and that keep no state a pooler could mix up."""

import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

from unstale.errors import MapError

Connection = psycopg.Connection[TupleRow]

# The URL's own parameters win over these.
DEFAULTS: dict[str, str | int | None] = {
    "application_name": "unstale",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}

# An unescaped "@" or "/" ends a password early. libpq takes the rest for a host or a database, and
# would quote it in its errors.
SPILLED_PASSWORD = re.compile(r"\w+://(?:[^@/]*@)?+(?:[^?]*@|[^/?]*:[^/?\]]*[^\d/?\],][^/?\]:]*/.*@)")


class TimedConnection(Connection):
    """Notes when Postgres last answered, so that long work can be told from silence."""

    answered = 0.0

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(*args, **kwargs)
        finally:
            self.answered = time.monotonic()


def connect(url: str) -> Connection:
    """Raises MapError for a malformed URL, and psycopg.OperationalError if the server cannot be had."""
    settings = None
    with suppress(psycopg.ProgrammingError, UnicodeError):  # their messages quote the URL
        settings = DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
    if settings is None or SPILLED_PASSWORD.match(url):
        raise MapError(
            "the database URL is malformed. It should look like postgresql://user:password@host:5432/site,"
            " with any @, /, % or space in the password percent-encoded"
        )
    return TimedConnection.connect(make_conninfo("", **settings), autocommit=True, prepare_threshold=None)


def read(conn: Connection, statements: str) -> list[tuple[Any, ...]]:
    """The last statement's rows, in one round trip.

    Never SERIALIZABLE, whatever the database's default: reading the log so could abort a writer.
    """
    if conn.info.transaction_status == TransactionStatus.IDLE:
        statements = f"set transaction isolation level read committed; {statements}"
    cursor = conn.execute(statements)
    while cursor.nextset():
        pass
    return cursor.fetchall()


class Watchdog:
    """One thread for all deadlines. It shuts an overdue socket, which wakes whoever waits on it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.watched: dict[object, tuple[Connection, float, float]] = {}
        self.thread: threading.Thread | None = None

    @contextmanager
    def deadline(self, conn: Connection, seconds: float) -> Iterator[None]:
        """After `seconds` with no answer the connection is cut, and its call raises OperationalError.

        Keepalives and statement_timeout are no help against a proxy that acknowledges and forwards nothing.
        """
        key = object()
        with self.lock:
            self.watched[key] = conn, time.monotonic(), seconds
            if not (self.thread and self.thread.is_alive()):
                self.thread = threading.Thread(target=self.patrol, name="watchdog", daemon=True)
                self.thread.start()
        try:
            yield
        except psycopg.OperationalError as error:
            if key in self.watched:
                raise
            raise psycopg.OperationalError(f"Postgres did not answer within {seconds:g} s") from error
        finally:
            with self.lock:
                self.watched.pop(key, None)

    def patrol(self) -> None:
        while True:
            time.sleep(0.1)
            with self.lock:
                for key, (conn, began, seconds) in list(self.watched.items()):
                    if max(began, getattr(conn, "answered", 0)) + seconds < time.monotonic():
                        del self.watched[key]
                        with (
                            suppress(OSError, psycopg.Error),
                            socket.socket(fileno=os.dup(conn.fileno())) as s,
                        ):
                            s.shutdown(socket.SHUT_RDWR)


deadline = Watchdog().deadline
