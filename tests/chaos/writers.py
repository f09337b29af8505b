"""The application's writes. Each writer has rows of its own, so it has no reason to fail or to wait."""

import itertools
import random

import psycopg

from tests.chaos.blog import AUTHORS, COMMENTS, POSTS, SLUGS

WRITERS = 3
BLOCKED = "5s"  # a wait for a lock this long counts as a failure

_FREE = "not exists (select from posts where slug = %(slug)s)"
STATEMENTS = {
    "update posts set title = %(text)s where id = %(post)s": 6,
    "update posts set title = %(text)s || id where id in (%(post)s, %(other_post)s)": 2,
    f"update posts set slug = %(slug)s where id = %(post)s and {_FREE}": 3,
    "update posts set score = %(score)s where id = %(post)s": 3,
    "update posts set published = %(score)s > 200 where id = %(post)s": 2,
    "update posts set author_id = %(any_author)s where id = %(post)s": 2,
    "update posts set views = views + 1 where id = %(post)s": 2,
    "delete from posts where id = %(post)s": 1,
    "insert into posts (id, slug, title, author_id, score, published)"
    f" select %(post)s, %(slug)s, %(text)s, %(any_author)s, %(score)s, true where {_FREE}"
    " on conflict do nothing": 8,
    "update authors set name = %(text)s where id = %(author)s": 1,
    "insert into comments values (%(comment)s, %(any_post)s, %(text)s)"
    " on conflict (id) do update set post_id = excluded.post_id, body = excluded.body": 4,
    "delete from comments where id = %(comment)s": 1,
}


def write(number, seed, databases, checker, lull, stop):
    """The first writer goes through PgBouncer."""
    rng, serial, conn = random.Random(f"{seed} writer {number}"), itertools.count(), None

    def values():
        def own(count):
            return rng.randrange(number, count, WRITERS)

        return {
            "post": own(POSTS),
            "other_post": own(POSTS),
            "slug": f"s{own(SLUGS)}",
            "author": own(AUTHORS),
            "comment": own(COMMENTS),
            "any_post": rng.randrange(POSTS),
            "any_author": rng.randrange(AUTHORS),
            "score": rng.randrange(1000),
            "text": f"{number}.{next(serial)} ",
        }

    while not stop.wait(rng.expovariate(5)):
        if lull.is_set():
            continue
        try:
            if not conn:
                outages = databases.outages
                conn = psycopg.connect(
                    databases.url if number else databases.pooler.url(), prepare_threshold=None
                )
            conn.execute(f"set local lock_timeout = '{BLOCKED}'")
            for sql in rng.choices(list(STATEMENTS), STATEMENTS.values(), k=rng.choice([1, 1, 1, 2, 4])):
                conn.execute(sql, values())
            if rng.random() < 0.02:
                stop.wait(rng.uniform(0.2, 1.5) * checker.bound)
            if rng.random() < 0.1:
                conn.rollback()
                continue
            with checker.change():
                conn.commit()
            checker.counts["commits"] += 1
        except psycopg.Error as error:
            # Only an outage during the life of this connection excuses it.
            if outages == databases.outages and not databases.down:
                checker.fail("a failed write", repr(error))
            conn = conn and conn.close()
    if conn:
        conn.close()
