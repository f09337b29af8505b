"""Two `unstale run` processes, and the faults that befall them."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from time import sleep

import psycopg

from tests.chaos.patience import insist
from tests.edge.servers import TOKEN
from unstale import capture
from unstale.config import load_map


class Workers(ExitStack):
    """The first reaches Postgres through a relay and listens. The second polls through PgBouncer."""

    def __init__(self, folder, databases, settings, checker):
        super().__init__()
        self._folder, self._databases, self._settings, self._checker = folder, databases, settings, checker
        self._processes, self._logs, self._started = {}, {}, 0

    def start(self):
        self.callback(lambda: [self._end(number, signal.SIGKILL) for number in list(self._processes)])
        self.install()
        self.revive()

    def install(self):
        def attempt():
            config = load_map(self._settings.maps[self._settings.edition.value])
            with capture.connect(self._databases.url) as conn:
                capture.install(conn, config.name, capture.map_watches(conn, config))
            return True

        insist(attempt)

    def revive(self):
        """A worker may refuse to start in the middle of a migration. Once at work, it must never exit."""
        for number in range(2):
            if (process := self._processes.get(number)) and process.poll() is not None:
                log = self._logs[number].read_text()
                if any(word in log for word in ("caught up", "standing by", "Traceback")):
                    self._checker.fail("a worker that gave up", log[-2000:])
                del self._processes[number]
            if number not in self._processes:
                self._spawn(number)

    @property
    def faults(self):
        return [
            self.kill_worker,
            self.freeze_worker,
            self.restart_worker,
            self.kill_both_workers,
            self.change_map,
        ]

    def kill_worker(self, rng):
        self._end(self._leader(), signal.SIGKILL)
        sleep(rng.uniform(0, 2))
        self.revive()

    def freeze_worker(self, rng):
        """It may thaw before or after the other has taken over."""
        process = self._processes[self._leader()]
        process.send_signal(signal.SIGSTOP)
        sleep(rng.uniform(1, 5))
        process.send_signal(signal.SIGCONT)

    def restart_worker(self, _rng):
        self._end(self._leader(), signal.SIGTERM)
        self.revive()

    def kill_both_workers(self, rng):
        for number in range(2):
            self._end(number, signal.SIGKILL)
        sleep(rng.uniform(0, 2))
        self.revive()

    def change_map(self, rng):
        """A rolling deploy. The site, the triggers and each worker change at different times."""
        self._settings.edition.value ^= 1
        self.install()
        for number in rng.sample(range(2), 2):
            sleep(rng.uniform(0, 1))
            self._end(number, signal.SIGTERM)
            self._spawn(number)

    def _leader(self):
        def host():
            with psycopg.connect(self._databases.url) as conn:
                return conn.execute("select max(host) from unstale.worker").fetchone()[0]

        return int(insist(host).endswith(f" {self._processes[1].pid}"))

    def _spawn(self, number):
        databases, settings = self._databases, self._settings
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("UNSTALE_")
        } | {
            "DATABASE_URL": databases.pooler.url() if number else databases.relayed_url,
            "REPLICA_URL": databases.replica_url,
            "UNSTALE_EDGE_TOKEN": TOKEN,
            "REDIS_URL": settings.redis_url,
            "UNSTALE_CONFIG": str(settings.maps[settings.edition.value]),
        }
        self._started += 1
        self._logs[number] = self._folder / f"worker-{number}-{self._started:03}.log"
        with self._logs[number].open("w") as log:
            command = [sys.executable, "-m", "unstale", "run", "--listen", "127.0.0.1:0"]
            self._processes[number] = subprocess.Popen(
                command, env=environment, stderr=log, start_new_session=True
            )

    def _end(self, number, how):
        process = self._processes[number]
        process.send_signal(how)
        process.wait(60)
        del self._processes[number]
