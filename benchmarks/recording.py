"""What recording costs a render of the tests' Wagtail site, and how many pages it drops.

python -m benchmarks.recording overhead
python -m benchmarks.recording precision
"""

import argparse
import time
from statistics import median
from tempfile import TemporaryDirectory

from django.core.cache import cache
from django.db import connection
from django.test import RequestFactory
from django.test.utils import CaptureQueriesContext

from tests.harness import HOST
from tests.recording.wagtail_site.trial import magazine
from unstale.demo.servers import Postgres, Redis
from unstale.recording import Dependencies, Recording
from unstale.store import pages
from unstale.store.keys import Address


def overhead(running, rounds):
    """By the CPU time of the rendering thread, which other work on the machine hardly moves."""
    site = running.site
    urls = running.urls[::3]
    for url in urls:
        running.visit(url)
    site.sync()
    route = site.config.routes[0]
    lease = site.link.run(pages.lease(Address(route, HOST, "/never-stored"), exclusive=False))

    def plain(environ):
        running.app(environ, lambda *_: None).close()

    def cold(environ):
        cache.clear()
        plain(environ)

    def recorded(environ):
        recording = Recording(site.config, route, {})
        with recording.active():
            plain(environ)
        found = site.link.run(recording.dependencies(lease))
        assert isinstance(found, Dependencies), found

    # `cold` leaves Django's cache as warm as this page needs it, for the `plain` that follows.
    ways = {"the site, its cache empty": cold, "the site, its cache warm": plain, "recorded": recorded}
    seconds = {(name, url): [] for name in ways for url in urls}
    for _ in range(rounds):
        for url in urls:
            cold(_environ(url))  # so that no way is the first to meet this page's code
            for name, render in ways.items():
                environ, began = _environ(url), time.thread_time()
                render(environ)
                seconds[name, url].append(time.thread_time() - began)
    mean = {name: sum(median(seconds[name, url]) for url in urls) / len(urls) for name in ways}
    statements = dict.fromkeys(ways, 0)
    for url in urls:
        for name, render in ways.items():
            with CaptureQueriesContext(connection) as ran:
                render(_environ(url))
                statements[name] += len(ran) / len(urls)
    print(f"{'':28}{'CPU a render':>14}{'statements':>12}{'recording adds':>16}")
    for name in ways:
        added = "" if name == "recorded" else f"{mean['recorded'] / mean[name] - 1:.1%}"
        print(f"{name:28}{mean[name] * 1000:11.2f} ms{statements[name]:12.1f}{added:>16}")


def _environ(url):
    return RequestFactory().get(url, headers={"host": HOST}).environ


def precision(running, edits):
    columns = ("changed", "dropped", "whole_table")
    totals = dict.fromkeys(columns, 0)
    print(f"{'':32}{'changed':>9}{'dropped':>9}{'by table':>9}{'stale':>9}")
    for edit in running.try_edits(edits):
        figures = "".join(f"{edit[column]:9}" for column in columns)
        print(f"{edit['edit']:32}{figures}{len(edit['stale']):9}", flush=True)
        totals = {column: totals[column] + edit[column] for column in columns}
    print(f"{f'all, on {len(running.urls)} pages':32}" + "".join(f"{total:9}" for total in totals.values()))
    print(f"Recording drops {totals['dropped'] / totals['whole_table']:.0%} of what whole tables would.")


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
            overhead(running, options.rounds)
        if options.measure != "overhead":
            precision(running, edits)


if __name__ == "__main__":
    main()
