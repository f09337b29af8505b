"""What recording and column tracking cost a render, and how many pages of the tests' Wagtail site they drop.

python -m benchmarks.recording overhead
python -m benchmarks.recording precision
"""

import argparse
import asyncio
import gc
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from statistics import mean, median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from django.core.cache import cache
from django.db import models
from django.test import RequestFactory
from fastapi import FastAPI
from pydantic import BaseModel
from sqlalchemy import Connection, create_engine, orm, select

from tests.harness import HOST
from tests.recording.wagtail_site.trial import magazine
from unstale.demo.servers import Postgres, Redis
from unstale.recording import Dependencies, Recording
from unstale.recording.python import columns
from unstale.store import pages
from unstale.store.keys import Address

COLUMN_HOOKS = (
    (models.Model, "__init__"),
    (models.query.ModelIterable, "__iter__"),
    (models.sql.compiler.SQLCompiler, "execute_sql"),
    (Connection, "execute"),
    *((orm.loading, name) for name in ("_instance_processor", "_populate_full", "_populate_partial")),
)


@contextmanager
def without_column_hooks(classes):
    with ExitStack() as stack:
        for owner, name in COLUMN_HOOKS:
            stack.enter_context(patch.object(owner, name, getattr(owner, name).__wrapped__))
        for kind in classes:
            type.__delattr__(kind, "__getattribute__")
            stack.callback(type.__setattr__, kind, "__getattribute__", columns._getattribute)
        yield


def wagtail_pages(running):
    def render(environ):
        running.app(dict(environ), lambda *_: None).close()

    return [
        partial(render, RequestFactory().get(u, headers={"host": HOST}).environ) for u in running.urls[::5]
    ]


def django_loop():
    """Next to nothing but making objects and reading them, which is the worst case."""
    page = sys.modules["wagtail.models"].Page
    return [lambda: [(p.title, p.slug, p.url_path, p.live) for _ in range(4) for p in page.objects.all()]]


def fastapi_pages(database_url):
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    api, loop = FastAPI(), asyncio.new_event_loop()

    class Base(orm.DeclarativeBase):
        pass

    class Page(Base):
        __tablename__ = "wagtailcore_page"
        __table_args__ = ({"autoload_with": engine},)

    class Card(BaseModel):
        id: int
        title: str
        url_path: str
        live: bool

    @api.get("/{count}")
    async def cards(count: int) -> list[Card]:  # not a plain function, which would run on another thread
        with orm.Session(engine) as session:
            return session.scalars(select(Page).where(Page.live).order_by(Page.id).limit(count)).all()

    async def send(message):
        assert message.get("status", 200) == 200

    def render(path):
        scope = {"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}
        loop.run_until_complete(api(scope, None, send))

    return [partial(render, "/1")], [partial(render, "/20")]


def overhead(running, rounds):
    """By the CPU time of the rendering thread. The two sides take turns, so other work slows both alike."""
    site = running.site
    route = site.config.routes[0]
    lease = site.link.run(pages.lease(Address(route, HOST, "/never-stored"), exclusive=False))
    one, twenty = fastapi_pages(site.database_url)
    loads = {
        "A Wagtail page": wagtail_pages(running),
        "FastAPI and SQLAlchemy, 1 row": one,
        "FastAPI and SQLAlchemy, 20 rows": twenty,
        "A bare loop over 200 Django objects": django_loop(),
    }

    def recorded(render):
        recording = Recording(site.config, route, {})
        with recording.active():
            render()
        return isinstance(site.link.run(recording.dependencies(lease)), Dependencies)

    def plain(render):
        return render() or True

    def cold(render):
        cache.clear()
        return plain(render)

    for render in (render for renders in loads.values() for render in renders):
        recorded(render)  # which hooks the classes
    hooked = [o for o in gc.get_objects() if issubclass(type(o), type) and _has_column_hook(o)]
    sides = [partial(without_column_hooks, hooked), nullcontext]
    print(f"{'':38}{'':18}{'without':>10}{'column tracking adds':>21}")
    for name, renders in loads.items():
        ways = {"recorded": recorded, "not recorded": plain}
        ways |= {"its cache empty": cold} if name == "A Wagtail page" else {}
        for label, (bare, added) in _compare(sides, ways, renders, rounds).items():
            print(f"{name:38}{label:18}{bare:7.2f} ms{added:10.2f} ms{added / bare:8.1%}", flush=True)


def _has_column_hook(kind):
    return vars(kind).get("__getattribute__") is columns._getattribute


def _compare(sides, ways, renders, rounds):
    """For each way, the milliseconds of the first side and what the second adds: means of medians."""
    pairs = {(label, render): [] for label in ways for render in renders}
    for turn in range(rounds * 10 // len(renders)):
        for (label, render), timed in pairs.items():
            took = {
                side: _time(side, partial(ways[label], render)) for side in sides[:: 1 if turn % 2 else -1]
            }
            timed.append((took[sides[0]], took[sides[1]] - took[sides[0]]))
    return {
        label: [mean(median(pair[n] for pair in pairs[label, render]) for render in renders) for n in (0, 1)]
        for label in ways
    }


def _time(side, render):
    with side():
        # Changing a class makes Python forget what it had learnt of it. The shapes may be new too.
        assert any(render() for _ in range(20))
        began = time.thread_time()
        render()
        return 1000 * (time.thread_time() - began)


def precision(running, edits):
    names = ("changed", "dropped", "whole_table")
    totals = dict.fromkeys(names, 0)
    print(f"{'':32}{'changed':>9}{'dropped':>9}{'by table':>9}{'stale':>9}")
    for edit in running.try_edits(edits):
        figures = "".join(f"{edit[name]:9}" for name in names)
        print(f"{edit['edit']:32}{figures}{len(edit['stale']):9}", flush=True)
        totals = {name: totals[name] + edit[name] for name in names}
    print(f"{f'all, on {len(running.urls)} pages':32}" + "".join(f"{total:9}" for total in totals.values()))
    print(f"{totals['dropped'] / totals['changed']:.2f} pages are dropped for each that changed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", nargs="?", choices=["overhead", "precision"], help="default: both")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with (
        Postgres() as postgres,
        Redis() as redis,
        TemporaryDirectory() as folder,
        magazine(folder, postgres.url(), redis.url()) as (running, edits),
    ):
        if options.measure != "precision":
            running.visit_all()  # which makes the images' renditions
            overhead(running, options.rounds)
        if options.measure != "overhead":
            precision(running, edits)


if __name__ == "__main__":
    main()
