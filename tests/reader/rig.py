"""A scripted site behind each of the three readers, on real servers, with no database."""

import asyncio
import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import NamedTuple

import uvicorn
from werkzeug.serving import make_server

from tests.harness import HOST, patient
from tests.waiting import eventually
from unstale import asgi, wsgi
from unstale.config import parse_map
from unstale.proxy import Forwarder, Proxy
from unstale.store.keys import plan_id
from unstale.store.link import Link
from unstale.store.operation import SHARDS, Call
from unstale.store.plans import RoutePlan
from unstale.store.session import Session
from unstale.tags import Part, Recipe, tag

RULE = "bySlug"
ROUTES = """
routes."/" = { reads = [] }
routes."/posts/{slug}" = { reads = [] }
routes."/search" = { reads = [], query = { slug = "all" } }
routes."/themed/{slug}" = { reads = [], vary = ["X-Device", "X-Api-Key"], vary_cookies = ["theme"] }
routes."/warm/{slug}" = { reads = [], on_change = "render", vary_cookies = ["theme"] }
routes."/recorded/{slug}" = { record = true }
"""


class Seen(NamedTuple):
    """A request as the site got it."""

    method: str
    scheme: str
    path: str
    query: str
    headers: dict
    client: str
    body: bytes


def page(body="a page", status=200, **headers):
    """A body may be an iterator of bytes, which is sent part by part."""
    fields = {"content-type": "text/html"} | {name.replace("_", "-"): v for name, v in headers.items()}
    if isinstance(body, str):
        body = body.encode()
        fields.setdefault("content-length", str(len(body)))
    return status, list(fields.items()), body


class Site:
    def __init__(self):
        self.seen = []
        self.version = 1
        self.respond = lambda seen: page(f"{seen.path} v{self.version}")

    def _answer(self, seen):
        self.seen.append(seen)
        return self.respond(seen)

    def wsgi(self, environ, start_response):
        headers = {k[5:].lower().replace("_", "-"): v for k, v in environ.items() if k.startswith("HTTP_")}
        length = int(environ.get("CONTENT_LENGTH") or 0)
        status, headers, body = self._answer(
            Seen(
                environ["REQUEST_METHOD"],
                environ["wsgi.url_scheme"],
                environ["PATH_INFO"].encode("latin-1").decode(errors="replace"),
                environ["QUERY_STRING"],
                headers,
                environ["REMOTE_ADDR"],
                environ["wsgi.input"].read(length) if length else b"",
            )
        )
        start_response(f"{status} Scripted", headers)
        return [body] if isinstance(body, bytes) else body

    async def asgi(self, scope, receive, send):
        content, more = b"", True
        while more:
            message = await receive()
            content, more = content + message.get("body", b""), message.get("more_body")
        headers = dict(asgi.decode_headers(scope["headers"]))
        query, client = scope["query_string"].decode(), scope["client"][0]
        seen = Seen(scope["method"], scope["scheme"], scope["path"], query, headers, client, content)
        status, headers, body = await in_thread(self._answer, seen)
        await send({"type": "http.response.start", "status": status, "headers": asgi.encode_headers(headers)})
        if not isinstance(body, bytes):
            gone = asyncio.create_task(receive())
            try:
                while not gone.done() and (part := await in_thread(next, body, None)) is not None:
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            finally:
                gone.cancel()
            body = b""
        await send({"type": "http.response.body", "body": body})


async def in_thread(function, *arguments):
    """A thread of its own: tests hold more renders at once than the loop's pool has threads."""
    pool = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)
    finally:
        pool.shutdown(wait=False)


class AsgiServer:
    """Serves whatever `app` is now, so that tests can share it."""

    def __enter__(self):
        async def current(scope, receive, send):
            await self.app(scope, receive, send)

        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        options = {"lifespan": "off", "proxy_headers": False, "log_config": None, "ws": "wsproto"}
        self._server = uvicorn.Server(uvicorn.Config(current, timeout_graceful_shutdown=1, **options))

        async def serve():
            self._loop = asyncio.get_running_loop()
            await self._server.serve([listener])

        self._thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()


class WsgiServer:
    def __enter__(self):
        self._server = make_server("127.0.0.1", 0, lambda *call: self.app(*call), threaded=True)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()


@dataclass
class Response:
    status: int
    headers: object
    content: bytes

    @property
    def text(self):
        zipped = self.content and self.headers["content-encoding"] == "gzip"
        return (gzip.decompress(self.content) if zipped else self.content).decode()

    @property
    def cache(self):
        """One of "hit", "miss", and the reason why it was not stored."""
        status = self.headers["cache-status"].removeprefix("unstale; ").removeprefix("fwd=")
        return status.partition("detail=")[2] or status.partition(";")[0]


@contextmanager
def opened(port, target, method="GET", body=None, source="127.0.0.1", **headers):
    """Sends the target exactly as it is spelled."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60, source_address=(source, 0))
    try:
        fields = {"host": HOST} | {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, target, body, fields)
        with connection.getresponse() as response:
            yield response
    finally:
        connection.close()


def fetch(port, target, method="GET", body=None, **headers):
    with opened(port, target, method, body, **headers) as response:
        return Response(response.status, response.headers, response.read())


class Rig:
    """It plays the worker's part itself: every page carries one tag, made from its slug."""

    def __init__(self, kind, servers, redis_url, cleanup):
        self.kind, self.site, self.redis_url = kind, Site(), patient(redis_url)
        self.front = servers["wsgi" if kind == "wsgi" else "asgi"]
        self.origin = servers["origin"] if kind == "proxy" else self.front
        self.port, self._cleanup = self.front.port, cleanup
        self.link = Link(self.redis_url, "unstale", cooldown=0)
        self.session = Session(self.link, self.link.perform(SHARDS)[0], "db", None)
        self.restart()
        plan = RoutePlan(recipes=(Recipe(RULE, (Part("text", ("slug",)),)),))
        list(self.session.publish({plan_id(route.id): plan for route in self.config.routes}))
        self.session.confirm(self.session.now(), 600)

    def restart(self, settings="", redis_url=None):
        """A new reader, as in another process."""
        self.map_text = f'origin = "http://127.0.0.1:{self.origin.port}"\n{settings}\n{ROUTES}'
        self.config, redis_url = parse_map(self.map_text), redis_url or self.redis_url
        if self.kind == "proxy":
            self.origin.app = self.site.asgi
            forwarder = self.front.run(Forwarder(self.config).__aenter__())
            self._cleanup.callback(lambda: self.front.run(forwarder.__aexit__()))
            self.front.app = Proxy(forwarder, self.config, redis_url)
        else:
            driver = {"asgi": asgi, "wsgi": wsgi}[self.kind]
            app = getattr(self.site, self.kind)
            self.front.app = driver.CacheMiddleware(app, config=self.config, redis_url=redis_url)

    def get(self, target, method="GET", body=None, **headers):
        return fetch(self.port, target, method, body, **headers)

    def warm(self, target, **headers):
        self.get(target, **headers)
        response = self.get(target, **headers)
        assert response.cache == "hit"
        return response

    def change(self, slug):
        """Returns the names of the pages that went."""
        self.site.version += 1
        return [page.name for step in self.session.invalidate([tag(RULE, [slug])]) for page in step]

    def stored(self):
        keys = self.link.perform(Call(("KEYS", "unstale:{0}:*")))
        return sorted(key.decode().removeprefix("unstale:{0}:") for key in keys)
