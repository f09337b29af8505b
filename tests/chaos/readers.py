"""Visitors, in a process for each reader. They call a middleware directly, and the proxy over HTTP."""

import asyncio
import logging
import multiprocessing
import os
import random
import threading
import time
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection
from typing import NamedTuple

from tests.chaos.blog import PAGES, TARGETS
from tests.chaos.checker import Read
from tests.chaos.origin import serve_origin
from tests.chaos.patience import PATIENCE, insist, is_listening
from tests.chaos.people import PEOPLE, WEIGHTS
from tests.chaos.site import SOURCE_HEADER, Down, Site, renders
from tests.edge.servers import is_from_varnish
from unstale import asgi, wsgi
from unstale.fragments import Fragments
from unstale.reader.resume import Diverged

READERS = {"wsgi": 5, "asgi": 5, "proxy": 3}  # with how many visitors each has
READERS_WITH_EDGE = {"wsgi": 2, "asgi": 2, "varnish": 4}  # Varnish is before the proxies
RELOADS = 20  # a visitor stays on a page for up to this many hits
PAUSE = 0.01  # seconds after a render. Renders are dear, and must not starve the recovery from a fault
HOST = "site.test"
# The proxy has no agent, so it caches only declared routes, and has a copy for each kind of visitor.
PROXIED = PAGES[::3]
# Nor can it tell releases apart, so deploys leave its site alone.
PROXIED_RELEASE = "proxied"
# A stream that meets a new lookup is rendered again, and is broken off if its rows have changed meanwhile.
NO_PAGE = (Down, Diverged)


class Host(NamedTuple):
    """Where a request lands."""

    edition: int
    release: str


class Visitors:
    """Most requests go to a reader with the current map, and a few to one that a deploy left behind."""

    def __init__(self, settings, reader, seed):
        self._settings, self._reader, self._random = settings, reader, random.Random(seed)
        self._site = Site(settings.database_urls, settings.site, seed)
        self._caches, self._starting = {}, threading.Lock()
        self._reads = []
        self._is_proxied = reader in ("proxy", "varnish")

    def run(self):
        logging.disable()
        settings = self._settings
        threading.excepthook = lambda failure: settings.reads.put(repr(failure.exc_value))
        for task in self._tasks():
            threading.Thread(target=task, daemon=True).start()
        while multiprocessing.parent_process().is_alive():
            time.sleep(0.1)
            settings.reads.put([self._reads.pop() for _ in range(len(self._reads))])

    def _tasks(self):
        count = self._settings.readers[self._reader]
        if self._is_proxied:
            return [self._visit_proxy] * count
        if self._reader == "wsgi":
            return [self._serve_origin, *[partial(self._visit, self._read_wsgi, TARGETS)] * count]
        return [lambda: asyncio.run(self._visit_asgi_together(count))]

    def _caches_of(self, host):
        """Its middleware and its fragments. They take their release from the environment as they start."""
        with self._starting:
            if host not in self._caches:
                os.environ["UNSTALE_RELEASE"] = host.release
                module, app = (wsgi, self._site.wsgi) if self._reader == "wsgi" else (asgi, self._site.asgi)
                options = {"config": self._settings.maps[host.edition], "redis_url": self._settings.redis_url}
                middleware = module.CacheMiddleware(partial(app, host.release), **options)
                self._caches[host] = middleware, Fragments(**options)
            return self._caches[host]

    def _choose(self, targets):
        edition = self._settings.edition.value ^ (self._random.random() < 0.02)
        release = PROXIED_RELEASE if self._is_proxied else self._settings.site.pick_release()
        (visitor,) = self._random.choices(range(len(PEOPLE)), WEIGHTS)
        return Host(edition, release), self._random.choice(targets), visitor

    def _note(self, host, target, visitor, began, text, headers):
        """True for a hit."""
        rendered_by, *parts = text.split("\n")
        greeting = "" if "fragment" in target else parts.pop()
        label = headers.get("cache-status", "")
        if self._is_proxied:
            source = "cache" if "; hit" in label or "outage" in label else headers[SOURCE_HEADER]
        else:
            # A request may cost two renders, so the rows say which was sent.
            sources = {source for rows, source in renders.get() if rows == "\n".join(parts)}
            source = "replica" if "replica" in sources else "primary" if sources else "cache"
        ended, revalidated = time.monotonic(), "fwd=stale" in label
        read = Read(target, parts, began, ended, source, self._reader, visitor, greeting, revalidated)
        read = read._replace(from_edge=self._reader == "varnish" and is_from_varnish(headers))
        through_outage = "detail=outage" in label and self._site_has_failed_since(began)
        self._reads.append(
            read._replace(through_outage=through_outage, release=host.release, rendered_by=rendered_by)
        )
        return source == "cache"

    def _site_has_failed_since(self, moment):
        return moment <= self._settings.site.failed_until.value

    def _visit(self, read, targets):
        while True:
            host, target, visitor = self._choose(targets)
            for _ in range(RELOADS):
                if self._reader == "varnish":  # it would be asked as often as the machine allows
                    time.sleep(PAUSE / 2)
                renders.set([])
                began = time.monotonic()
                with suppress(*NO_PAGE):
                    if self._note(host, target, visitor, began, *read(host, target, PEOPLE[visitor])):
                        continue
                time.sleep(PAUSE)
                break

    def _read_wsgi(self, host, target, person):
        middleware, fragments = self._caches_of(host)
        if "fragment" in target:
            return fragments.get_or_render(target, partial(self._site.fragment, host.release, target)), {}
        return _call_wsgi(middleware, target, person)

    def _visit_proxy(self):
        ports = self._settings.varnish_ports or self._settings.proxy_ports
        for port in (*self._settings.proxy_ports, self._settings.origin_port):
            insist(partial(is_listening, port))
        connections = [HTTPConnection("127.0.0.1", port, timeout=PATIENCE) for port in ports]
        self._visit(partial(self._read_proxy, connections), PROXIED)

    def _read_proxy(self, connections, host, target, person):
        began = time.monotonic()
        status, headers, body = _call_proxy(connections[host.edition], target, person)
        if status == 502 and self._site_has_failed_since(began):
            raise Down
        return _page(status, headers, body)

    async def _visit_asgi_together(self, count):
        await asyncio.gather(*(self._visit_asgi() for _ in range(count)))

    async def _visit_asgi(self):
        while True:
            host, target, visitor = self._choose(TARGETS)
            for _ in range(RELOADS):
                renders.set([])
                began = time.monotonic()
                with suppress(*NO_PAGE):
                    response = await self._read_asgi(host, target, PEOPLE[visitor])
                    if self._note(host, target, visitor, began, *response):
                        continue
                await asyncio.sleep(PAUSE)
                break

    async def _read_asgi(self, host, target, person):
        middleware, fragments = self._caches_of(host)
        if "fragment" in target:
            render = partial(asyncio.to_thread, self._site.fragment, host.release, target)
            return await fragments.aget_or_render(target, render), {}
        return await _call_asgi(middleware, target, person)

    def _serve_origin(self):
        settings = self._settings

        def middleware(*request):
            host = Host(settings.edition.value, settings.site.pick_release())
            return self._caches_of(host)[0](*request)

        serve_origin(settings, middleware, partial(self._site.wsgi, PROXIED_RELEASE), settings.reads.put)


def visit(settings, reader, seed):
    os.setsid()  # Ctrl-C is for the run, which stops its readers itself
    settings.reads.cancel_join_thread()
    Visitors(settings, reader, seed).run()


def _call_wsgi(app, target, person):
    path, _, query = person.target(target).partition("?")
    environ = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "HTTP_HOST": HOST,
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.url_scheme": "http",
        **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in person.all_headers.items()},
    }
    heads = []
    body = b"".join(app(environ, lambda *head: heads.append(head)))
    return _page(int(heads[0][0][:3]), dict(heads[0][1]), body)


async def _call_asgi(app, target, person):
    path, _, query = person.target(target).partition("?")
    headers = {"host": HOST} | person.all_headers
    scope = {
        "type": "http",
        "method": "GET",
        "scheme": "http",
        "http_version": "1.1",
        "path": path,
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "client": ("127.0.0.1", 1),
    }
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, asyncio.Future, send)
    headers = {name.decode(): value.decode() for name, value in sent[0]["headers"]}
    return _page(sent[0]["status"], headers, b"".join(message["body"] for message in sent[1:]))


def _call_proxy(connection, target, person):
    try:
        connection.request("GET", person.target(target), headers={"host": HOST} | person.all_headers)
        response = connection.getresponse()
    except ConnectionError:  # the proxy closes a connection that has been idle
        connection.close()
        raise Down from None
    return response.status, response.headers, response.read()


def _page(status, headers, body):
    if status == 503:
        raise Down
    if status not in (200, 404):
        raise ValueError(f"status {status}: {body[:200]!r}")
    return body.decode(), headers
