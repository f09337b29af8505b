"""A row that feeds 100,000 pages, all of which are to be refreshed: what that costs in time and memory."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from threading import Event
from typing import NamedTuple

from benchmarks.figures import Table, each
from benchmarks.lab import execute, fetch, megabytes, wait_for
from benchmarks.lag import IDLE_RATE, lags
from benchmarks.origin import Origin
from benchmarks.ours import BARE_PROXY, HTML, POST, UNSTALE, Unstale, count_refreshes
from unstale.demo.servers import free_port
from unstale.store.operation import SHARDS
from unstale.store.pages import Refresh

PAGES, PROBES = 100_000, 40
REFRESHING_SECONDS = 10
HITS_A_SECOND = 200  # refreshes never outnumber hits, so with none there would be no refreshes
SMALL_BYTES_A_PAGE = 200  # a max_memory that holds about a third of the pages
QUEUE_SHARE = 1 / 8  # of max_memory, which is the most that the queue is meant to take
ROUTES = f"""{POST}
[routes."/pages/{{id:int}}"]
reads = ["select name from settings", "select name from authors where id = :id"]
[routes."/about"]
reads = []
"""
REFRESH = Refresh(after_drop=True, unread=0, render_seconds=0.05, due=3000, sample_after=3000)


class Run(NamedTuple):
    drop_seconds: float
    redis_seconds: float  # of CPU meanwhile
    next_lag: float  # in ms: the longest of the edits that follow at once, while jobs are being queued
    jobs: int
    queue_share: float  # of what it may take
    refreshes: int
    peak: float  # the worker's MB
    growth: float  # in the worker's MB, while it refreshed


def fan_out(lab):
    count = lab.size(PAGES)
    little = max(count * SMALL_BYTES_A_PAGE / 2**20, 1)
    on, off = f"{count:,} pages", f"{count:,} pages, no refreshes"
    fewer, tight = f"{count // 10:,} pages", f"{count:,} pages, in {little:.0f} MB"
    contenders = {on: partial(_run, lab, count), off: partial(_run, lab, count, "background_renders = 0")}
    timed = lab.rounds(3, contenders)
    title = "Seconds until all the pages that a row feeds are gone"
    yield Table(title, each(timed, lambda run: run.drop_seconds)).ratio(on, off, most=1.25)
    yield Table("Seconds of Redis's CPU meanwhile", each(timed, lambda run: run.redis_seconds)).ratio(on, off)
    title = f"Milliseconds from commit to page gone, for the slowest of the next {PROBES} edits"
    yield Table(title, each(timed, lambda run: run.next_lag)).ratio(on, off)

    # Memory does not depend on the machine's mood, so one run of each will do.
    runs = {
        on: timed[on][:1],
        fewer: [_run(lab, count // 10)],
        tight: [_run(lab, count, f'max_memory = "{little:.0f}MB"')],
    }
    yield Table("Refreshes in the queue", each(runs, lambda run: run.jobs))
    title = "The queue's bytes, as Redis counts them, against its share of max_memory"
    yield Table(title, each(runs, lambda run: run.queue_share)).limit(on, most=1).limit(tight, most=1)
    peaks = each(runs | {off: timed[off][:1]}, lambda run: run.peak)
    yield Table("Peak MB of the worker", peaks).limit(on, most=150).ratio(on, fewer, most=1.1)
    yield Table("Pages that it refreshed meanwhile", each(runs, lambda run: run.refreshes))
    yield Table("MB that it grew by, once all were queued", each(runs, lambda run: run.growth))


def _run(lab, count, setting=""):
    """With a worker and a Redis of its own, since a peak never goes down."""
    origin = Origin(lab, HTML, b"<p>A page")
    map_text = f'origin = "{origin.url}"\naudit_every = "off"\n{setting}{BARE_PROXY}{ROUTES}'
    blog = Unstale(lab, lab.database(PROBES), map_text)
    redis, (shard,), refreshes = blog.redis, blog.link.perform(SHARDS), blog.config.background_renders

    def has_queued_all():
        drops, followed = redis.hmget(shard.state, "drops", "followed")
        return drops == followed

    with blog.running() as worker:
        blog.fill([f"/pages/{id}" for id in range(count)], refresh=REFRESH if refreshes else None)
        with _steady_hits(lab, blog):
            began, redis_before = time.perf_counter(), _cpu_seconds(redis)
            execute(blog.url, "update settings set name = random()")
            blog.sync()
            drop_seconds, redis_seconds = time.perf_counter() - began, _cpu_seconds(redis) - redis_before
            next_lag = max(lags(blog, range(1, PROBES + 1), IDLE_RATE))
            if refreshes:
                wait_for(has_queued_all)
            jobs, queue_bytes = redis.zcard(shard.queue), redis.memory_usage(shard.queue, samples=0) or 0
            resident = megabytes(worker.pid, "VmRSS")
            time.sleep(lab.size(REFRESHING_SECONDS) if refreshes else 0)
        peak, growth = megabytes(worker.pid, "VmHWM"), megabytes(worker.pid, "VmRSS") - resident
        refreshed = count_refreshes(blog.worker_address)["drop", "stored"]
        assert len(redis.keys(blog.key("/pages/*"))) <= origin.renders, "some pages were not dropped"
        assert bool(refreshed) == bool(refreshes), f"{refreshed} pages were refreshed"
        allowed = int(redis.hget(shard.state, "limit")) * QUEUE_SHARE
    return Run(drop_seconds, redis_seconds, next_lag, jobs, queue_bytes / allowed, refreshed, peak, growth)


def _cpu_seconds(redis):
    used = redis.info("cpu")
    return used["used_cpu_user"] + used["used_cpu_sys"]


@contextmanager
def _steady_hits(lab, blog):
    """Visitors ask our proxy for a page that no row feeds."""
    address, over = f"127.0.0.1:{free_port()}", Event()

    def visit():
        with closing(HTTPConnection(address, timeout=30)) as connection:
            while not over.wait(1 / HITS_A_SECOND):
                connection.request("GET", "/about")
                connection.getresponse().read()

    with lab.process(*UNSTALE, "proxy", "--listen", address, env=blog.env), ThreadPoolExecutor(1) as pool:
        wait_for(lambda: fetch(f"http://{address}/about"))
        visits = pool.submit(visit)
        try:
            time.sleep(1.5)  # the worker hears of hits once a second
            yield
        finally:
            over.set()
        visits.result()
