"""Visitors, in processes of their own. They call the real readers with no HTTP in between."""

import asyncio
import logging
import multiprocessing
import os
import random
import re
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import psycopg

from tests.chaos.blog import TARGETS, parse, queries_of
from tests.chaos.checker import Read
from unstale import asgi, wsgi
from unstale.fragments import Fragments

VISITORS = 6  # in each process
RELOADS = 20  # a visitor stays on a page for up to this many hits
PAUSE = 0.01  # seconds after a render. Renders are dear, and must not starve the recovery from a fault
HOST = "site.test"

renders = ContextVar("renders")  # those of this request, each as its body and what it read from


class Down(Exception):
    """The site could not reach its database."""


class Site:
    """Renders from the primary or the replica, and sometimes dawdles after its queries."""

    def __init__(self, urls, seed):
        self._urls, self._random = urls, random.Random(seed)
        self._idle = {source: [] for source in urls}
        self._replica_back = 0.0

    def wsgi(self, environ, start_response):
        status, body = self._render(environ["PATH_INFO"], environ["QUERY_STRING"])
        start_response(f"{status} -", [("content-type", "text/plain")])
        return [body]

    async def asgi(self, scope, _receive, send):
        status, body = await asyncio.to_thread(self._render, scope["path"], scope["query_string"].decode())
        headers = [(b"content-type", b"text/plain")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _render(self, path, query):
        try:
            text = self.text(f"{path}?{query}" if query else path)
        except Down:
            return 503, b""
        return 404 if text.startswith("[]") else 200, text.encode()

    def text(self, target):
        on_replica = self._random.random() < 0.3 and time.monotonic() > self._replica_back
        source = "replica" if on_replica else "primary"
        try:
            parts = self._select(source, queries_of(target), parse(target)[2] or "1")
        except psycopg.Error:
            if on_replica:
                self._replica_back = time.monotonic() + 0.3
                return self.text(target)
            raise Down from None
        text = "\n".join(parts)
        renders.get([]).append((text, source))
        if self._random.random() < 0.06:
            time.sleep(self._random.expovariate(1 / 0.12))
        return text

    def _select(self, source, queries, value):
        try:
            conn = self._idle[source].pop()
        except IndexError:
            conn = psycopg.connect(self._urls[source], autocommit=True, options="-c statement_timeout=1s")
        try:
            parts = [repr(conn.execute(re.sub(r":\w+", "%s", sql), [value]).fetchall()) for sql in queries]
        except psycopg.Error:
            conn.close()
            raise
        self._idle[source].append(conn)
        return parts


class Visitors:
    """Most requests go to the site with the current map, and a few to one that a deploy left behind."""

    def __init__(self, settings, seed):
        self._settings, self._random = settings, random.Random(seed)
        self._site = Site(settings.database_urls, seed)
        self._reads = []

    def run(self, interface):
        logging.disable()
        settings = self._settings
        module, app = (wsgi, self._site.wsgi) if interface == "wsgi" else (asgi, self._site.asgi)
        self._apps = [
            module.CacheMiddleware(app, config=path, redis_url=settings.redis_url) for path in settings.maps
        ]
        self._fragments = [Fragments(config=path, redis_url=settings.redis_url) for path in settings.maps]
        threading.excepthook = lambda failure: settings.reads.put(repr(failure.exc_value))
        if interface == "wsgi":
            tasks = [self._serve_origin, *[self._visit_wsgi] * VISITORS]
        else:
            tasks = [lambda: asyncio.run(self._visit_asgi_together())]
        for task in tasks:
            threading.Thread(target=task, daemon=True).start()
        while multiprocessing.parent_process().is_alive():
            time.sleep(0.1)
            settings.reads.put([self._reads.pop() for _ in range(len(self._reads))])

    def _choose(self):
        edition = self._settings.edition.value ^ (self._random.random() < 0.02)
        return edition, self._random.choice(TARGETS)

    def _note(self, target, text, began):
        """True for a hit. A spot check renders more than once, so the text says which render was sent."""
        sources = {source for rendered, source in renders.get() if rendered == text}
        source = "replica" if "replica" in sources else "primary" if sources else "cache"
        self._reads.append(Read(target, text.split("\n"), began, time.monotonic(), source))
        return source == "cache"

    def _visit_wsgi(self):
        while True:
            edition, target = self._choose()
            for _ in range(RELOADS):
                renders.set([])
                began = time.monotonic()
                with suppress(Down):
                    if "fragment" in target:
                        text = self._fragments[edition].get_or_render(
                            target, partial(self._site.text, target)
                        )
                    else:
                        text = _call_wsgi(self._apps[edition], target)
                    if self._note(target, text, began):
                        continue
                time.sleep(PAUSE)
                break

    async def _visit_asgi_together(self):
        await asyncio.gather(*(self._visit_asgi() for _ in range(VISITORS)))

    async def _visit_asgi(self):
        while True:
            edition, target = self._choose()
            for _ in range(RELOADS):
                renders.set([])
                began = time.monotonic()
                with suppress(Down):
                    if "fragment" in target:
                        render = partial(asyncio.to_thread, self._site.text, target)
                        text = await self._fragments[edition].aget_or_render(target, render)
                    else:
                        text = await _call_asgi(self._apps[edition], target)
                    if self._note(target, text, began):
                        continue
                await asyncio.sleep(PAUSE)
                break

    def _serve_origin(self):
        """For the workers' re-renders."""

        class Server(ThreadingMixIn, WSGIServer):
            daemon_threads = True

        class Handler(WSGIRequestHandler):
            def log_message(self, *_):
                pass

            def handle(self):
                with suppress(ConnectionError):  # the worker was killed
                    super().handle()

        def app(environ, start_response):
            return self._apps[self._settings.edition.value](environ, start_response)

        make_server("127.0.0.1", self._settings.origin_port, app, Server, Handler).serve_forever()


def visit(settings, interface, seed):
    os.setsid()  # Ctrl-C is for the run, which stops its readers itself
    os.environ["UNSTALE_RELEASE"] = (
        "chaos"  # or it is a digest of the checkout, which may be edited meanwhile
    )
    settings.reads.cancel_join_thread()
    Visitors(settings, seed).run(interface)


def _call_wsgi(app, target):
    path, _, query = target.partition("?")
    environ = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "HTTP_HOST": HOST,
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.url_scheme": "http",
    }
    statuses = []
    body = b"".join(app(environ, lambda status, *_: statuses.append(status)))
    return _text(int(statuses[0][:3]), body)


async def _call_asgi(app, target):
    path, _, query = target.partition("?")
    scope = {
        "type": "http",
        "method": "GET",
        "scheme": "http",
        "http_version": "1.1",
        "path": path,
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(b"host", HOST.encode())],
        "client": ("127.0.0.1", 1),
    }
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, asyncio.Future, send)
    return _text(sent[0]["status"], b"".join(message["body"] for message in sent[1:]))


def _text(status, body):
    if status == 503:
        raise Down
    return body.decode()
