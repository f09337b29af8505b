"""What unstale costs ordinary writes, with every table recorded. `writes` has the worst case."""

import subprocess
import time
from functools import partial
from itertools import count
from random import Random
from statistics import mean

from benchmarks.figures import Table
from benchmarks.lab import execute
from benchmarks.ours import Unstale
from benchmarks.rivals import NoTrigger
from benchmarks.sites import magazine
from benchmarks.sites.contender import NO_CACHE, OURS
from benchmarks.sites.traffic import Read

SCALE, CLIENTS = 10, 8
RECORD_ALL = '[routes."/{path:path}"]\nrecord = true\n'
PUBLISHES = 30


def tpc_b(lab):
    pgbench, scale = lab.postgres.programs / "pgbench", lab.size(SCALE)
    script = subprocess.run([pgbench, "--show-script=tpcb-like"], capture_output=True, text=True).stderr

    def bank(name):
        execute(lab.postgres.url(), f"create database {name}")
        subprocess.run([pgbench, "-i", f"-s{scale}", lab.postgres.url(name)], check=True, capture_output=True)
        return lab.postgres.url(name)

    def rate(contender):
        options = f"-s{scale}", f"-c{CLIENTS}"
        with contender.running(), lab.pgbench(contender.url, script, 4, *options) as finish:
            return mean(finish()[1:])

    banks = {OURS: Unstale(lab, bank("ours"), RECORD_ALL), "no trigger": NoTrigger(lab, bank("plain"))}
    samples = lab.rounds(5, {name: partial(rate, contender) for name, contender in banks.items()})
    yield Table(f"TPC-B transactions a second, {CLIENTS} clients", samples).ratio(OURS, "no trigger")


def publish(lab):
    site = magazine.create(lab)
    copies = {name: magazine.start(lab, name) for name in (NO_CACHE, OURS)}
    for copy in copies.values():
        copy.wait_until_up()
        for url in site["urls"] * 2:  # so that the worker has the rules of a site in use
            copy.read(Read(url, {}))
    # With one seed, both edit the same articles.
    editors = {name: magazine.Editor(Random(0), copy, site, site["urls"]) for name, copy in copies.items()}
    numbers = count()

    def milliseconds(name):
        edit = editors[name].rewrite(f"edit{next(numbers)}")
        began = time.perf_counter()
        edit.make(copies[name])
        return (time.perf_counter() - began) * 1000

    samples = lab.rounds(PUBLISHES, {name: partial(milliseconds, name) for name in copies})
    yield Table("Milliseconds to publish a page in Wagtail's admin", samples).ratio(OURS, NO_CACHE)
