"""Knows what every page should have been at every moment, and judges each one that was served.

It imports nothing of the product. Every time that it keeps errs in the cache's favour: a version lasts from
before its commit was sent until after the next one was answered, and a read is as early as its start. So a
starved machine can hide a fault, but cannot invent one.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from threading import Lock
from time import monotonic
from typing import NamedTuple

ROUNDING = 0.005  # Redis expires keys by the millisecond, on the wall clock


class Read(NamedTuple):
    target: str
    parts: list[str]
    began: float
    ended: float
    source: str  # "cache" if the site did not run; else "primary" or "replica"
    reader: str = ""  # "wsgi", "asgi", "proxy" or "varnish"
    visitor: int = 0
    greeting: str = ""  # the page's last line, which shows what the site read of the request
    revalidated: bool = False  # the cache had a page whose life had ended
    through_outage: bool = False  # that page stood in for the error of a site that was made to fail
    release: str = ""  # the one that the visitor reached
    rendered_by: str = ""  # the release that the page names
    from_edge: bool = False  # Varnish asked no reader


class Refresh(NamedTuple):
    cause: str
    stored: bool


@dataclass
class Span:
    began: float
    ended: float = inf


class Checker:
    def __init__(self, bound, truth, true_greeting):
        """`truth` gives the present content of every part, by (target, number).

        `true_greeting` gives the one that a read's own visitor should have had.
        """
        self.bound, self._truth, self._true_greeting = bound, truth, true_greeting
        self.failures = []
        self.counts = Counter()
        self.hits = Counter()  # by target
        self.hits_by_reader = Counter()
        self.refreshes, self.stored_refreshes = Counter(), Counter()  # by cause
        self.stalest = 0.0
        self.newest_hit = {}  # by reader and target: since when the newest version that it served was true
        self._lock = Lock()
        self._present = {}
        self._spans = defaultdict(list)  # by part and content
        self._syncs, self._edge_syncs, self._rewinds = [], [], []
        with self.change():
            pass

    def fail(self, kind, detail):
        self.failures.append(f"{kind}: {detail}")

    @contextmanager
    def change(self):
        """Around each commit, and whatever else alters the data. They take turns, so their order is known."""
        with self._lock:
            began = monotonic()
            yield
            ended = monotonic()
            for part, content in self._truth().items():
                if (before := self._present.get(part)) != content:
                    if before is not None:
                        self._spans[part, before][-1].ended = ended
                    self._spans[part, content].append(Span(began))
                    self._present[part] = content

    @contextmanager
    def rewind(self):
        """Around a Redis restore or failover, until one master is left. It undoes the syncs so far."""
        self._rewinds.append(span := Span(monotonic()))
        yield
        span.ended = monotonic()

    def synced(self, began):
        self._syncs.append(Span(began, monotonic()))
        self.counts["syncs"] += 1

    def synced_with_edge(self, began):
        """Only such a sync speaks for what Varnish serves."""
        self._edge_syncs.append(Span(began, monotonic()))
        self.counts["syncs with the edge"] += 1

    def refreshed(self, refresh):
        self.refreshes[refresh.cause] += 1
        self.stored_refreshes[refresh.cause] += refresh.stored

    def judge(self, reads):
        with self._lock:  # so that any commit that these reads saw is on record
            for read in reads:
                self.counts["reads"] += 1
                self.counts[read.source] += 1
                self.hits[read.target] += read.source == "cache"
                self.hits_by_reader[read.reader] += read.source == "cache"
                self.counts["hits with a greeting"] += read.source == "cache" and bool(read.greeting)
                self.counts["from the edge"] += read.from_edge
                self.counts["revalidations"] += read.revalidated
                self.counts["through an outage"] += read.through_outage
                if read.rendered_by != read.release:
                    self.fail("another release's page", read)
                if read.greeting != (theirs := self._true_greeting(read)):
                    self.fail("another visitor's page", f"{read}, in place of {theirs!r}")
                # What a lagging replica tells the site is the site's affair, until the cache keeps it.
                if read.source != "replica":
                    for number, content in enumerate(read.parts):
                        self._judge(read, number, content)

    def _judge(self, read, number, content):
        span = _latest(self._spans.get(((read.target, number), content), ()), read.ended)
        if not span:
            return self.fail("a page that was never true", f"{read.target} {content} from the {read.source}")
        if read.source == "cache":
            where = read.reader, read.target
            self.newest_hit[where] = max(span.began, self.newest_hit.get(where, 0))
        age = read.began - span.ended
        if age <= 0:
            return None
        self.stalest = max(self.stalest, age)
        detail = f"{read.target} {content} from the {read.source}, {age:.3f} s after it changed"
        if age > self.bound + ROUNDING:
            return self.fail("a page older than the bound", detail)
        self.counts["stale at the edge"] += read.from_edge
        syncs = self._edge_syncs if read.from_edge else self._syncs
        done = bisect_right(syncs, read.began, key=lambda sync: sync.ended)
        if done and (sync := syncs[done - 1]).began > span.ended:
            rewind = _latest(self._rewinds, read.ended)
            if not rewind or rewind.ended < sync.began:
                return self.fail("a stale page after sync", detail)
            self.counts["rewound"] += 1
        return None


def _latest(spans, moment):
    return next((span for span in reversed(spans) if span.began <= moment), None)
