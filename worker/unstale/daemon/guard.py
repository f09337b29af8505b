"""Has Postgres end a batch whose worker freezes while it is being sent a large answer.

Over TCP, tcp_user_timeout does that. On a Unix socket no time-out interrupts a backend that waits to write,
so it would keep its locks for ever. There a second connection watches each batch, from inside the server.
"""

import select
from secrets import randbits

from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from unstale.daemon.leadership import TERM
from unstale.postgres.connection import Connection, connect, deadline, local_settings, read
from unstale.postgres.templates import render

ANSWER_SECONDS = 5


class Guard:
    def __init__(self, url: str) -> None:
        self._url = url
        self._conn: Connection | None = None

    def watch(self, batch: Connection) -> None:
        """Has the second connection watch `batch`, until its open transaction ends."""
        conn = self._conn = self._conn or connect(self._url)
        self._finish_last_watch(conn)
        key = randbits(63)
        [(pid, _)] = read(batch, f"select pg_backend_pid(), pg_advisory_xact_lock({key})")
        # Send it from this thread, so that the server has it before the batch can ask for anything large.
        sql = render("worker/guard.sql", settings=local_settings(conn), key=key, pid=pid, term=TERM)
        conn.pgconn.send_query(sql.encode())

    def close(self) -> None:
        if self._conn:
            self._conn.close()

    def _finish_last_watch(self, conn: Connection) -> None:
        with deadline(conn, ANSWER_SECONDS):
            while True:
                if conn.pgconn.is_busy():
                    select.select([conn], [], [])
                    conn.pgconn.consume_input()
                elif not (result := conn.pgconn.get_result()):
                    return
                elif result.status == ExecStatus.FATAL_ERROR:
                    raise error_from_result(result)
