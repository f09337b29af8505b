"""Visitors, in a process for each reader. They call a middleware directly, and the proxy over HTTP."""

import asyncio
import logging
import multiprocessing
import os
import random
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from tests.chaos.blog import PAGES, TARGETS
from tests.chaos.checker import Read
from tests.chaos.patience import PATIENCE, insist
from tests.chaos.people import PEOPLE, WEIGHTS
from tests.chaos.site import SOURCE_HEADER, Down, Site, renders
from unstale import asgi, wsgi
from unstale.fragments import Fragments
from unstale.reader.resume import Diverged

READERS = {"wsgi": 5, "asgi": 5, "proxy": 3}  # with how many visitors each has
RELOADS = 20  # a visitor stays on a page for up to this many hits
PAUSE = 0.01  # seconds after a render. Renders are dear, and must not starve the recovery from a fault
HOST = "site.test"
# The proxy has no agent, so it caches only declared routes, and has a copy for each kind of visitor.
PROXIED = PAGES[::3]
# A stream that meets a new lookup is rendered again, and is broken off if its rows have changed meanwhile.
NO_PAGE = (Down, Diverged)


class Visitors:
    """Most requests go to a reader with the current map, and a few to one that a deploy left behind."""

    def __init__(self, settings, reader, seed):
        self._settings, self._reader, self._random = settings, reader, random.Random(seed)
        self._site = Site(settings.database_urls, seed)
        self._reads = []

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
        settings, count = self._settings, READERS[self._reader]
        if self._reader == "proxy":
            return [self._visit_proxy] * count
        module, app = (wsgi, self._site.wsgi) if self._reader == "wsgi" else (asgi, self._site.asgi)
        self._apps = [
            module.CacheMiddleware(app, config=path, redis_url=settings.redis_url) for path in settings.maps
        ]
        self._fragments = [Fragments(config=path, redis_url=settings.redis_url) for path in settings.maps]
        if self._reader == "wsgi":
            return [self._serve_origin, *[partial(self._visit, self._read_wsgi, TARGETS)] * count]
        return [lambda: asyncio.run(self._visit_asgi_together(count))]

    def _choose(self, targets):
        edition = self._settings.edition.value ^ (self._random.random() < 0.02)
        (visitor,) = self._random.choices(range(len(PEOPLE)), WEIGHTS)
        return edition, self._random.choice(targets), visitor

    def _note(self, target, visitor, began, text, headers):
        """True for a hit."""
        parts = text.split("\n")
        greeting = "" if "fragment" in target else parts.pop()
        label = headers.get("cache-status", "")
        if self._reader == "proxy":
            source = "cache" if "; hit" in label or "outage" in label else headers[SOURCE_HEADER]
        else:
            # A request may cost two renders, so the rows say which was sent.
            sources = {source for rows, source in renders.get() if rows == "\n".join(parts)}
            source = "replica" if "replica" in sources else "primary" if sources else "cache"
        ended, revalidated = time.monotonic(), "fwd=stale" in label
        self._reads.append(
            Read(target, parts, began, ended, source, self._reader, visitor, greeting, revalidated)
        )
        return source == "cache"

    def _visit(self, read, targets):
        while True:
            edition, target, visitor = self._choose(targets)
            for _ in range(RELOADS):
                renders.set([])
                began = time.monotonic()
                with suppress(*NO_PAGE):
                    if self._note(target, visitor, began, *read(edition, target, PEOPLE[visitor])):
                        continue
                time.sleep(PAUSE)
                break

    def _read_wsgi(self, edition, target, person):
        if "fragment" in target:
            return self._fragments[edition].get_or_render(target, partial(self._site.text, target)), {}
        return _call_wsgi(self._apps[edition], target, person)

    def _visit_proxy(self):
        ports = self._settings.proxy_ports
        for port in (*ports, self._settings.origin_port):
            insist(partial(_is_listening, port))
        connections = [HTTPConnection("127.0.0.1", port, timeout=PATIENCE) for port in ports]
        self._visit(lambda edition, *request: _call_proxy(connections[edition], *request), PROXIED)

    async def _visit_asgi_together(self, count):
        await asyncio.gather(*(self._visit_asgi() for _ in range(count)))

    async def _visit_asgi(self):
        while True:
            edition, target, visitor = self._choose(TARGETS)
            for _ in range(RELOADS):
                renders.set([])
                began = time.monotonic()
                with suppress(*NO_PAGE):
                    response = await self._read_asgi(edition, target, PEOPLE[visitor])
                    if self._note(target, visitor, began, *response):
                        continue
                await asyncio.sleep(PAUSE)
                break

    async def _read_asgi(self, edition, target, person):
        if "fragment" in target:
            render = partial(asyncio.to_thread, self._site.text, target)
            return await self._fragments[edition].aget_or_render(target, render), {}
        return await _call_asgi(self._apps[edition], target, person)

    def _serve_origin(self):
        """A worker's order goes to a middleware. The proxies get the site itself, with no cache."""

        class Server(ThreadingMixIn, WSGIServer):
            daemon_threads = True
            request_queue_size = 100

        class Handler(WSGIRequestHandler):
            def log_message(self, *_):
                pass

            def handle(self):
                with suppress(ConnectionError):  # the worker was killed
                    super().handle()

        def app(environ, start_response):
            if "HTTP_UNSTALE_ORDER" in environ:
                return self._apps[self._settings.edition.value](environ, start_response)
            # This server sends no chunks, and gives a length only to a body of one part.
            return [b"".join(self._site.wsgi(environ, start_response))]

        make_server("127.0.0.1", self._settings.origin_port, app, Server, Handler).serve_forever()


def visit(settings, reader, seed):
    os.setsid()  # Ctrl-C is for the run, which stops its readers itself
    # With no name, the release is a digest of the checkout, which may be edited meanwhile.
    os.environ["UNSTALE_RELEASE"] = "chaos"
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
    return _page(response.status, response.headers, response.read())


def _page(status, headers, body):
    if status == 503:
        raise Down
    if status not in (200, 404):
        raise ValueError(f"status {status}: {body[:200]!r}")
    return body.decode(), headers


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
