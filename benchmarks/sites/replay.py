"""Gives each contender the same schedule. One request is in flight at a time, so none waits for another."""

import gzip
import os
import re
import socket
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import closing
from http.client import HTTPConnection
from random import Random
from statistics import median
from typing import NamedTuple

from benchmarks.figures import Table, each, p99
from benchmarks.lab import execute, fetch, wait_for
from benchmarks.ours import UNSTALE
from benchmarks.sites.oracle import BOUND, Answer, shows, stale_ages
from benchmarks.sites.traffic import HOST
from unstale.demo.servers import free_port

NO_CACHE, OURS = "No cache", "unstale"


class Response(NamedTuple):
    status: int
    headers: object
    text: str
    seconds: float


class Contender:
    """A copy of a site, with its own database, folder and processes. `hit` tells one by its headers."""

    def __init__(self, lab, name, template, hit):
        self.lab, self.name, self.hit = lab, name, hit
        self.port, self.prefix = free_port(), ""
        execute(lab.postgres.url(), f"create database site{self.port} template {template}")
        self.folder = lab.folder / f"site{self.port}"
        self.folder.mkdir()
        self._renders = self.folder / "renders.log"  # the site adds a byte for each
        self._renders.touch()
        self.env = {"DATABASE_URL": lab.postgres.url(f"site{self.port}"), "RENDERS": str(self._renders)}

    def renders(self):
        return self._renders.stat().st_size

    def start(self, *command, env=None):
        return self.lab.enter_context(self.lab.process(*command, env=self.env | (env or {})))

    def set_up_unstale(self):
        """As the manual says, with the map that `init` writes. Only the port of `origin` is changed."""
        path, redis = self.folder / "unstale.toml", self.lab.redis()
        self.env |= {"UNSTALE_CONFIG": str(path), "REDIS_URL": redis.url}
        for command in ("init", "install"):
            options = {"cwd": self.folder, "env": os.environ | self.env, "stdout": subprocess.DEVNULL}
            subprocess.run([*UNSTALE, command], check=True, **options)
        path.write_text(
            re.sub("(?m)^origin = .*", f'origin = "http://127.0.0.1:{self.port}"', path.read_text())
        )
        address = f"127.0.0.1:{free_port()}"
        self.start(*UNSTALE, "run", "--listen", address)
        wait_for(lambda: fetch(f"http://{address}/readyz"), pause=0.1)

    def wait_until_up(self):
        def listening():
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", self.port))

        wait_for(listening, pause=0.1)

    def ask(self, target, headers, body=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            began = time.perf_counter()
            connection.request("POST" if body else "GET", target, body, {"host": HOST} | headers)
            response = connection.getresponse()
            content, seconds = response.read(), time.perf_counter() - began
        if response.headers["content-encoding"] == "gzip":
            content = gzip.decompress(content)
        assert response.status < 500, (self.name, target, content)
        return Response(response.status, response.headers, content.decode(), seconds)

    def read(self, read):
        url = (self.prefix + read.url).rstrip("/") if self.prefix else read.url
        query = f"{'&' if '?' in url else '?'}{read.tracking}" if read.tracking else ""
        return self.ask(url + query, read.headers)

    def psql(self, sql):
        command = [self.lab.postgres.programs / "psql", "--no-psqlrc", self.env["DATABASE_URL"], "-c", sql]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def our_hit(headers):
    return headers["cache-status"] == "unstale; hit"


def replay(site, contenders, schedule):
    """Yields the tables. The first contender has no cache, and is the oracle."""
    answers, responses = defaultdict(list), defaultdict(list)
    edited = dict.fromkeys(contenders, 0)
    warm = {contender: contender.renders() for contender in contenders}
    random, edits, began = Random(0), 0, time.monotonic()
    for second, edit, read in schedule:
        time.sleep(max(0, began + second - time.monotonic()))
        before = edit and contenders[0].read(read)
        warm[contenders[0]] += bool(edit)
        for contender in random.sample(contenders, len(contenders)):
            if edit:  # its page is read at once, so that the others' turns give no cache time to catch up
                edit.make(contender)
                edited[contender] = time.monotonic()
            response = contender.read(read)
            responses[contender].append(response)
            answers[contender].append(
                Answer(read.url, shows(response.status, response.text), time.monotonic(), edited[contender])
            )
        if edit:
            changed = shows(before.status, before.text) != answers[contenders[0]][-1].shows
            assert changed == edit.shown, f"the edit at {second:.0f} s, of {read.url}"
            edits += 1

    truths = answers[contenders[0]]
    renders = {contender: contender.renders() - warm[contender] for contender in contenders}
    hits = {c: sum(c.hit(response.headers) for response in responses[c]) for c in contenders}
    for contender in contenders:
        assert hits[contender] + renders[contender] >= len(truths), f"{contender.name} has uncounted renders"
    ages = {c.name: [list(stale_ages(answers[c], truths))] for c in contenders}
    late = each(ages, lambda ages: sum(age > BOUND for age in ages))
    milliseconds = {c.name: [[1000 * response.seconds for response in responses[c]]] for c in contenders}

    rates = Table(f"{site}: hits in 100 reads", {c.name: [100 * hits[c] / len(truths)] for c in contenders})
    best = max((name for name in late if late[name] == [0]), key=rates.samples.get)
    rates.verdicts += [
        f"{len(truths):,} reads and {edits} edits in {time.monotonic() - began:.0f} s",
        f"best with nothing stale past {BOUND} s = {best}; {OURS}: {'met' if best == OURS else 'MISSED'}",
    ]
    yield rates
    yield Table(f"{site}: responses stale for over {BOUND} s", late)
    yield Table(f"{site}: all stale responses", each(ages, len))
    yield Table(f"{site}: the stalest, in seconds", each(ages, lambda ages: max(ages, default=0)))
    yield Table(f"{site}: renders", {contender.name: [count] for contender, count in renders.items()})
    yield Table(f"{site}: median latency, in ms", each(milliseconds, median))
    yield Table(f"{site}: p99 latency, in ms", each(milliseconds, p99))
    [ours] = (contender for contender in contenders if contender.name == OURS)
    outcomes = Counter(response.headers["cache-status"] for response in responses[ours])
    yield Table(
        f"{site}: reads by Cache-Status", {status: [count] for status, count in outcomes.most_common()}
    )
