"""What a worker does beside its cycle, so that none of it delays an invalidation."""

import logging
import math
import time
from threading import Event

from unstale import capture
from unstale.capture.schema import damage
from unstale.daemon.health import Health
from unstale.daemon.metrics import Metrics
from unstale.store import survey, traffic
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.scripts import PAGES_PER_CALL
from unstale.store.session import sweep

log = logging.getLogger("unstale")

ANSWER_SECONDS = 10
CHECK_SECONDS = 2
TIDY_AGAIN_SECONDS = 5
REDIS_FULL = "Redis is full, so no page is stored. Raise its maxmemory, or free some of what else it holds"


def sweep_index(link: Link, stop: Event) -> None:
    """Removes expired and flushed pages from the index: slowly, unless it finds many."""
    cursors = dict.fromkeys(link.perform(SHARDS), b"")
    pause = 0.0
    while not stop.wait(pause):
        most = 0
        for shard, cursor in cursors.items():
            cursors[shard], cleared = link.run(sweep(shard, cursor))
            most = max(most, cleared)
        pause = 0.002 if most > PAGES_PER_CALL / 4 else 0.05 if any(cursors.values()) else 1


def check_postgres(url: str, schema: str, metrics: Metrics, health: Health, stop: Event) -> None:
    """Measures the backlog, and proves that a write can be logged."""
    with health.checking("postgres"), capture.connect(url) as conn:
        tried = False
        while not stop.is_set():
            with capture.deadline(conn, ANSWER_SECONDS):
                capture.require_schema(conn, schema)
                backlog = capture.backlog(conn, schema)
                metrics.backlog_rows.set(backlog.rows)
                metrics.backlog_age.set(backlog.age)
                # Write a trial row once, and after that only if the catalog shows damage. Each trial leaves a
                # row to vacuum, and a vacuum that shrinks the log cancels a pg_dump on a standby.
                if not tried or damage(conn, schema):
                    capture.try_logging(conn, schema)
                    tried = True
            health.passed("postgres", time.monotonic() + ANSWER_SECONDS)
            stop.wait(CHECK_SECONDS)


def check_redis(link: Link, metrics: Metrics, health: Health, stop: Event) -> None:
    """Measures our memory, which also proves that a standby could reach Redis if it had to lead."""
    was_full = False
    with health.checking("redis"):
        while not stop.is_set():
            memory = link.run(survey.memory())
            metrics.memory_used.set(memory.used)
            metrics.memory_limit.set(memory.limit)
            metrics.redis_full.set(memory.full)
            if memory.full and not was_full:
                log.warning("%s", REDIS_FULL)
            was_full = memory.full
            metrics.count_requests(link.run(traffic.take_new_counts()))
            health.passed("redis", time.monotonic() + ANSWER_SECONDS)
            stop.wait(CHECK_SECONDS)


def tidy_log(url: str, schema: str, wanted: Event, stop: Event) -> None:
    again_at = 0.0
    while not stop.wait(0.25):
        if wanted.is_set() or time.monotonic() > again_at:
            wanted.clear()
            with capture.connect(url) as conn:
                large = capture.tidy(conn, schema)
            # An open snapshot or a writer can keep one attempt from giving the space back.
            again_at = time.monotonic() + TIDY_AGAIN_SECONDS if large else math.inf
            stop.wait(1)
