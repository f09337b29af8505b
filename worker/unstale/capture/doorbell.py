"""Waiting for changes, at the least cost to writers.

To ring is to send NOTIFY. That holds a cluster-wide lock through commit, so triggers ring only while the
worker sleeps, which it shows by holding an advisory lock. A trigger that gets a share of that lock does not
ring, but keeps its share until it commits: so the worker cannot go to sleep and miss that change.
"""

import secrets
import select
import socket
import time
from collections import deque
from typing import Any, Literal, Self

from unstale.capture.schema import lock_key
from unstale.postgres.connection import Connection, connect, deadline, read
from unstale.postgres.quoting import identifier

POLL = 0.025  # seconds between looks at the log when nothing will ring
PAUSE = 0.003  # seconds between looks under steady writes, which gather into batches meanwhile
BUSY_RINGS, BUSY_SECONDS = 20, 0.1  # this many rings within this time are steady writes
BUSY_CHANGES = 3  # after a batch of this many, the next pause is all but sure to bring more
HEARTBEAT = 1.0
IDLE_LIMIT = 5  # after this long without a word from us, Postgres ends the session and frees the lock
PROBE_TIMEOUT = 0.5
ANSWER_TIMEOUT = 10.0


class Doorbell:
    """Raises psycopg.OperationalError when its connection is lost; open another."""

    mode: Literal["listen", "poll"]
    reason: str | None  # why it polls

    def __init__(self, url: str, schema: str) -> None:
        self.url, self.schema = url, schema
        self.key = lock_key(schema, "doorbell")
        self.has_work = f"exists (select from {identifier(schema)}.log)"
        self.rings: deque[float] = deque(maxlen=BUSY_RINGS)
        self.open()

    def open(self) -> None:
        self.conn = connect(self.url)
        self.locked = self.rung = False
        self.spoke = time.monotonic()
        try:
            with deadline(self.conn, ANSWER_TIMEOUT):
                self.reason = self.why_nothing_rings()
                self.mode = "poll" if self.reason else "listen"
                if self.mode == "listen":
                    self.conn.add_notify_handler(self.ring)
                    # A frozen worker must neither keep writers ringing nor pin the queue of notifications.
                    self.conn.execute(
                        f"set idle_session_timeout = '{IDLE_LIMIT}s'; set tcp_user_timeout = '{IDLE_LIMIT}s';"
                        f" listen {identifier(self.schema)}"
                    )
        except BaseException:
            self.close()
            raise

    def why_nothing_rings(self) -> str | None:
        if read(self.conn, "show max_prepared_transactions") != [("0",)]:
            return "max_prepared_transactions is above 0"
        # Send the test notification from another connection, since behind a pooler only our own would arrive.
        # A pooler also leaves a server connection listening, so each test has a new channel.
        channel = f"unstale_probe_{secrets.token_hex(8)}"
        self.conn.execute(f"listen {channel}")
        with connect(self.url) as other, deadline(other, ANSWER_TIMEOUT):
            other.execute(f"notify {channel}")
        heard = list(self.conn.notifies(timeout=PROBE_TIMEOUT, stop_after=1))
        self.conn.execute(f"unlisten {channel}")
        return None if heard else "notifications do not arrive, as behind a transaction pooler"

    def wait(self, timeout: float, interrupt: socket.socket | None = None, changes: int = 0) -> None:
        """Returns when there may be work, after `timeout` seconds, or when `interrupt` is readable.

        `changes` is how many the last batch found.
        """
        end = time.monotonic() + timeout
        if self.mode == "listen" and time.monotonic() - self.spoke > IDLE_LIMIT - HEARTBEAT:
            self.close()  # the caller was away for so long that Postgres may have ended the session
            self.open()
        if self.locked and len(self.rings) == BUSY_RINGS and self.rings[-1] - self.rings[0] < BUSY_SECONDS:
            self.ask(f"select pg_advisory_unlock({self.key})")
            self.locked = False
            self.rings.clear()

        pause = PAUSE if self.mode == "listen" else POLL
        interrupts = [interrupt] if interrupt else []
        if changes >= BUSY_CHANGES and not self.locked and time.monotonic() - self.spoke < HEARTBEAT:
            select.select(interrupts, [], [], min(pause, timeout))
            return
        while True:
            if (not self.locked or time.monotonic() - self.spoke >= HEARTBEAT) and self.look(
                pause, end, interrupts
            ):
                break
            # While a writer in flight keeps us from sleeping, look less and less often.
            pause = min(pause * 1.5, POLL)
            if self.locked and self.sleep(min(end, self.spoke + HEARTBEAT), interrupts):
                break
            if time.monotonic() >= end:
                break
        self.rung = False

    def look(self, pause: float, end: float, interrupts: list[socket.socket]) -> bool:
        """True if `wait` should return. With an empty log, it tries to take the lock so that writers ring."""
        if not self.locked:
            if select.select(interrupts, [], [], max(0, min(pause, end - time.monotonic())))[0]:
                return True
            if self.mode == "listen":
                got = self.ask(
                    f"select case when not {self.has_work} then pg_try_advisory_lock({self.key}) end"
                )
                if not got:
                    return got is None
                self.locked = True
        # Look at the log again: a writer may have committed between our last look and our taking the lock.
        self.rung = False
        return bool(self.ask(f"select {self.has_work}"))

    def sleep(self, until: float, interrupts: list[socket.socket]) -> bool:
        """Sleeps until a ring, an interrupt or `until`. True if `wait` should return.

        We keep the lock after a ring, since releasing it would delay the batch by one query.
        """
        if self.heard():
            return True
        sources: list[Connection | socket.socket] = [self.conn, *interrupts]
        ready = select.select(sources, [], [], max(0, until - time.monotonic()))[0]
        if self.conn in ready:
            self.conn.pgconn.consume_input()
        return self.heard() or any(interrupt in ready for interrupt in interrupts)

    def heard(self) -> bool:
        while self.conn.pgconn.notifies():
            self.ring()
        return self.rung

    def ring(self, _notification: object = None) -> None:
        self.rung = True
        self.rings.append(time.monotonic())

    def ask(self, query: str) -> Any:
        with deadline(self.conn, ANSWER_TIMEOUT):
            [(answer,)] = read(self.conn, query)
        self.spoke = time.monotonic()
        return answer

    def close(self) -> None:
        self.conn.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
