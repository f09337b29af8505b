"""Deadlines for calls to Postgres, kept on our side of the socket."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg


class Watchdog:
    """One thread for all deadlines. It shuts an overdue socket, which wakes whoever waits on it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.watched: dict[object, tuple[psycopg.Connection[Any], float, float]] = {}
        self.thread: threading.Thread | None = None

    @contextmanager
    def deadline(self, conn: psycopg.Connection[Any], seconds: float) -> Iterator[None]:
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
