"""Connections that fail soon rather than hang, and that keep no state a pooler could mix up."""

import re
import time
from contextlib import ExitStack, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

from unstale.errors import MapError
from unstale.postgres.quoting import literal
from unstale.postgres.templates import template
from unstale.postgres.watchdog import deadline as deadline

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


# Settings that we rely on, and that a database or a role may have changed. DateStyle keeps its order of day
# and month, since the site's SQL may depend on that.
SETTINGS = {
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "array_nulls": "on",
    "standard_conforming_strings": "on",
    "quote_all_identifiers": "off",
    "exit_on_error": "off",
    "jit": "off",  # the planner overrates our catalog queries, and compiling takes longer than running them
}
SETUP_SECONDS = 5


class OwnConnection(Connection):
    answered = 0.0  # when Postgres last answered, so that the watchdog can tell long work from silence
    local_settings = ""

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
    conn = OwnConnection.connect(make_conninfo("", **settings), autocommit=True, prepare_threshold=None)
    with ExitStack() as on_failure, deadline(conn, SETUP_SECONDS):
        on_failure.callback(conn.close)
        _override_defaults(conn)
        on_failure.pop_all()
    return conn


def _override_defaults(conn: OwnConnection) -> None:
    """Applies SETTINGS to the session, or to each transaction if a pooler shares the session."""
    settings = SETTINGS | ({"transaction_timeout": "0"} if conn.info.server_version >= 17_00_00 else {})
    conn.local_settings = _set("local", settings)
    [(process, read_only, path)] = read(conn, template("catalog/session.sql"))
    scope = "session" if process == conn.info.backend_pid else "local"  # a pooler reports a made-up pid
    if scope == "session":
        settings["idle_session_timeout"] = "0"
    if read_only:
        settings["default_transaction_read_only" if scope == "session" else "transaction_read_only"] = "off"
    statements = _set(scope, settings)
    if path:
        statements += f"select set_config('search_path', {literal(path)}, {scope == 'local'});"
    if scope == "session":
        read(conn, f"{statements} select")
    conn.local_settings = statements if scope == "local" else ""


def _set(scope: str, settings: dict[str, str]) -> str:
    return "".join(f"set {scope} {name} = {literal(value)};" for name, value in settings.items())


def local_settings(conn: Connection) -> str:
    """The statements that a transaction must begin with, so that no default of the database's matters."""
    return conn.local_settings if isinstance(conn, OwnConnection) else ""


def read(conn: Connection, statements: str) -> list[tuple[Any, ...]]:
    """The last statement's rows, in one round trip.

    Never SERIALIZABLE, whatever the database's default: reading the log so could abort a writer.
    """
    if conn.info.transaction_status == TransactionStatus.IDLE:
        statements = f"set transaction isolation level read committed; {local_settings(conn)} {statements}"
    cursor = conn.execute(statements)
    while cursor.nextset():
        pass
    return cursor.fetchall()
