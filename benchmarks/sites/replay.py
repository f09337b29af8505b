"""Gives each contender the same schedule. One request is in flight at a time, so none waits for another."""

import gzip
import os
import re
import socket
import subprocess
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from random import Random
from statistics import mean, median
from typing import NamedTuple

from benchmarks.figures import Table, p99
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
    hit: bool

    @property
    def shows(self):
        return shows(self.status, self.text)


class Contender:
    """A copy of a site, with its own database, folder and processes. `is_hit` takes headers."""

    def __init__(self, lab, name, template, is_hit):
        self.lab, self.name, self._is_hit = lab, name, is_hit
        self.port = free_port()
        self.prefix = ""  # of the paths of its pages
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
        return Response(
            response.status, response.headers, content.decode(), seconds, self._is_hit(response.headers)
        )

    def read(self, read):
        url = (self.prefix + read.url).rstrip("/") if self.prefix else read.url
        query = f"{'&' if '?' in url else '?'}{read.tracking}" if read.tracking else ""
        return self.ask(url + query, read.headers)

    def psql(self, sql):
        command = [self.lab.postgres.programs / "psql", "--no-psqlrc", self.env["DATABASE_URL"], "-c", sql]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def our_hit(headers):
    return headers["cache-status"] == "unstale; hit"


@dataclass
class Trace:
    """What one contender did."""

    responses: list[Response] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    renders: int = 0
    edited: float = 0  # when its last edit was committed


def replay(site, contenders, schedule):
    """The tables. The first contender has no cache, and is the oracle."""
    oracle, traces = contenders[0], {c: Trace(renders=-c.renders()) for c in contenders}
    random, edits, began = Random(0), 0, time.monotonic()
    for second, edit, read in schedule:
        time.sleep(max(0, began + second - time.monotonic()))
        if edit:
            before = oracle.read(read)
            traces[oracle].renders -= 1
        for contender in random.sample(contenders, len(contenders)):
            trace = traces[contender]
            if edit:  # its page is read at once, so that the others' turns give no cache time to catch up
                edit.make(contender)
                trace.edited = time.monotonic()
            trace.responses.append(response := contender.read(read))
            trace.answers.append(Answer(read.url, response.shows, time.monotonic(), trace.edited))
        if edit:
            changed = before.shows != traces[oracle].answers[-1].shows
            assert changed == edit.shown, f"the oracle misjudges the edit of {read.url} at {second:.0f} s"
            edits += 1
    for contender, trace in traces.items():
        trace.renders += contender.renders()
    summary = f"{len(traces[oracle].answers):,} reads and {edits} edits in {time.monotonic() - began:.0f} s"
    return _tables(site, summary, {contender.name: trace for contender, trace in traces.items()})


def _tables(site, summary, traces):
    def table(title, figure):
        return Table(f"{site}: {title}", {name: [figure(trace)] for name, trace in traces.items()})

    def ages(trace):
        return list(stale_ages(trace.answers, traces[NO_CACHE].answers))

    def rate(responses):
        return 100 * mean(response.hit for response in responses)

    def milliseconds(trace):
        return [1000 * response.seconds for response in trace.responses]

    for name, trace in traces.items():
        assert trace.renders >= sum(not response.hit for response in trace.responses), f"{name} miscounts"
    hits = table("hits in 100 reads", lambda trace: rate(trace.responses))
    late = table(f"responses stale for over {BOUND} s", lambda trace: sum(age > BOUND for age in ages(trace)))
    best = max((name for name in traces if late.samples[name] == [0]), key=hits.samples.get)
    verdict = "met" if best == OURS else "MISSED"
    hits.verdicts += [summary, f"best with nothing stale for over {BOUND} s = {best}; {OURS}: {verdict}"]
    statuses = Counter(response.headers["cache-status"] for response in traces[OURS].responses)
    return [
        hits,
        late,
        table("the second half's hits in 100", lambda t: rate(t.responses[len(t.responses) // 2 :])),
        table("renders", lambda trace: trace.renders),
        table("all stale responses", lambda trace: len(ages(trace))),
        table("the stalest, in seconds", lambda trace: max(ages(trace), default=0)),
        table("median latency, in ms", lambda trace: median(milliseconds(trace))),
        table("p99 latency, in ms", lambda trace: p99(milliseconds(trace))),
        Table(f"{site}: our reads, by Cache-Status", {status: [n] for status, n in statuses.most_common()}),
    ]
