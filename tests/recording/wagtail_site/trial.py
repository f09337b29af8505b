"""Runs the magazine behind the cache with the map that `unstale init` writes, and edits it.

    python -m tests.recording.wagtail_site.trial FOLDER DATABASE_URL REDIS_URL

It prints, as JSON, what falsifying values did to the pages, what a stranger got, and what each edit did
to the cache.
"""

import json
import logging
import re
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import httpx
import pytest
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.db import connection

from tests.harness import HOST, Site, patient
from tests.patience import wait_for_the_worker
from tests.recording.reading import recorded
from unstale import capture
from unstale.cli.first_map import first_map
from unstale.demo.programs import postgres_folder
from unstale.recording.shapes import read_shapes
from unstale.store import survey
from unstale.wsgi import CacheMiddleware

from .falsifying import falsified
from .setup import start_django


class Magazine:
    def __init__(self, site, urls):
        self.site, self.urls = site, urls
        self.app = get_wsgi_application()
        cached = CacheMiddleware(self.app, config=site.config, redis_url=patient(site.redis_url))
        self._direct, self._cached = (
            httpx.Client(transport=httpx.WSGITransport(app), base_url=f"http://{HOST}")
            for app in (self.app, cached)
        )

    def visit(self, url):
        """What a visitor gets, once the page has settled in the cache or has proved unstorable."""
        for _ in range(20):
            response = _get(self._cached, url)
            status = response.headers["cache-status"]
            if not re.search("learning|writes|overtaken|new-url", status):
                return _content(response), status
        raise AssertionError(f"{url} does not settle: {status}")

    def visit_all(self):
        while True:
            seen = {url: self.visit(url) for url in self.urls}
            self.site.sync()  # a render that makes a rendition may drop other pages
            storable = [url for url, (_, status) in seen.items() if "detail=" not in status]
            if self.site.cached(*storable) == storable:
                return seen

    def render(self, url):
        """The page with no cache of any kind, and the tables that it read."""
        tables = set()

        def note(execute, sql, *rest):
            tables.update(re.findall(r'(?:FROM|JOIN) "(\w+)"', sql))
            return execute(sql, *rest)

        cache.clear()
        with connection.execute_wrapper(note):
            return _content(_get(self._direct, url)), tables

    def try_falsifying(self):
        """Renders each page with false values in the columns that it left unused, and then in the others."""
        route = self.site.config.routes[0]
        for url in self.urls:
            page, log = recorded(lambda url=url: self.render(url)[0])
            with falsified(log, unused=True) as values:
                same = repr(self.render(url)[0]) == page
            with falsified(log, unused=False), suppress(Exception):  # it may not even render
                noticed = True
                noticed = repr(self.render(url)[0]) != page
            doubts = [*log.doubts, *log.refusals, *["clock"] * read_shapes(log, route).from_clock]
            ignore = self.site.config.record.no_trigger
            doubts += [t for t in self.render(url)[1] if any(fnmatchcase(t, entry) for entry in ignore)]
            yield {"url": url, "values": len(values), "same": same, "noticed": noticed, "doubts": doubts}

    def try_a_stranger(self):
        """Asks for each stored page with a click id, and with headers that no visitor has sent before."""
        headers = {"user-agent": "Mozilla/5.0", "accept": "text/html", "referer": "https://search.test/"}
        for url in self.site.cached(*self.urls):
            self._cached.cookies.clear()
            response = self._cached.get(httpx.URL(url).copy_add_param("gclid", "abc"), headers=headers)
            yield {"url": url, "status": response.status_code, "cache": response.headers["cache-status"]}

    def shortest_life(self, urls):
        copies = (copy for url in urls for copy in self.site.copies(url))
        return min(self.site.link.run(survey.seconds_left(copy)) for copy in copies)

    def checksums(self, tables):
        each = (f"select '{t}', sum(hashtext(t::text)) from {t} t" for t in tables)
        return set(self.site.execute(" union all ".join(each)))

    def try_edits(self, edits):
        self.visit_all()
        fresh = {url: self.render(url) for url in self.urls}
        for name, edit in edits.items():
            held, before = self.site.cached(*self.urls), fresh
            life = self.shortest_life(held)
            read = set().union(*(tables for _, tables in before.values()))
            checksums = self.checksums(read)
            if callable(edit):
                edit()
            else:
                psql = [postgres_folder() / "psql", "--no-psqlrc", self.site.database_url, "--command", edit]
                subprocess.run(psql, check=True, stdout=subprocess.DEVNULL)
            self.site.sync()
            written = {table for table, _ in self.checksums(read) - checksums}
            kept = self.site.cached(*held)
            # One that is not stored comes from the site, with whatever Django's cache holds.
            seen = {url: page for url, (page, status) in self.visit_all().items() if "detail=" not in status}
            # A page that reads none of the tables whose contents changed is as it was.
            fresh = before | {url: self.render(url) for url in self.urls if before[url][1] & written}
            changed = {url for url in held if before[url][0] != fresh[url][0]}
            # What was kept is known from before any visit, so no check can have healed it.
            stale = changed.intersection(kept).union(url for url in seen if seen[url] != fresh[url][0])
            yield {
                "edit": name,
                "cached": len(held),
                "shortest_life": life,
                "changed": len(changed),
                "dropped": len(held) - len(kept),
                "whole_table": sum(bool(before[url][1] & written) for url in held),
                "stale": sorted(stale),
            }


def _get(client, url):
    client.cookies.clear()  # each visitor is new
    return client.get(url)


def _content(response):
    text = re.sub(r'(?<=name="csrfmiddlewaretoken" value=")\w{64}', "", response.text)
    return response.status_code, response.headers.get("location"), text


@contextmanager
def magazine(folder, database_url, redis_url):
    start_django(database_url, folder)
    logging.getLogger("django.request").setLevel(logging.ERROR)
    from . import content

    content.create()
    with closing(Site(Path(folder), database_url, redis_url)) as site, capture.connect(database_url) as conn:
        conn.execute("analyze")
        # Otherwise a page's life could end, and its new render would hide a change that had missed it.
        site.use_map(first_map(conn).replace("record = true", 'record = true\naccept = ["unseen"]'))
        site.install()
        site.start_worker()
        yield Magazine(site, content.urls()), content.EDITS


if __name__ == "__main__":
    wait_for_the_worker(pytest.MonkeyPatch())
    with magazine(*sys.argv[1:4]) as (running, edits):
        running.visit_all()
        strangers = list(running.try_a_stranger())
        print(json.dumps([list(running.try_falsifying()), strangers, list(running.try_edits(edits))]))
