"""A scripted site behind each of the three readers, on real servers, with no database."""

import asyncio
import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import NamedTuple

import uvicorn
from starlette.requests import Request as StarletteRequest
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request as WerkzeugRequest

from tests.harness import HOST, patient
from tests.waiting import eventually
from unstale import asgi, wsgi
from unstale.config import parse_map
from unstale.proxy import Forwarder, Proxy
from unstale.recording.python.request.containers import watcher_of
from unstale.recording.python.request.watcher import parsing
from unstale.store import inbox, survey
from unstale.store.drops import Cause
from unstale.store.keys import Address, plan_id
from unstale.store.link import Link
from unstale.store.operation import SHARDS, Call, Unavailable
from unstale.store.plans import RoutePlan
from unstale.store.session import Outdated, Session
from unstale.tags import Part, Recipe, tag

RULE = "bySlug"
ROUTES = """
routes."/" = { reads = [] }
routes."/posts/{slug}" = { reads = [] }
routes."/search" = { reads = [], query = { slug = "all" } }
routes."/themed/{slug}" = { reads = [], vary = ["X-Device", "X-Api-Key"], vary_cookies = ["theme"] }
routes."/deleted/{slug}" = { reads = [], on_change = "delete" }
routes."/kept/{slug}" = { reads = [], ttl = "1h", accept = ["unseen", "private"] }
routes."/late/{slug}" = { reads = [], ttl = "10m", accept = ["late-changes"] }
routes."/dated/{slug}" = { reads = [], ignore_text = ['<time>[^<]*</time>', 'id=\\w+'] }
routes."/recorded/{slug}" = { record = true }
"""

BROWSER = {
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "accept_encoding": "gzip, deflate, br, zstd",
    "accept_language": "en-GB,en;q=0.9",
    "priority": "u=0, i",
    "sec_ch_ua": '"Chromium";v="141", "Not?A_Brand";v="8"',
    "sec_ch_ua_mobile": "?0",
    "sec_ch_ua_platform": '"Linux"',
    "sec_fetch_dest": "document",
    "sec_fetch_mode": "navigate",
    "sec_fetch_site": "none",
    "sec_fetch_user": "?1",
    "upgrade_insecure_requests": "1",
    "user_agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/141.0.0.0 Safari/537.36",
}
IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148"
ANDROID = "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/141.0.0.0 Mobile Safari/537.36"
CRAWLER = "Mozilla/5.0 (compatible; Googlebot/2.1)"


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


class Asked:
    """What `respond` is given. Under a middleware, what it uses of this is what the render has read.

    `header`, `cookie` and `parameter` look up one name, through Werkzeug or Starlette. `headers` and `query`
    are reads of the whole, and `client` is one of the address.
    """

    def __init__(self, seen, headers, request, watcher):
        self.method, self.scheme, self.path, self.body = seen.method, seen.scheme, seen.path, seen.body
        self._headers, self._request, self._watcher = headers, request, watcher
        self._is_wsgi = isinstance(request, WerkzeugRequest)

    def read_all_headers(self):
        if self._watcher:
            self._watcher.all_headers()

    @property
    def headers(self):
        self.read_all_headers()
        return self._headers

    @property
    def query(self):
        if self._is_wsgi:
            return self._request.environ["QUERY_STRING"]
        return self._request.scope["query_string"].decode()

    @property
    def client(self):
        return str(self._request.environ["REMOTE_ADDR"] if self._is_wsgi else self._request.client.host)

    def header(self, name):
        return self._request.headers.get(name)

    def cookie(self, name):
        return self._request.cookies.get(name)

    def parameter(self, name):
        return (self._request.args if self._is_wsgi else self._request.query_params).get(name)


class Site:
    def __init__(self):
        self.seen = []
        self.version = 1
        self.respond = lambda asked: page(f"{asked.path} v{self.version}")
        # So the middlewares presume as much as the proxy, which has no log. Otherwise only `respond` reads.
        self.reads_all_headers = True

    def _answer(self, seen, asked):
        self.seen.append(seen)
        if self.reads_all_headers:
            asked.read_all_headers()
        return self.respond(asked)

    def wsgi(self, environ, start_response):
        with parsing():  # the record is the test's, and no read of the render's
            fields = {k[5:].lower().replace("_", "-"): v for k, v in environ.items() if k.startswith("HTTP_")}
            length = int(environ.get("CONTENT_LENGTH") or 0)
            seen = Seen(
                environ["REQUEST_METHOD"],
                environ["wsgi.url_scheme"],
                environ["PATH_INFO"].encode("latin-1").decode(errors="replace"),
                environ["QUERY_STRING"],
                {name: str(value) for name, value in fields.items()},
                str(environ["REMOTE_ADDR"]),
                environ["wsgi.input"].read(length) if length else b"",
            )
            asked = Asked(seen, fields, WerkzeugRequest(environ, populate_request=False), watcher_of(environ))
        status, headers, body = self._answer(seen, asked)
        start_response(f"{status} Scripted", headers)
        return [body] if isinstance(body, bytes) else body

    async def asgi(self, scope, receive, send):
        content, more = b"", True
        while more:
            message = await receive()
            content, more = content + message.get("body", b""), message.get("more_body")
        with parsing():  # the record is the test's, and no read of the render's
            fields = dict(asgi.decode_headers(scope["headers"]))
            seen = Seen(
                scope["method"],
                scope["scheme"],
                scope["path"],
                scope["query_string"].decode(),
                {name: str(value) for name, value in fields.items()},
                str(scope["client"][0]),
                content,
            )
            asked = Asked(seen, fields, StarletteRequest(scope), watcher_of(scope["headers"]))
        status, headers, body = await in_thread(self._answer, seen, asked)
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
        return await asyncio.get_running_loop().run_in_executor(
            pool, copy_context().run, function, *arguments
        )
    finally:
        pool.shutdown(wait=False)


class AsgiServer:
    """Serves whatever `app` is now, so that tests can share it."""

    def __enter__(self):
        self.busy = set()

        async def current(scope, receive, send):
            self.busy.add(request := object())
            try:
                await self.app(scope, receive, send)
            finally:
                self.busy.remove(request)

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
        class Handler(WSGIRequestHandler):
            def run_wsgi(handler):
                self.busy.add(handler)
                try:
                    super().run_wsgi()
                finally:
                    self.busy.remove(handler)

        self.busy = set()
        self._server = make_server(
            "127.0.0.1", 0, lambda *call: self.app(*call), threaded=True, request_handler=Handler
        )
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
        """One of "hit", "miss", "stale" (a miss after a page's life), and why it was not stored."""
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
        self._worker_lock = threading.Lock()
        self.link = Link(self.redis_url, "unstale", cooldown=0)
        self.session = Session(self.link, self.link.perform(SHARDS)[0], "db", None)
        self.restart(publish=True)
        self.session.confirm(self.session.now(), 600)

    def restart(self, settings="", redis_url=None, *, publish=False):
        """A new reader, as in another process."""
        self.map_text = f'origin = "http://127.0.0.1:{self.origin.port}"\n{settings}\n{ROUTES}'
        self.config, redis_url = parse_map(self.map_text), redis_url or self.redis_url
        if publish:
            plan = RoutePlan(recipes=(Recipe(RULE, (Part("text", ("slug",)),)),))
            list(self.session.publish({plan_id(route.id): plan for route in self.config.routes}))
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

    def introduce(self, target, **headers):
        """The first request for a URL, after which the next one renders it from its key."""
        assert self.get(target, **headers).cache == "new-url"
        self.site.seen.clear()

    def warm(self, target, **headers):
        outcomes = []
        while (response := self.get(target, **headers)).cache != "hit":
            outcomes.append(response.cache)
            assert len(outcomes) < 6, outcomes
            self.settle()
        return response

    def change(self, slug):
        """Returns the names of the pages that went."""
        with self._worker_lock:
            self.site.version += 1
            outdated = Outdated.of(Cause("update", "public.posts"), RULE, [tag(RULE, [slug])])
            return [name for step in self.session.invalidate([outdated]) for name in step.names]

    def listen(self):
        """Answers `sync` from now on. Returns a list that gains the readers' notices."""
        notices, stop = [], threading.Event()

        def work():
            while not stop.is_set():
                for message in self.link.run(inbox.receive(0.02)):
                    if isinstance(message, inbox.Notice):
                        notices.append(message)
                    with self._worker_lock:
                        self.session.confirm(self.session.now(), 600)

        def until_redis_stops():
            with suppress(Unavailable):
                work()

        thread = threading.Thread(target=until_redis_stops, daemon=True)
        thread.start()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(stop.set)
        return notices

    def settle(self):
        """Waits for what a reader does after it has answered."""
        eventually(lambda: not self.front.busy)

    def address(self, target):
        return Address(self.config.match(target)[0], HOST, target)

    def seconds_left(self, target):
        return self.link.run(survey.seconds_left(self.address(target)))

    def stored(self):
        keys = self.link.perform(Call(("KEYS", "unstale:{0}:*")))
        return sorted(key.decode().removeprefix("unstale:{0}:") for key in keys)
