"""A whole deployment for end-to-end tests: a database, a worker, and a site behind the middleware.

site = deploy("create table ...", '''routes."/posts/{id}".reads = ["select ... where id = :id"]''')
site.warm("/posts/1", "/posts/2")
site.write("update posts ...")
assert site.cached("/posts/1", "/posts/2") == ["/posts/2"]
"""

import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Thread
from urllib.parse import parse_qsl

import httpx
import psycopg

from tests.waiting import eventually
from unstale import capture
from unstale.asgi import CacheMiddleware
from unstale.config import load_map
from unstale.daemon.worker import Worker
from unstale.demo.servers import free_port
from unstale.store import inbox, pages, survey
from unstale.store.keys import Address, split_name
from unstale.store.link import Link

HOST = "site.test"


def patient(redis_url):
    """A loaded machine must not look like a dead Redis."""
    return f"{redis_url}{'&' if '?' in redis_url else '?'}socket_timeout=10&socket_connect_timeout=10"


def plain_get(url, **options):
    """With `verify`, httpx would load every certificate for each request, though none has TLS."""
    return httpx.get(url, verify=False, trust_env=False, timeout=60, **options)


def unstale_with(constants):
    """The start of a command line, for a process with such constants as {"rules.lookups.TIMEOUT": 30}."""
    lines = [
        f"import unstale.{name.rpartition('.')[0]}; unstale.{name} = {v!r}" for name, v in constants.items()
    ]
    return [sys.executable, "-c", "\n".join([*lines, "import unstale.__main__"])]


class Site:
    """Its pages are the results of the map's own queries. A path parameter that finds no row is a 404."""

    def __init__(self, folder, database_url, redis_url):
        self.path = folder / "unstale.toml"
        self.database_url = self.render_url = database_url
        self.redis_url = redis_url
        self.env = {}
        self.after_select = lambda: None
        self.renders = 0
        self.worker = None
        self._cleanup = ExitStack()
        self._loop = asyncio.new_event_loop()
        thread = Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._cleanup.callback(lambda: self._submit(self._loop.shutdown_asyncgens()).result())

    def use_map(self, text):
        """Restarts the site, though not the worker, with this map."""
        self.path.write_text(text, encoding="utf-8")
        self.config = load_map(self.path)
        self.link = Link(self.redis_url, self.config.name, timeout=10, cooldown=0)
        self.app = CacheMiddleware(self._app, config=self.config, redis_url=patient(self.redis_url))
        self._client = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url=f"http://{HOST}")

    def close(self):
        self.stop_worker()
        self._cleanup.close()

    # The database

    def execute(self, sql, params=None):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(sql, params)
            return cursor.fetchall() if cursor.description else None

    def write(self, sql, params=None):
        self.execute(sql, params)
        self.sync()

    def sync(self):
        assert self.link.run(inbox.wait_until_fresh(60)), self.worker and self.worker.readiness()

    def settle(self):
        """`sync` returns just before the batch commits. Only then are its rows gone and its report saved."""
        self.sync()
        self.sync()

    def install(self):
        with capture.connect(self.database_url) as connection:
            return capture.install(connection, self.config.name, capture.map_watches(connection, self.config))

    # The worker

    def start_worker(self, database_url=None):
        """On a thread. `daemon` runs one as a process."""
        self.worker = Worker(self.config, database_url or self.database_url, self.redis_url)
        self._running = ThreadPoolExecutor(1).submit(self.worker.run)
        worker, running = self.worker, self._running
        eventually(lambda: worker.readiness()[0] or (running.done() and running.result()), 90)
        self.sync()

    def stop_worker(self):
        if self.worker:
            self.worker.stop()
            self._running.result(60)
            self.worker = None

    def metric(self, name, **labels):
        return self.worker.metrics.registry.get_sample_value(f"unstale_{name}", labels) or 0

    # The commands

    def command(self, *arguments, **env):
        """Runs `unstale ...` to its end."""
        return subprocess.run(
            [sys.executable, "-m", "unstale", *arguments],
            env=self.environment(**env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    @contextmanager
    def daemon(self, *arguments, constants=None, **env):
        """Yields the process of `unstale run`, with `.url`, `.ready()` and `.log`."""
        port = free_port()
        log = self.path.with_name(f"worker-{port}.log")
        program = unstale_with(constants) if constants else [sys.executable, "-m", "unstale"]
        command = [*program, "run", "--listen", f"127.0.0.1:{port}", *arguments]
        with (
            log.open("w") as output,
            subprocess.Popen(command, env=self.environment(**env), stderr=output) as process,
        ):

            def ready():
                """The state if the worker is ready, "" if it is not, and None if it does not answer."""
                try:
                    response = plain_get(f"{process.url}/readyz")
                except httpx.TransportError:
                    return None
                return response.text.strip() if response.status_code == 200 else ""

            process.url, process.log, process.ready = f"http://127.0.0.1:{port}", log, ready
            try:
                yield process
            finally:
                process.kill()

    def environment(self, **env):
        ours = {
            "DATABASE_URL": self.database_url,
            "REDIS_URL": self.redis_url,
            "UNSTALE_CONFIG": str(self.path),
        }
        return os.environ | ours | self.env | env

    # The pages

    def request(self, target, **options):
        """Returns a future."""
        return self._submit(self._client.get(target, **options))

    def _submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def get(self, target, **options):
        return self.request(target, **options).result(60)

    def answer(self, target):
        """The end of one request's Cache-Status: "hit", "stored", or the reason why it was neither."""
        return self.get(target).headers["cache-status"].rpartition(" ")[2].removeprefix("detail=")

    def hit(self, target):
        return self.answer(target) == "hit"

    def warm(self, *targets):
        """Three requests do it, unless the worker met a migration's lock and has yet to try again."""
        for target in targets:
            eventually(lambda target=target: any(self.hit(target) for _ in range(4)))

    def cached(self, *targets):
        """Those that would be served from the cache. It renders nothing."""
        return [target for target in targets if any(self.link.run(pages.get(a)) for a in self.copies(target))]

    def copies(self, target):
        route = self.config.match(httpx.URL(target).path)[0]
        names = self.link.run(survey.list_copies(Address(route, HOST, target)))
        return [Address(route, *split_name(name)) for name in names]

    async def _app(self, scope, _receive, send):
        status, body = await asyncio.to_thread(self._render, scope["path"], scope["query_string"].decode())
        await send(
            {"type": "http.response.start", "status": status, "headers": [(b"content-type", b"text/plain")]}
        )
        await send({"type": "http.response.body", "body": body.encode()})

    def _render(self, path, query):
        self.renders += 1
        route, params = self.config.match(path)
        params = {**route.query, **dict(parse_qsl(query)), **params}
        results = []
        with psycopg.connect(self.render_url, autocommit=True) as connection:
            for sql in (*route.reads, *self.config.reads):
                sql = sql if re.search(r"\s", sql) else f"select * from {sql}"
                sql = re.sub(r"(?<![:\w]):([a-z_]+)", r"%(\1)s", sql.replace("%", "%%"))
                results.append(connection.execute(sql, params).fetchall())
        self.after_select()
        return 404 if route.pattern.params and results and not results[0] else 200, repr(results)
