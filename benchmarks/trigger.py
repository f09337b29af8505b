"""The CPU and memory that the trigger takes in a writer's own Postgres process."""

import os
import random
import re
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psycopg

from benchmarks.figures import Table
from benchmarks.lab import execute
from benchmarks.ours import Unstale
from benchmarks.rivals import BareInsert, EmptyTrigger, NoTrigger

POSTS = 5_000
RECORDED = """
routes."/{rest:path}".record = true
record = { tables = ["posts"], ignore = ["posts.views"] }
"""
RETITLE = "update posts set title = 'Title ' || random() where id = $1"
COUNT_VIEW = "update posts set views = views + 1 where id = $1"
# 100 kB that does not compress.
LONG_BODY = "(select string_agg(md5(n::text), '') from generate_series(1, 3125) n)"
PARTITIONED = """
drop table posts;
create table posts (id int, author_id int, title text, body text, views int) partition by list (id);
"""


CONTENDERS = {
    "no trigger": NoTrigger,
    "unstale": Unstale,
    "unstale, recording": partial(Unstale, map_text=RECORDED),
}


def cpu(lab):
    contenders = CONTENDERS | {"bare insert": BareInsert}
    spent = _microseconds(lab, contenders, RETITLE, POSTS)
    yield Table("Microseconds of CPU for a one-row update", spent)
    base = spent["no trigger"]
    added = {
        name: [with_trigger - without for with_trigger, without in zip(samples, base, strict=True)]
        for name, samples in spent.items()
        if samples is not base
    }
    yield (
        Table("Of those, added by the trigger", added)
        .ratio("unstale", "bare insert", most=2)
        .ratio("unstale, recording", "bare insert")
    )


def wide(lab):
    [(version,)] = execute(lab.postgres.url(), "show server_version_num")
    major = int(version) // 10_000
    for beside, body, most in (
        ("200 bytes", "body", None),
        ("100 kB", LONG_BODY, 1.5 if major >= 17 else None),
    ):
        spent = _microseconds(lab, CONTENDERS, COUNT_VIEW, 100, f"update posts set body = {body}")
        title = (
            f"Microseconds of CPU to update an unread column beside a watched {beside}, on Postgres {major}"
        )
        yield (
            Table(title, spent)
            .ratio("unstale", "no trigger", most=most)
            .ratio("unstale, recording", "no trigger")
        )


def partitions(lab):
    ids = range(lab.size(1000))
    tables = [f"create table posts_{id} partition of posts for values in ({id})" for id in ids]

    def megabytes(url):
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as conn:
            for id in ids:
                conn.execute(
                    f"insert into posts values ({id}); update posts set title = 'Title' where id = {id};"
                    f" delete from posts where id = {id}"
                )
            status = Path(f"/proc/{conn.info.backend_pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024 / 1e6

    contenders = {
        "no trigger": NoTrigger,
        "empty trigger": EmptyTrigger,
        "bare insert": BareInsert,
        "unstale": Unstale,
    }
    urls = {name: _blog(lab, make, 1, PARTITIONED, *tables) for name, make in contenders.items()}
    yield Table(
        f"Private megabytes of a connection that inserted, updated and deleted in {len(ids):,} partitions",
        lab.rounds(1, {name: partial(megabytes, url) for name, url in urls.items()}),
    ).limit("unstale", most=40)


def _blog(lab, contender, posts, *changes):
    """The URL of a blog that a plain role owns, since a superuser is spared every check of rights."""
    url = lab.database(posts)
    name = url.rpartition("/")[2]
    execute(url, f"create role {name} login; alter database {name} owner to {name}")
    execute(
        url,
        *(f"alter table {table} owner to {name}" for table in ("posts", "authors", "comments", "settings")),
    )
    url = lab.postgres.url(name, name)
    execute(url, *changes, "vacuum analyze posts")
    contender(lab, url)
    return url


def _microseconds(lab, contenders, statement, posts, *changes):
    """Five samples a contender. Each is the median of many short turns, which all share the noise."""
    turns = {}
    for name, contender in contenders.items():
        url = _blog(lab, contender, posts, *changes)
        conn = lab.enter_context(psycopg.connect(url, autocommit=True, options="-c synchronous_commit=off"))
        conn.pgconn.prepare(b"", statement.encode())
        turns[name] = partial(_turn, conn, posts)
    rounds = [lab.rounds(60, turns) for _ in range(lab.size(5))]
    return {name: [median(samples[name]) for samples in rounds] for name in turns}


def _turn(conn, posts, writes=40):
    def spent_after(count):
        for _ in range(count):
            result = conn.pgconn.exec_prepared(b"", [b"%d" % random.randint(1, posts)])
            assert result.command_tuples == 1, result.error_message
        time.sleep(0.0001)  # Linux counts a process's time when it stops running
        return int(Path(f"/proc/{conn.info.backend_pid}/schedstat").read_text().split()[0])

    with _on_one_core(os.getpid(), conn.info.backend_pid):
        warm = spent_after(3)
        return (spent_after(writes) - warm) / writes / 1000


@contextmanager
def _on_one_core(*pids):
    """Waking a process on another core costs more than a trigger, and varies more."""
    cores = os.sched_getaffinity(0)
    for pid in pids:
        os.sched_setaffinity(pid, {max(cores)})
    yield
    for pid in pids:
        os.sched_setaffinity(pid, cores)
