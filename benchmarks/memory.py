"""The worker's memory and Redis's. Neither depends on the machine's mood, so each is measured once."""

import re
from pathlib import Path
from random import Random

from benchmarks.figures import Table
from benchmarks.lab import execute
from benchmarks.ours import BLOG, Unstale, post_pages


def worker(lab):
    """The backlog is spread over transactions and tables, so that none of it is dropped as a whole table."""
    url, tables = lab.database(1), [f"notes{n}" for n in range(10)]
    execute(url, *(f"create table {table} (id int, title text)" for table in tables))
    lines = [f'routes."/{t}/{{id:int}}".reads = ["select title from {t} where id = :id"]' for t in tables]
    blog = Unstale(lab, url, "\n".join(lines))
    with blog.running():
        blog.fill(["/notes0/0"])

    def peak(rows):
        half = rows // len(tables) // 2
        for table in tables:
            for start in 1, half + 1:
                execute(url, f"insert into {table} select generate_series({start}, {start + half - 1})")
        with blog.running() as process:
            status = Path(f"/proc/{process.pid}/status").read_text()
        assert blog.redis.exists(blog.key("/notes0/0")), "it was not row by row"
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    samples = {f"{rows:,} rows": [peak(rows)] for rows in (lab.size(1_000_000), lab.size(100_000))}
    large, small = samples
    yield (
        Table("Peak MB of a worker that drains a backlog", samples)
        .limit(large, most=150)
        .ratio(large, small, most=1.1)
    )


def redis(lab):
    blog, count = Unstale(lab, lab.database(1), BLOG), lab.size(50_000)
    # Too short to be compressed. Their lengths differ, so that the allocator's rounding is an average one.
    bodies = [Random(0).randbytes(length) for length in range(100, 500, 8)]
    with blog.running():
        before, targets = blog.redis.info()["used_memory"], post_pages(range(count))
        for start, body in enumerate(bodies):
            blog.fill(targets[start :: len(bodies)], body)
        used = blog.redis.info()["used_memory"] - before
    beyond = used / count - sum(map(len, bodies)) / len(bodies)
    yield Table("Bytes in Redis for a page with 3 tags", {"beyond the body": [beyond]}).limit(
        "beyond the body", most=600
    )
