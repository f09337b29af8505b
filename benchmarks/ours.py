"""unstale as a user deploys it: a map, `unstale install`, and `unstale run` in a process of its own."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.lab import download, fetch, wait_for
from unstale.config import load_map
from unstale.demo.servers import free_port
from unstale.reader.key import Variant
from unstale.reader.page import make_page
from unstale.reader.slots import Cut
from unstale.recording import declared
from unstale.store import inbox, pages
from unstale.store.keys import Address
from unstale.store.link import Link

HOST = "blog.example"
HTML = [("content-type", "text/html; charset=utf-8")]
UNSTALE = (sys.executable, "-m", "unstale")

# What the guide gives a site that is behind the proxy and has no agent.
BARE_PROXY = """
ignore_headers = ["user-agent", "accept", "accept-language", "referer", "dnt", "sec-gpc"]
ignore_query = ["..."]
"""
# As much as the plain listener knows: a post has one page.
POST = """
[routes."/posts/{id:int}"]
reads = ["select title, body from posts where id = :id"]
"""
# A join and a sorted list, for which the worker has to ask Postgres.
BLOG = """
[routes."/posts/{id:int}"]
reads = [
  "select p.title, p.body, a.name from posts p join authors a on a.id = p.author_id where p.id = :id",
  "select body from comments where post_id = :id order by id",
]
[routes."/"]
reads = ["select id, title from posts order by published_at desc limit 10"]
"""


class Unstale:
    """Has the same methods as `rivals.PlainListener`."""

    def __init__(self, lab, url, map_text=POST, max_staleness="1h"):
        self.lab, self.url, self.redis = lab, url, lab.redis()
        path = lab.folder / f"{self.redis.pid}.toml"
        # Most workers run only in their own turn, and the pages are to outlast the others'.
        path.write_text(f'max_staleness = "{max_staleness}"\n{map_text}')
        self.config = load_map(path)
        self.env = {
            "UNSTALE_DATABASE_URL": url,
            "UNSTALE_REDIS_URL": self.redis.url,
            "UNSTALE_CONFIG": str(path),
        }
        self.link = lab.enter_context(closing(Link(self.redis.url, self.config.name, timeout=10)))
        subprocess.run([*UNSTALE, "install"], env=os.environ | self.env, check=True, capture_output=True)

    @contextmanager
    def running(self):
        """Yields the worker's process once it has caught up, and lets it catch up again at the end."""
        self.worker_address = address = f"127.0.0.1:{free_port()}"
        with self.lab.process(*UNSTALE, "run", "--listen", address, env=self.env) as process:
            wait_for(lambda: process.poll() or fetch(f"http://{address}/readyz"), pause=0.05)
            self.sync()
            yield process
            self.sync()

    def sync(self):
        assert self.link.run(inbox.wait_until_fresh(120))

    def key(self, target):
        return f"{self.config.name}:{{0}}:{HOST}{target}"

    def fill(self, targets, body=b"<p>A page", refresh=None):
        """Stores pages of one route with a reader's own calls, but with one lease and in a pipeline.

        With `refresh` they are as the proxy stores them, so the worker can ask `origin` for them itself.
        """
        request = Variant(proxied=bool(refresh)).encode()
        route, _ = self.config.match(targets[0])
        content = make_page(route, 200, Cut(body, HTML)).encode()
        pipeline = self.redis.pipeline(transaction=False)
        for start in range(0, len(targets), 2000):
            lease = self.link.run(pages.lease(Address(route, HOST, "/"), exclusive=False))
            for target in targets[start : start + 2000]:
                tags, _, ttl, *_ = declared(lease, self.config.match(target)[1])
                its_lease = replace(lease, address=Address(route, HOST, target))
                call = next(pages.store(its_lease, tags, request, content, ttl=ttl, refresh=refresh))
                pipeline.execute_command(*call.command)
            self.redis.script_load(call.source)
            assert all(pipeline.execute())


def count_refreshes(worker_address):
    """By cause and outcome, from the worker's metrics."""
    counts = Counter()
    for family in text_string_to_metric_families(download(f"http://{worker_address}/metrics")):
        for sample in family.samples:
            if sample.name == "unstale_refreshes_total":
                counts[sample.labels["cause"], sample.labels["outcome"]] += int(sample.value)
    return counts


def post_pages(ids):
    return [f"/posts/{id}" for id in ids]
