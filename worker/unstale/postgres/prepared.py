"""Statements that the worker runs again and again. Most take longer to plan and to read than to run."""

import re
import time
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from psycopg import OperationalError
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus

from unstale.postgres.connection import Connection, OwnConnection

MAX_KEPT = 50

_names: WeakKeyDictionary[Connection, dict[str, str]] = WeakKeyDictionary()
_numbers = count()


def prepared(conn: Connection, sql: str, *arguments: str) -> str:
    """The SQL that runs one statement. `arguments` are quoted already, and stand for $1, $2 and so on.

    The statement is prepared at its second use, and never through a pooler. A rollback does not undo that.
    """
    if isinstance(conn, OwnConnection) and not conn.local_settings:
        names = _names.setdefault(conn, {})
        if names.get(sql) == "":
            conn.execute(f"prepare {(name := f'unstale_{next(_numbers)}')} as {sql}")
            names[sql] = name
        if name := names.setdefault(sql, ""):
            return f"execute {name}({', '.join(arguments)})" if arguments else f"execute {name}"
        if len(names) > MAX_KEPT and (oldest := names.pop(next(iter(names)))):
            conn.execute(f"deallocate {oldest}")
    return re.sub(r"\$(\d)", lambda match: arguments[int(match[1]) - 1], sql) if arguments else sql


def raw_row(conn: Connection, statements: str) -> list[Any]:
    """The last statement's first row as bytes and None, or [] for no row. It spares the cost of a cursor."""
    with conn.lock:
        result = conn.pgconn.exec_(statements.encode())
    if isinstance(conn, OwnConnection):
        conn.answered = time.monotonic()
    if result.status == ExecStatus.FATAL_ERROR:
        lost = conn.pgconn.status == ConnStatus.BAD
        raise OperationalError(result.get_error_message()) if lost else error_from_result(result)
    return [result.get_value(0, column) for column in range(result.nfields if result.ntuples else 0)]
