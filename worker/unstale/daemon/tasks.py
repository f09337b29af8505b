"""Keeps a task going through any failure, until it is told to stop."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, Thread

import psycopg

from unstale.daemon.metrics import Metrics
from unstale.errors import Problem

log = logging.getLogger("unstale")

Task = Callable[[Event], None]
REPEAT_SECONDS = 30  # how often a lasting failure is logged


class Fatal(BaseException):
    """Wraps a fault in the set-up. It is no Exception, so `persist` does not retry it."""


def persist(name: str, task: Task, stop: Event, metrics: Metrics) -> None:
    reconnects, logged, log_again_at, backoff = metrics.reconnects.labels(name), "", 0.0, 0.05
    while not stop.is_set():
        try:
            task(stop)
            return
        except Exception as error:
            reconnects.inc()
            if not stop.is_set() and (describe(error) != logged or time.monotonic() > log_again_at):
                logged, log_again_at = describe(error), time.monotonic() + REPEAT_SECONDS
                expected = isinstance(error, Problem | psycopg.Error)
                log.warning("%s: %s (retrying)", name, logged, exc_info=None if expected else error)
        stop.wait(random.uniform(0, backoff))
        backoff = min(backoff * 2, 1)


def until_stopped(start: Callable[..., Coroutine[object, object, None]], *arguments: object) -> Task:
    """Makes a task of a coroutine that runs until it is cancelled."""

    async def supervise(stop: Event) -> None:
        running = asyncio.create_task(start(*arguments))  # asyncio.run cancels it as this returns
        while not stop.is_set() and not running.done():
            await asyncio.wait([running], timeout=0.1)
        if running.done():
            running.result()

    return lambda stop: asyncio.run(supervise(stop))


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    if isinstance(error, psycopg.Error):
        return "Postgres: " + (error.diag.message_primary or " ".join(str(error).split()))
    return str(error) or type(error).__name__


@contextmanager
def beside(tasks: Mapping[str, Task], metrics: Metrics) -> Iterator[None]:
    """Runs each task on a thread of its own while the block lasts."""
    stop = Event()
    threads = [
        Thread(target=persist, args=(name, task, stop, metrics), name=name, daemon=True)
        for name, task in tasks.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        # Wait a second at most. A task that is stuck on a dead server ends by its own time-out, and must not
        # hold up a reconnect.
        patience = time.monotonic() + 1
        for thread in threads:
            thread.join(max(0, patience - time.monotonic()))
