"""One stream of reads and writes, which four caches see side by side."""

import time
from collections import Counter
from itertools import accumulate
from random import Random

import psycopg

from benchmarks.figures import Table
from benchmarks.hits import get
from benchmarks.ours import BLOG, HTML, Unstale, post_pages
from unstale.wsgi import CacheMiddleware

POSTS = 500
RATE = 400  # requests a second, of which one in a hundred is a write
# They also touch updated_at, as an application does whose keys are computed on read.
WRITES = {
    "update posts set views = views + 1 where id = %(id)s": 50,
    """with new as (insert into comments (post_id, body) values (%(id)s, random()))
       update posts set updated_at = now() where id = %(id)s""": 30,
    "update posts set title = random(), updated_at = now() where id = %(id)s": 18,
    "update authors set name = random(), updated_at = now() where id = %(id)s %% 100": 2,
}
POST_STAMPS = """select p.id, p.updated_at, a.updated_at from posts p join authors a on a.id = p.author_id
                 where p.id = %(id)s"""
LIST_STAMPS = "select id, updated_at from posts order by published_at desc limit 10"


def mixed(lab):
    blog, renders, stale = Unstale(lab, lab.database(POSTS), BLOG), Counter(), Counter()
    conn = lab.enter_context(psycopg.connect(blog.url, autocommit=True))
    lab.enter_context(blog.running())
    timed, flushed, keyed = (lab.redis() for _ in range(3))

    def select(target, *queries):
        params = blog.config.match(target)[1]
        return repr(
            [conn.execute(sql.replace(":id", "%(id)s"), params).fetchall() for sql in queries]
        ).encode()

    def render(target, cache=None):
        renders[cache] += 1
        return select(target, *blog.config.match(target)[0].reads)

    def site(environ, start_response):
        start_response("200 OK", HTML)
        return [render(environ["PATH_INFO"], "unstale")]

    def cached(name, redis, key, target, ttl=None):
        if (body := redis.get(key)) is None:
            redis.set(key, body := render(target, name), ex=ttl)
        return name, body

    app = CacheMiddleware(site, config=blog.config, redis_url=blog.redis.url)

    def responses(target):
        # Ours first, so that the others' work gives the worker no head start.
        yield "unstale", get(app, target, HTTP_ACCEPT_ENCODING="identity")
        yield cached("60 s TTL", timed, target, target, 60)
        yield cached("flush on write", flushed, target, target)
        stamps = select(target, LIST_STAMPS if target == "/" else POST_STAMPS)
        yield cached("key on read", keyed, stamps, target)

    random, targets = Random(0), ["/", *post_pages(range(1, POSTS + 1))]
    popularity = list(accumulate(1 / rank for rank in range(1, len(targets) + 1)))
    reads, writes, due = 0, 0, time.perf_counter()
    for _ in range(RATE * lab.size(120)):
        due += random.expovariate(RATE)
        time.sleep(max(0, due - time.perf_counter()))
        [rank] = random.choices(range(len(targets)), cum_weights=popularity)
        if random.random() < 0.01:
            [sql] = random.choices(list(WRITES), WRITES.values())
            conn.execute(sql, {"id": rank or 1})
            writes += 1
            if "updated_at" in sql:
                flushed.flushdb()
        else:
            # Nothing is written meanwhile, so a render tells what each should have been.
            bodies, fresh = dict(responses(targets[rank])), render(targets[rank])
            stale.update({name: int(body != fresh) for name, body in bodies.items()})
            reads += 1

    title = f"{reads:,} reads and {writes:,} writes"
    yield Table(f"{title}: hits in 100", {name: [100 - 100 * renders[name] / reads] for name in stale})
    yield Table(f"{title}: renders", {name: [renders[name]] for name in stale})
    yield Table(f"{title}: stale responses", {name: [count] for name, count in stale.items()})
