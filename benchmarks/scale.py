"""Whether the cost of an invalidation grows with the cache, the map, or the row's reach."""

import time
from functools import partial
from statistics import median

from benchmarks.figures import Table, each
from benchmarks.lab import execute, wait_for
from benchmarks.lag import IDLE_RATE, lags
from benchmarks.ours import POST, Unstale, post_pages
from unstale.store.operation import SHARDS
from unstale.store.scripts import script

PROBES = 40


def many_pages(lab):
    few, many = lab.size(10_000), lab.size(1_000_000)
    contenders = {}
    for count in many, few:
        blog = Unstale(lab, lab.database(PROBES))
        lab.enter_context(blog.running())
        blog.fill(post_pages(range(1, count + 1)))
        contenders[f"{count:,} pages"] = partial(lags, blog, range(1, PROBES + 1), IDLE_RATE)
    samples = each(lab.rounds(5, contenders), median)
    yield Table("Milliseconds from commit to page gone, median", samples).ratio(*samples, most=1.5)


def many_routes(lab):
    """No two routes share a rule."""

    def contender(routes, tables):
        url, names = lab.database(PROBES), ["posts", *(f"posts{n}" for n in range(1, tables))]
        if tables > 1:
            execute(url, *(f"create table {name} (like posts including all)" for name in names[1:]))
        query = "select title from {} where section = {} and id = :id"
        lines = [
            f'routes."/{n}/{{id:int}}".reads = ["{query.format(names[n % tables], n)}"]'
            for n in range(routes)
        ]
        blog, ids = Unstale(lab, url, "\n".join(lines)), range(1, PROBES + 1)
        lab.enter_context(blog.running())
        return partial(lags, blog, ids, IDLE_RATE, [f"/0/{id}" for id in ids])

    many = lab.size(1000)
    few, apart, together = "10 routes", f"{many:,} routes, ten to a table", f"{many:,} routes on one table"
    contenders = {few: contender(10, 1), apart: contender(many, many // 10), together: contender(many, 1)}
    yield (
        Table("Milliseconds from commit to page gone, median", each(lab.rounds(5, contenders), median))
        .ratio(apart, few, most=1.5)
        .ratio(together, few, most=1.5)
    )


def fan_out(lab):
    """Redis times its own calls, in its slow log."""
    blog = Unstale(lab, lab.database(PROBES), f'reads = ["select name from settings"]\n{POST}')
    lab.enter_context(blog.running())
    redis, count, (shard,) = blog.redis, lab.size(100_000), blog.link.perform(SHARDS)
    invalidate = script("invalidate", shard).command[1].encode()

    def calls(action):
        redis.config_set("slowlog-max-len", 100_000, "slowlog-log-slower-than", 20)
        redis.slowlog_reset()
        action()
        redis.config_set("slowlog-log-slower-than", -1)
        return redis.slowlog_get(100_000)

    def one_page():
        found = calls(partial(lags, blog, range(1, PROBES + 1), IDLE_RATE))
        return median(call["duration"] for call in found if invalidate in call["command"])

    def change_settings():
        began = time.perf_counter()
        execute(blog.url, "update settings set name = random()")
        blog.sync()
        seconds.append(time.perf_counter() - began)
        assert redis.dbsize() < 20
        wait_for(lambda: redis.zcard(shard.index) < count / 100, pause=0.1)  # the sweeper's calls count too

    def all_pages():
        blog.fill(post_pages(range(1, count + 1)))
        return max(call["duration"] for call in calls(change_settings))

    seconds = []
    samples = lab.rounds(3, {f"the longest for {count:,} pages": all_pages, "one page": one_page})
    yield Table("Microseconds for a call to Redis", samples).ratio(*samples, most=100)
    yield Table("Seconds until all are gone", {f"{count:,} pages": seconds})
