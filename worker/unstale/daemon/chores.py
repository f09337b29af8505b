"""What the leader does beside its cycle, so that none of it delays an invalidation."""

import math
import time
from threading import Event

from unstale import capture
from unstale.daemon.metrics import Metrics
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.scripts import PAGES_PER_CALL
from unstale.store.session import sweep

ANSWER_SECONDS = 10
TIDY_AGAIN_SECONDS = 5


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


def measure_backlog(url: str, schema: str, metrics: Metrics, stop: Event) -> None:
    with capture.connect(url) as conn:
        while not stop.is_set():
            with capture.deadline(conn, ANSWER_SECONDS):
                backlog = capture.backlog(conn, schema)
            metrics.backlog_rows.set(backlog.rows)
            metrics.backlog_age.set(backlog.age)
            stop.wait(2)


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
