"""unstale as a user deploys it: a map, `unstale install`, and `unstale run` in a process of its own."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

from benchmarks.lab import fetch, wait_for
from unstale.config import load_map
from unstale.demo.servers import free_port
from unstale.reader.page import make_page
from unstale.recording import declared
from unstale.store import inbox, pages
from unstale.store.keys import Address
from unstale.store.link import Link

HOST = "blog.example"
HTML = [("content-type", "text/html; charset=utf-8")]
UNSTALE = (sys.executable, "-m", "unstale")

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

    def __init__(self, lab, url, map_text=POST):
        self.lab, self.url, self.redis = lab, url, lab.redis()
        path = lab.folder / f"{self.redis.pid}.toml"
        # A worker runs only in its own turn, and the pages are to outlast the others'.
        path.write_text(f'max_staleness = "1h"\n{map_text}')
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
        address = f"127.0.0.1:{free_port()}"
        with self.lab.process(*UNSTALE, "run", "--listen", address, env=self.env) as process:
            wait_for(lambda: process.poll() or fetch(f"http://{address}/readyz"), pause=0.05)
            self.sync()
            yield process
            self.sync()

    def sync(self):
        assert self.link.run(inbox.wait_until_fresh(120))

    def key(self, target):
        return f"{self.config.name}:{{0}}:{HOST}{target}"

    def fill(self, targets, body=b"<p>A page"):
        """Stores pages of one route with a reader's own calls, but with one lease and in a pipeline."""
        route, _ = self.config.match(targets[0])
        content = make_page(route, 200, HTML, [body], streamed=False, form=False).encode()
        pipeline = self.redis.pipeline(transaction=False)
        for start in range(0, len(targets), 2000):
            lease = self.link.run(pages.lease(Address(route, HOST, "/"), exclusive=False))
            for target in targets[start : start + 2000]:
                tags, _, ttl, *_ = declared(lease, self.config.match(target)[1])
                address = Address(route, HOST, target)
                call = next(pages.store(replace(lease, address=address), tags, b"", content, ttl=ttl))
                pipeline.execute_command(*call.command)
            self.redis.script_load(call.source)
            assert all(pipeline.execute())


def post_pages(ids):
    return [f"/posts/{id}" for id in ids]
