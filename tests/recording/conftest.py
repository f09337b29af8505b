"""A site whose pages are whatever function a test gives, behind the real middleware."""

import asyncio
import inspect
import json
from contextlib import closing
from itertools import count

import psycopg
import pytest
from click.testing import CliRunner

from tests.harness import HOST, Site
from tests.patience import wait_for_the_worker
from unstale.cli import main
from unstale.store import survey

SCHEMA = """
create table authors (id int primary key, name text, last_login timestamptz);
create table posts (
  id int primary key, slug text unique, title text, author_id int references authors,
  views int default 0, published_at timestamptz default '2001-01-01'
);
create table sessions (key text primary key, data text);
insert into authors values (1, 'Ann'), (2, 'Bo');
insert into posts values (1, 'one', 'One', 1), (2, 'two', 'Two', 2), (3, 'three', 'Three', 2);
"""
MAP = """
routes."/{rest:path}".record = true
record.ignore = ["sessions", "authors.last_login", "posts.views"]
"""
REHEARSALS = count()
BOTH = """
routes."/recorded/{rest:path}".record = true
routes."/declared/{rest:path}".reads = ["select id, title, published_at from posts"]
routes."/late/{rest:path}" = { record = true, accept = ["late-changes"], ttl = "10m" }
routes."/unseen/{rest:path}" = { record = true, accept = ["unseen"] }
"""


class Recorded(Site):
    """`view` is given the last part of the path. It runs on a thread, unless it is a coroutine."""

    view = None

    async def _app(self, scope, _receive, send):
        last = scope["path"].rpartition("/")[2]
        is_async = inspect.iscoroutinefunction(self.view)
        body = await (self.view(last) if is_async else asyncio.to_thread(self.view, last))
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": repr(body).encode()})

    def outcome(self, target):
        """The end of Cache-Status, once the worker knows the page's statements."""
        for _ in range(100):
            status = self.answer(target)
            if status == "stored" and not self.cached(target):  # so a later drop would prove nothing
                status = "gone at once"
            if status not in ("new-url", "learning", "overtaken", "gone at once"):
                return status
            self.sync()
        return status

    def settled(self, target):
        """As `outcome`, but a declared route's check is never too late for it."""
        self.outcome(f"{target.rpartition('/')[0]}/rehearsal-{next(REHEARSALS)}/{target.rpartition('/')[2]}")
        self.sync()
        return self.outcome(target)

    def warm(self, *targets):
        for target in targets:
            assert self.outcome(target) in ("stored", "hit"), self.explain(target)

    def seconds_left(self, target):
        (copy,) = self.copies(target)
        return self.link.run(survey.seconds_left(copy))

    def ask(self, *command):
        """In this process: a new one may take longer to start than a refusal is remembered."""
        return json.loads(CliRunner().invoke(main, [*command, "--json"], env=self.environment()).stdout)

    def explain(self, target):
        return self.ask("explain", f"http://{HOST}{target}")

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)


@pytest.fixture
def unstarted(tmp_path, database_url, redis_url, monkeypatch):
    wait_for_the_worker(monkeypatch)
    with closing(Recorded(tmp_path, database_url, redis_url)) as site:
        yield site


@pytest.fixture
def record(unstarted):
    def start(map_text=MAP, schema=""):
        site = unstarted
        site.execute(SCHEMA + schema)
        site.use_map(map_text)
        site.install()
        site.start_worker()
        return site

    return start


@pytest.fixture
def site(record):
    return record()


@pytest.fixture
def conn(database_url):
    """The site's own connection, which outlives its requests."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection
