"""Starts all the parts of the demo, and stops them in the opposite order."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import uvicorn

from unstale import capture
from unstale.asgi import CacheMiddleware
from unstale.config import Map, load_map
from unstale.daemon.worker import Worker
from unstale.demo.blog import Blog
from unstale.demo.programs import postgres_folder
from unstale.demo.servers import Postgres, Redis
from unstale.demo.site import MAP, with_panel
from unstale.demo.visits import Visitor
from unstale.demo.watcher import Watcher
from unstale.errors import Problem

START_SECONDS = 60
PATIENT = "socket_timeout=5&socket_connect_timeout=5"  # a busy laptop must not look like a dead Redis


@dataclass(frozen=True)
class Demo:
    database_url: str
    redis_url: str
    psql: Path


@contextmanager
def run_demo(listener: socket.socket, host: str) -> Iterator[Demo]:
    """Yields once every page is in the cache. `host` is the listener's, as a URL has it."""
    config = load_map(MAP)
    with ExitStack() as stack:
        redis_url = stack.enter_context(Redis()).url()
        postgres = stack.enter_context(Postgres())
        database_url = _create_blog(postgres, config)

        patient_url = f"{redis_url}?{PATIENT}"
        visitor = Visitor(CacheMiddleware(Blog(database_url), config=config, redis_url=patient_url), host)
        watcher = Watcher(config, database_url, patient_url, visitor)
        worker = Worker(config, database_url, redis_url, watcher.observe)
        site = uvicorn.Server(
            uvicorn.Config(
                with_panel(visitor, watcher, database_url),
                log_config=None,
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=2,
            )
        )
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(worker.stop)
        _wait_for("the worker", threads.submit(worker.run), lambda: worker.readiness()[0])
        stack.callback(watcher.stop)
        _wait_for("the cache", threads.submit(asyncio.run, watcher.run()), lambda: watcher.is_warm)
        stack.callback(setattr, site, "should_exit", True)
        _wait_for("the blog", threads.submit(site.run, [listener]), lambda: site.started)
        yield Demo(database_url, redis_url, postgres_folder() / "psql")


def _create_blog(postgres: Postgres, config: Map) -> str:
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("create role blog login")
        admin.execute("create database blog owner blog")
        # The server asks for no password, and a superuser could run programs as whoever started it.
        admin.execute("alter role postgres nologin")
    url = postgres.url("blog", user="blog")
    with psycopg.connect(url) as owner:
        owner.execute(MAP.with_name("blog.sql").read_bytes())
    with capture.connect(url) as conn:
        capture.install(conn, config.name, capture.map_watches(conn, config))
    return url


def _wait_for(part: str, running: Future[None], ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not ready():
        if running.done():
            running.result()
        if time.monotonic() > deadline:
            raise Problem(f"{part} did not start within {START_SECONDS} s")
        time.sleep(0.01)
