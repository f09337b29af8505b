"""Renders the blog's pages, through Werkzeug and Starlette, whose lookups the cache can see."""

import asyncio
import random
import re
import time
from contextvars import ContextVar

import psycopg
from starlette.requests import Request as StarletteRequest
from werkzeug.wrappers import Request as WerkzeugRequest

from tests.chaos.blog import parse, queries_of
from tests.chaos.hosting import UP
from tests.chaos.people import greeting, is_streamed

SOURCE_HEADER = "x-source"  # tells a visitor of the proxy which database was read

renders = ContextVar("renders")  # those of this request, each as its rows and what it read them from


class Down(Exception):
    """The site is failing, or could not reach its database."""


class Site:
    """Renders from the primary or the replica, and sometimes dawdles after its queries.

    The first line of each page and fragment is the release that rendered it.
    """

    def __init__(self, urls, state, seed):
        self._urls, self._state, self._random = urls, state, random.Random(seed)
        self._idle = {source: [] for source in urls}
        self._replica_back = 0.0

    def wsgi(self, release, environ, start_response):
        request = WerkzeugRequest(environ)
        status, headers, body = self._render(
            release, request.path, request.headers, request.cookies, request.args
        )
        start_response(f"{status} -", headers)
        return body

    async def asgi(self, release, scope, _receive, send):
        request = StarletteRequest(scope)
        status, headers, body = await asyncio.to_thread(
            self._render, release, scope["path"], request.headers, request.cookies, request.query_params
        )
        headers = [(name.encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for part in body:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    def _render(self, release, path, headers, cookies, parameters):
        target = f"{path}?page={parameters['page']}" if path.endswith("/top") else path
        try:
            text, source = self._rows(target)
        except Down:
            return 503, [("content-length", "0")], []

        def stream():
            yield f"{release}\n{text}\n".encode()
            yield greeting(target, text.split("\n"), headers, cookies, parameters).encode()

        status = 404 if text.startswith("[]") else 200
        head = [("content-type", "text/plain"), (SOURCE_HEADER, source)]
        if is_streamed(target):
            return status, head, stream()
        body = b"".join(stream())
        return status, [*head, ("content-length", str(len(body)))], [body]

    def fragment(self, release, target):
        return f"{release}\n{self._rows(target)[0]}"

    def _rows(self, target):
        if self._state.health.value != UP:
            raise Down
        on_replica = self._random.random() < 0.3 and time.monotonic() > self._replica_back
        source = "replica" if on_replica else "primary"
        try:
            parts = self._select(source, queries_of(target), parse(target)[2] or "1")
        except psycopg.Error:
            if on_replica:
                self._replica_back = time.monotonic() + 0.3
                return self._rows(target)
            raise Down from None
        text = "\n".join(parts)
        renders.get([]).append((text, source))
        if self._random.random() < 0.06:
            time.sleep(self._random.expovariate(1 / 0.12))
        return text, source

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
