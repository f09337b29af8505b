"""What the triggers, and whatever follows them, cost the application's writes."""

import time
from functools import partial
from statistics import mean

import psycopg

from benchmarks.figures import Table
from benchmarks.lab import execute
from benchmarks.ours import BLOG, Unstale
from benchmarks.rivals import BareInsert, EmptyTrigger, NoTrigger, PGCacheWatch, PlainListener

POSTS = 100_000
CONTENDERS = {
    "unstale": Unstale,
    "no trigger": NoTrigger,
    "plain NOTIFY": PlainListener,
    "PGCacheWatch": PGCacheWatch,
}
RETITLE = "title = 'Title ' || random()"


def update_script(posts, assignment=RETITLE):
    return f"\\set id random(1, {posts})\nupdate posts set {assignment} where id = :id;"


def write_rate(lab, contender, script):
    """Without the first second, in which sessions connect and compile their triggers."""
    with contender.running(), lab.pgbench(contender.url, script, 3) as finish:
        return mean(finish()[1:])


def one_row(lab):
    contenders = CONTENDERS | {
        "unstale, with lookups": partial(Unstale, map_text=BLOG),
        "unstale, no worker": lambda lab, url: NoTrigger(lab, Unstale(lab, url).url),
        "bare insert": BareInsert,
    }
    script = update_script(lab.size(POSTS))
    samples = _compare(lab, 5, contenders, lambda contender: write_rate(lab, contender, script))
    yield (
        Table("One-row writes a second, 32 clients", samples)
        .ratio("unstale", "plain NOTIFY")
        .ratio("unstale", "no trigger", least=0.6)
        .ratio("unstale", "PGCacheWatch")
        .ratio("unstale, with lookups", "no trigger")
        .ratio("unstale, no worker", "no trigger")
        .ratio("bare insert", "no trigger")
    )


def unwatched(lab):
    contenders = {name: CONTENDERS[name] for name in ("unstale", "no trigger", "plain NOTIFY")}
    contenders["empty trigger"] = EmptyTrigger
    script = update_script(lab.size(POSTS), "views = views + 1")
    samples = _compare(lab, 5, contenders, lambda contender: write_rate(lab, contender, script))
    yield (
        Table("Updates a second of a column that no page reads", samples)
        .ratio("unstale", "no trigger", least=0.85)
        .ratio("empty trigger", "no trigger")
        .ratio("unstale", "plain NOTIFY")
    )


def bulk(lab):
    def milliseconds(contender, rows):
        execute(contender.url, "vacuum posts")
        with psycopg.connect(contender.url, autocommit=True) as conn:
            began = time.perf_counter()
            conn.execute(f"update posts set {RETITLE} where id <= {rows}")
            return (time.perf_counter() - began) * 1000

    # Whatever follows a trigger starts only at the commit, so it need not run.
    blogs = {name: make(lab, lab.database(lab.size(POSTS))) for name, make in CONTENDERS.items()}
    # The second is below the size at which our trigger logs a table as a whole.
    for rows, most in (lab.size(POSTS), 2), (lab.size(POSTS // 2), None):
        samples = lab.rounds(3, {name: partial(milliseconds, blog, rows) for name, blog in blogs.items()})
        yield (
            Table(f"Milliseconds for an UPDATE of {rows:,} rows", samples)
            .ratio("unstale", "no trigger", most=most)
            .ratio("unstale", "plain NOTIFY")
        )


def _compare(lab, rounds, contenders, measure):
    blogs = {name: make(lab, lab.database(lab.size(POSTS))) for name, make in contenders.items()}
    return lab.rounds(rounds, {name: partial(measure, blog) for name, blog in blogs.items()})
