"""From a commit until its pages are gone."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import psycopg

from benchmarks.figures import Table, each, p99
from benchmarks.lab import execute, wait_for
from benchmarks.ours import BLOG, Unstale, post_pages
from benchmarks.rivals import PlainListener
from benchmarks.writes import POSTS, RETITLE, update_script, write_rate

IDLE_RATE = 40  # commits a second


def lags(contender, ids, rate, targets=None):
    """Updates posts at random moments. Milliseconds from each COMMIT's return until Redis tells of the DEL.

    No write waits for the last one's page to go, so a stall counts against every write that it delays.
    """
    targets = targets or post_pages(ids)
    contender.fill(targets)
    contender.redis.config_set("notify-keyspace-events", "Eg")
    keys = [contender.key(target).encode() for target in targets]
    committed, gone, wanted = [], {}, set(keys)

    def watch():
        while len(gone) < len(keys):
            message = events.get_message(timeout=30)
            if message["data"] in wanted:
                gone[message["data"]] = time.perf_counter()

    with (
        contender.redis.pubsub() as events,
        psycopg.connect(contender.url, autocommit=True) as conn,
        ThreadPoolExecutor(1) as pool,
    ):
        events.subscribe("__keyevent@0__:del")
        events.get_message(timeout=30)
        watching, due = pool.submit(watch), time.perf_counter()
        for id in ids:
            due += random.uniform(0.5, 1.5) / rate
            time.sleep(max(0, due - time.perf_counter()))
            conn.execute(f"update posts set {RETITLE} where id = %s", [id])
            committed.append(time.perf_counter())
        watching.result()
    return [(gone[key] - moment) * 1000 for key, moment in zip(keys, committed, strict=True)]


def idle(lab):
    def measure(contender):
        with contender.running():
            return median(lags(contender, range(1, 1 + lab.size(60)), IDLE_RATE))

    blogs = _pair(lab, 1000) | {"unstale, with lookups": Unstale(lab, lab.database(1000), BLOG)}
    samples = lab.rounds(5, {name: partial(measure, blog) for name, blog in blogs.items()})
    yield (
        Table("Milliseconds from commit to page gone, idle, median", samples)
        .ratio("unstale", "plain NOTIFY", most=8)
        .ratio("unstale, with lookups", "plain NOTIFY")
    )


def busy(lab):
    posts, seconds, probe_rate = lab.size(POSTS), lab.size(3), 200
    blogs, script = _pair(lab, posts + seconds * probe_rate), update_script(posts)
    rate = 0.8 * write_rate(lab, blogs["plain NOTIFY"], script)

    def measure(contender):
        load = lab.pgbench(contender.url, script, seconds + 1, f"-R{max(rate - probe_rate, 1)}")
        with contender.running(), load as finish:
            time.sleep(0.7)
            found = lags(contender, range(posts + 1, posts + 1 + seconds * probe_rate), probe_rate)
            finish()
        return found

    samples = lab.rounds(5, {name: partial(measure, blog) for name, blog in blogs.items()})
    title = f"Milliseconds from commit to page gone, at {rate:,.0f} writes a second"
    yield Table(f"{title}, p99", each(samples, p99)).ratio("unstale", "plain NOTIFY")
    yield Table(f"{title}, median", each(samples, median)).ratio("unstale", "plain NOTIFY", most=15)


def drain(lab):
    rows = lab.size(50_000)

    def measure(contender):
        with contender.running():
            contender.fill(post_pages(range(1, rows + 2)))
            left = contender.redis.dbsize() - rows + 5  # a drain may add a few keys of bookkeeping
            execute(contender.url, f"update posts set {RETITLE} where id <= {rows}")
            began = time.perf_counter()
            wait_for(lambda: contender.redis.dbsize() <= left, pause=0.005)
            seconds = time.perf_counter() - began
        kept = contender.redis.keys(contender.key("/posts/*"))
        assert kept == [contender.key(f"/posts/{rows + 1}").encode()], "it was not row by row"
        return rows / seconds

    samples = lab.rounds(5, {name: partial(measure, blog) for name, blog in _pair(lab, rows + 1).items()})
    yield Table(f"Pages dropped a second after a change of {rows:,} rows", samples).ratio(
        "unstale", "plain NOTIFY", least=4
    )


def open_transaction(lab):
    """One that has written to a watched table: the worker cannot sleep, and the log cannot shrink."""
    posts, seconds = lab.size(POSTS), lab.size(60)
    probes = range(posts + 2, posts + 2 + seconds * IDLE_RATE)
    blog = Unstale(lab, lab.database(probes[-1]))

    def measure(seconds):
        with lab.pgbench(blog.url, update_script(posts), seconds, "-R500") as finish:
            found = lags(blog, probes[: seconds * IDLE_RATE], IDLE_RATE)
            finish()
        return found

    with blog.running(), psycopg.connect(blog.url) as other:
        before = measure(lab.size(5))
        other.execute(f"update posts set {RETITLE} where id = {posts + 1}")
        during = measure(seconds)
    tenth = len(during) // 10
    samples = {"none open": [before], "first tenth": [during[:tenth]], "last tenth": [during[-tenth:]]}
    title = (
        f"Milliseconds from commit to page gone, at 500 writes a second, a transaction open for {seconds} s"
    )
    yield Table(f"{title}, median", each(samples, median))
    yield Table(f"{title}, p99", each(samples, p99))


def _pair(lab, posts):
    return {
        "unstale": Unstale(lab, lab.database(posts)),
        "plain NOTIFY": PlainListener(lab, lab.database(posts)),
    }
