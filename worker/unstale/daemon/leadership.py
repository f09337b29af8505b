"""Elects the worker that leads.

Leadership only saves work. What keeps two workers from harm is that each batch locks the worker table's
row, and that Redis obeys only the latest session. The lead is a row and not an advisory lock, so that it
works through a pooler and runs out when its holder freezes.
"""

import os
import socket
from secrets import token_hex

from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.postgres.quoting import literal
from unstale.postgres.templates import render

TERM_SECONDS = 3
TERM = literal(f"{TERM_SECONDS}s")


class Deposed(Problem):
    """This worker no longer leads."""


class Leadership:
    def __init__(self, schema: str) -> None:
        self.me, host = literal(token_hex(8)), literal(f"{socket.gethostname()}, process {os.getpid()}")
        self._claim = render("worker/claim.sql", schema, me=self.me, host=host, term=TERM)
        self._resign = render("worker/resign.sql", schema, me=self.me)

    def claim(self, conn: Connection) -> bool:
        return bool(read(conn, self._claim))

    def resign(self, conn: Connection) -> None:
        conn.rollback()
        read(conn, self._resign)
