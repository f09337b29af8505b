"""Measures how long a standby takes to apply a change after the leader is killed or frozen."""

import signal
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from time import monotonic, sleep

from tests.blog import MAP, RETITLE_A, SCHEMA, A
from tests.harness import Site
from tests.waiting import eventually
from unstale.demo.servers import Postgres, Redis

TRIALS = 10


def take_over(site, leader, how, trial):
    site.execute("update posts set title = 'old'")
    site.sync()
    site.warm(A)
    sleep(trial / TRIALS / 2)  # so that the trials meet the leader all through its tick
    leader.send_signal(how)
    began = monotonic()
    site.execute(RETITLE_A)
    eventually(lambda: not site.cached(A))
    return monotonic() - began


def measure(site, how, trial):
    with site.daemon() as leader:
        eventually(lambda: leader.ready() == "caught up", 90)
        with site.daemon() as standby:
            eventually(lambda: standby.ready() == "standing by", 90)
            return take_over(site, leader, how, trial)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        closing(Site(Path(folder), postgres.url(), redis.url())) as site,
    ):
        site.execute(SCHEMA)
        site.use_map(MAP)
        site.install()
        for name, how in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
            times = [measure(site, how, trial) for trial in range(TRIALS)]
            print(f"{name} leader: median {median(times):.2f} s, worst {max(times):.2f} s of {TRIALS}")


if __name__ == "__main__":
    main()
