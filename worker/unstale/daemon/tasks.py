"""Keeps a task going through any failure, until it is told to stop."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, Thread

import psycopg
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from unstale.daemon.metrics import Metrics
from unstale.errors import Problem

log = logging.getLogger("unstale")

Task = Callable[[Event], None]
REPEAT_SECONDS = 30  # how often a lasting failure is logged


class Fatal(BaseException):
    """Carries a fault in the set-up past the retries."""


def persist(name: str, task: Task, stop: Event, metrics: Metrics) -> None:
    logged = ("", 0.0)
    reconnects = metrics.reconnects.labels(name)

    def note_failure(state: RetryCallState) -> None:
        nonlocal logged
        error = state.outcome.exception() if state.outcome else None
        message = describe(error)
        reconnects.inc()
        if not stop.is_set() and (message != logged[0] or time.monotonic() > logged[1] + REPEAT_SECONDS):
            logged = message, time.monotonic()
            expected = isinstance(error, Problem | psycopg.OperationalError | psycopg.InternalError)
            log.warning("%s: %s (retrying)", name, message, exc_info=None if expected else error)

    retrying = Retrying(
        retry=retry_if_exception_type(Exception),
        wait=wait_random_exponential(multiplier=0.05, max=1),
        sleep=stop.wait,  # type: ignore[arg-type]
        before_sleep=note_failure,
    )
    retrying(lambda: None if stop.is_set() else task(stop))


def until_stopped(start: Callable[[], Coroutine[object, object, None]]) -> Task:
    """Makes a task of a coroutine that runs until it is cancelled."""

    async def supervise(stop: Event) -> None:
        running = asyncio.create_task(start())  # asyncio.run cancels it as this returns
        while not stop.is_set() and not running.done():
            await asyncio.wait([running], timeout=0.1)
        if running.done():
            running.result()

    return lambda stop: asyncio.run(supervise(stop))


def describe(error: BaseException | None) -> str:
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
        # One that waits for a dead server ends by its own time-out, and must not hold up a reconnect.
        patience = time.monotonic() + 1
        for thread in threads:
            thread.join(max(0, patience - time.monotonic()))
