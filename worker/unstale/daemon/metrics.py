"""The worker's metrics.

Labels are routes, tables, fixed words and up to MAX_NAMES names that visitors sent.
"""

import time
from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from unstale.config import Route
from unstale.store.queue import Backlog
from unstale.store.session import Dropped
from unstale.store.traffic import Series

MAX_NAMES = 100
NAME_SECONDS = 3600  # for which a name keeps its place after its last request
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self, routes: Iterable[Route] = ()) -> None:
        self._patterns = {"": ""} | {route.tag: route.pattern.text for route in routes}
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="unstale", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="unstale", registry=registry)

        self._requests = counter(
            "requests", "Requests that all readers have reported.", "route", "result", "reason"
        )
        self._by_name = counter(
            "requests_by_name", "Those that a cookie or header sent to the site.", "route", "reason", "name"
        )
        self._names: dict[tuple[str, str, str], tuple[int, float]] = {}  # each one's count, and its last time
        self.leader = gauge("leader", "1 if this worker leads, 0 if not.")
        self.ready = gauge("ready", "1 if /readyz answers 200.")
        self.confirmed = gauge(
            "last_confirmed_timestamp_seconds", "When this worker last confirmed the cache to readers."
        )
        self.lag = Histogram(
            "unstale_invalidation_lag_seconds",
            "From the oldest write of a batch until its pages are gone.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.backlog_rows = gauge("backlog_rows", "Changes that wait in the log.")
        self.backlog_age = gauge("backlog_age_seconds", "Age of the oldest change in the log.")
        self.replica_wait = gauge(
            "replica_wait_seconds", "How long the worker has waited for a read replica."
        )
        self.memory_used = gauge("memory_used_bytes", "What we keep in Redis.")
        self.memory_limit = gauge("memory_limit_bytes", "The most that we keep in Redis: max_memory.")
        self.redis_full = gauge("redis_full", "1 while Redis has no room, so that no page is stored.")
        self.drift = gauge(
            "route_drift", "1 while a route is not cached for want of a trigger or table.", "route"
        )
        self.changes = counter("changes", "Row changes applied. A whole table counts as one.", "table")
        self._dropped = counter("pages_dropped", "Pages deleted from the cache.", "route")
        self.refreshes = counter(
            "refreshes", "Pages rendered in the background.", "route", "cause", "outcome"
        )
        self._refresh_queue = gauge("refresh_queue_pages", "Pages that wait to be refreshed.")
        self._refresh_queue_age = gauge("refresh_queue_age_seconds", "How long the next of them has waited.")
        self.edge_purges = counter("edge_purges", "Requests to purge the edge.", "outcome")
        self.edge_wait = gauge("edge_wait_seconds", "How long the edge's oldest purge has waited.")
        self.forgotten = counter("forgotten_reads", "Renders that read more than their map says.", "route")
        self.notices = counter(
            "notices", "What readers and refreshes found out about a route.", "route", "reason"
        )
        self.shapes = gauge("shapes", "Recorded statements that have a plan.")
        self.widenings = counter("widenings", "Times that a rule dropped all its pages.", "table", "cause")
        self.flushes = counter("flushes", "Times that a shard was emptied.", "cause")
        self.reconnects = counter("reconnects", "Times that a task failed and started over.", "task")

    def show_refresh_queue(self, backlog: Backlog) -> None:
        self._refresh_queue.set(backlog.length)
        self._refresh_queue_age.set(backlog.age)

    def count_dropped(self, dropped: Dropped) -> None:
        for route, pages in dropped.counts:
            self._dropped.labels(self._pattern(route.decode())).inc(pages)

    def count_requests(self, counts: Mapping[Series, int]) -> None:
        for labels, (_, seen) in list(self._names.items()):
            if seen < time.monotonic() - NAME_SECONDS:
                self._forget_name(labels)
        for (route, result, reason, name), count in counts.items():
            pattern = self._pattern(route)
            if not name:
                self._requests.labels(pattern, result, reason).inc(count)
            elif result != "hit":  # what gave a hit the short life is named only in `status`
                self._count_name((pattern, reason, name), count)

    def _pattern(self, route_tag: str) -> str:
        return self._patterns.get(route_tag, "(removed)")

    def _count_name(self, labels: tuple[str, str, str], count: int) -> None:
        """At MAX_NAMES, a new name must outnumber the rarest, or made-up names would flood Prometheus."""
        names = self._names
        if labels not in names and len(names) >= MAX_NAMES:
            rarest = min(names, key=names.__getitem__)
            if names[rarest][0] >= count:
                return
            self._forget_name(rarest)
        names[labels] = count + (names[labels][0] if labels in names else 0), time.monotonic()
        self._by_name.labels(*labels).inc(count)

    def _forget_name(self, labels: tuple[str, str, str]) -> None:
        del self._names[labels]
        self._by_name.remove(*labels)
