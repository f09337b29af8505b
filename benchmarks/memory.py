"""The worker's memory and Redis's. Neither depends on the machine's mood, so each is measured once."""

from random import Random

import msgspec

from benchmarks.figures import Table
from benchmarks.lab import execute, megabytes
from benchmarks.ours import BLOG, HOST, Unstale, post_pages
from unstale.reader.history import History
from unstale.reader.key import Variant, make_key
from unstale.reader.lookups import NO_LOOKUPS
from unstale.reader.target import parse_target
from unstale.store import history
from unstale.store.pages import Refresh


def worker(lab):
    yield small_changes(lab)
    yield large_changes(lab)
    yield many_rules(lab)


def small_changes(lab):
    tables = [f"notes{n}" for n in range(10)]

    def writes(rows):
        """Spread over transactions and tables, so that none of it is dropped as a whole table."""
        half = rows // len(tables) // 2
        insert = "insert into {} select generate_series({}, {})"
        return [insert.format(table, start, start + half - 1) for table in tables for start in (1, half + 1)]

    schema = [f"create table {table} (id int, title text)" for table in tables]
    routes = {table: f"select title from {table} where id = :id" for table in tables}
    return drain(lab, "small changes", 1_000_000, schema, routes, writes)


def large_changes(lab):
    """Each logs 7.9 kB twice, for a lookup to test. One emoji makes Python spend 4 bytes on each letter."""
    text = "'’😀' || repeat(md5(n::text), 247)"
    schema = [
        "create table notes (id int primary key, title text, body text)",
        f"insert into notes select n, '', {text} from generate_series(1, {lab.size(50_000)}) n",
    ]
    routes = {"notes": "select title from notes where id = :id and body like '%😀%'"}

    def writes(rows):
        return [f"update notes set title = title || 'x' where id <= {rows}"]

    return drain(lab, "16 kB changes", 50_000, schema, routes, writes)


def many_rules(lab):
    """Each change is looked up by 12 rules, and each finds two long keys for it."""
    schema = [
        "create table notes (id int, author int, name text); create table writers (id int, rank int)",
        f"""insert into notes select n, n / 2, '😀' || repeat(md5(n::text), 8)
            from generate_series(2, {2 * lab.size(100_000) + 1}) n""",
        "create index on notes (author); analyze notes",
    ]
    sql = "select a.rank from writers a join notes n on n.author = a.id where n.name = :id and a.rank > -{}"
    routes = {"notes": "select name from notes where id = :id"} | {f"by{n}": sql.format(n) for n in range(12)}

    def writes(rows):
        return [f"insert into writers select n, n from generate_series({n}, {rows}, 2) n" for n in (1, 2)]

    return drain(lab, "changes that 12 rules look up", 100_000, schema, routes, writes)


def drain(lab, title, most, schema, routes, writes):
    """The peak of a worker that starts with `most` changes waiting, and of one with a tenth of that."""
    url = lab.database(1)
    execute(url, *schema)
    lines = [f'routes."/{name}/{{id}}".reads = ["{sql}"]' for name, sql in routes.items()]
    blog, untouched = Unstale(lab, url, "\n".join(lines)), f"/{next(iter(routes))}/0"
    with blog.running():
        blog.fill([untouched])

    def peak(rows):
        for write in writes(rows):
            execute(url, write)
        with blog.running() as process:
            most_resident = megabytes(process.pid, "VmHWM")
        assert blog.redis.exists(blog.key(untouched)), "it was not row by row"
        return most_resident

    samples = {f"{rows:,} rows": [peak(rows)] for rows in (lab.size(most), lab.size(most // 10))}
    large, small = samples
    return (
        Table(f"Peak MB of a worker that drains {title}", samples)
        .limit(large, most=150)
        .ratio(large, small, most=1.1)
    )


def redis(lab):
    blog, count = Unstale(lab, lab.database(1), BLOG), lab.size(50_000)
    # Too short to be compressed. Their lengths differ, so that the allocator's rounding is an average one.
    bodies = [Random(0).randbytes(length) for length in range(100, 500, 8)]
    refresh = Refresh(after_drop=True, unread=0, render_seconds=0.05, due=3000, sample_after=3000)
    with blog.running():
        before, targets = blog.redis.info()["used_memory"], post_pages(range(count))
        for start, body in enumerate(bodies):
            blog.fill(targets[start :: len(bodies)], body, refresh)
        pages = blog.redis.info()["used_memory"] - before
        for target in targets:
            # That of a URL with one copy, whose render looked up nothing of the request.
            key = make_key(parse_target(blog.config, target), HOST, Variant(proxied=True))
            past = History().after_render("release", NO_LOOKUPS).knowing(key)
            assert blog.link.run(history.swap(key.address, None, msgspec.msgpack.encode(past)))
        both = blog.redis.info()["used_memory"] - before
    body = sum(map(len, bodies)) / len(bodies)
    samples = {"the page alone": [pages / count - body], "with its history": [both / count - body]}
    yield Table("Bytes in Redis beyond the body, for a refreshable page with 3 tags", samples)
