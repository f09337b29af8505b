"""The daemon's life: connect, stand by, lead, and start over after any failure."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from queue import SimpleQueue
from threading import Event

import psycopg

from unstale import capture
from unstale.capture import Connection
from unstale.config import Map
from unstale.config.environment import replica_urls
from unstale.daemon import chores
from unstale.daemon.cycle import QUICK_SECONDS, Cycle, Observer
from unstale.daemon.edge.purger import Purger
from unstale.daemon.guard import Guard
from unstale.daemon.health import Health
from unstale.daemon.leadership import Deposed, Leadership
from unstale.daemon.metrics import Metrics
from unstale.daemon.notices import take_notice
from unstale.daemon.planner import Planner
from unstale.daemon.refresh import refresh_pages
from unstale.daemon.replicas import follow_replicas
from unstale.daemon.set_up import check_set_up
from unstale.daemon.tasks import Fatal, Task, beside, persist, until_stopped
from unstale.store import inbox
from unstale.store.link import Link

log = logging.getLogger("unstale")

TICK_SECONDS = 0.5
STANDBY_SECONDS = 0.25
READY_SECONDS = 5
REDIS_TIMEOUT = 2


class Worker:
    def __init__(
        self, config: Map, database_url: str, redis_url: str, observer: Observer | None = None
    ) -> None:
        self.metrics = Metrics(config.routes)
        self.metrics.ready.set_function(lambda: self.readiness()[0])
        self._config, self._database_url, self._redis_url = config, database_url, redis_url
        self._replicas = replica_urls(config.replicas)
        self._observer = observer
        self._link = Link(redis_url, config.name, timeout=REDIS_TIMEOUT, cooldown=0)
        self._leadership, self._planner = Leadership(config.name), Planner(config)
        self._purger = Purger(config, self._link, self.metrics) if config.edge else None
        self._tick_seconds = min(TICK_SECONDS, (config.max_staleness or TICK_SECONDS * 4) / 4)
        self._stop = Event()
        self._messages: SimpleQueue[inbox.Message] = SimpleQueue()
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        self._woken.setblocking(False)
        self._set_up = Event()
        self._health, self._state = Health("cycle", "postgres", "redis"), ""

    def run(self) -> None:
        """Returns after `stop`. Raises at once if the set-up is wrong, and for no failure after that."""
        try:
            with closing(self._link), self._waker, self._woken, beside(self._shared_tasks(), self.metrics):
                persist("cycle", self._serve, self._stop, self.metrics)
        except Fatal as fatal:
            raise fatal.args[0] from None

    def stop(self) -> None:
        self._stop.set()
        self._wake()

    def readiness(self) -> tuple[bool, str]:
        return self._health.readiness()

    def _serve(self, stop: Event) -> None:
        self._state = ""  # so that the log says when a failure is over
        with self._health.checking("cycle"), closing(self._connect()) as conn:
            with capture.deadline(conn, QUICK_SECONDS):
                capture.require_schema(conn, self._config.name)
            while not stop.is_set():
                with capture.deadline(conn, QUICK_SECONDS):
                    leading = self._leadership.claim(conn)
                if leading:
                    self._lead(conn)
                else:
                    self._be("standing by", time.monotonic())
                    stop.wait(STANDBY_SECONDS)

    def _connect(self) -> Connection:
        if not self._set_up.is_set():
            check_set_up(self._config, self._database_url, self._link)
            self._set_up.set()
        return capture.connect(self._database_url)

    def _lead(self, conn: Connection) -> None:
        config, guard = self._config, Guard(self._database_url)
        try:
            cycle = Cycle(
                config, conn, guard, self._link, self._leadership, self._planner, self.metrics, self._observer
            )
            self.metrics.leader.set(1)
            with (
                beside(self._leader_tasks(cycle), self.metrics),
                capture.Doorbell(self._database_url, config.name) as doorbell,
            ):
                cycle.report.polling = doorbell.reason
                if doorbell.reason:
                    log.info("polling for changes: %s", doorbell.reason)
                self._loop(cycle, doorbell)
        except Deposed as error:
            log.warning("%s", error)
        finally:
            self.metrics.leader.set(0)
            self.metrics.drift.clear()
            # So that a standby need not wait for the term to end.
            with suppress(psycopg.Error), capture.deadline(conn, 1):
                self._leadership.resign(conn)
            guard.close()

    def _loop(self, cycle: Cycle, doorbell: capture.Doorbell) -> None:
        next_tick = 0.0
        while not self._stop.is_set():
            began = time.monotonic()
            tick = self._read_messages(cycle) or began >= next_tick
            changes = cycle.run(tick)
            if self._purger and (changes or tick):
                self._purger.wake()
            if tick:
                next_tick = began + (0 if self._planner.shapes.waiting else self._tick_seconds)
                self.metrics.confirmed.set(time.time() - (time.monotonic() - began))
                self._be("caught up", began)
            doorbell.wait(max(0, next_tick - time.monotonic()), self._woken, changes)

    def _read_messages(self, cycle: Cycle) -> bool:
        """True if a sender waits for the next tick."""
        with suppress(BlockingIOError):
            self._woken.recv(4096)
        messages = [self._messages.get() for _ in range(self._messages.qsize())]
        self._planner.shapes.ask(message for message in messages if isinstance(message, inbox.Shape))
        for message in messages:
            if isinstance(message, inbox.Notice):
                take_notice(cycle.report.notices, message, self._config, self.metrics)
        return not all(isinstance(message, inbox.Notice) for message in messages)

    def _be(self, state: str, since: float) -> None:
        if state != self._state:
            log.info("%s", state)
        self._state = state
        self._health.passed(
            "cycle", since + min(READY_SECONDS, self._config.max_staleness or READY_SECONDS), state
        )

    def _shared_tasks(self) -> dict[str, Task]:
        """The tasks that every worker runs, leading or not."""
        postgres = partial(chores.check_postgres, self._database_url, self._config.name)
        checks = {"backlog": postgres, "memory": partial(chores.check_redis, self._link)}
        tasks: dict[str, Task] = {name: partial(self._check, check) for name, check in checks.items()}
        # The purger runs here, and not among the leader's tasks. A leader that starts over waits for those to
        # end, and it must not wait for a slow edge.
        if self._purger:
            tasks["edge"] = self._purger.run
        return tasks

    def _leader_tasks(self, cycle: Cycle) -> dict[str, Task]:
        url, link = self._database_url, self._link
        tasks: dict[str, Task] = {
            "heartbeat": cycle.show_life,
            "inbox": self._listen,
            "sweeper": partial(chores.sweep_index, link),
            "vacuum": partial(chores.tidy_log, url, self._config.name, cycle.untidy),
        }
        if self._config.background_renders:
            tasks["refresh"] = until_stopped(refresh_pages, self._config, self._redis_url, self.metrics)
        if self._replicas:
            tasks["replicas"] = partial(
                follow_replicas, url, self._replicas, self._config.name, link, cycle.sessions, self.metrics
            )
        return tasks

    def _check(self, check: Callable[[Metrics, Health, Event], None], stop: Event) -> None:
        # Wait until the set-up has been checked, so that only the cycle reports a fault in it.
        while not self._set_up.wait(0.1):
            if stop.is_set():
                return
        check(self.metrics, self._health, stop)

    def _listen(self, stop: Event) -> None:
        while not stop.is_set():
            for message in self._link.run(inbox.receive(0.2)):
                self._messages.put(message)
                self._wake()

    def _wake(self) -> None:
        with suppress(OSError):  # the socket is full, so the loop will wake anyway, or it is closed
            self._waker.send(b"!")
