"""Renders the queued pages again. It runs beside the cycle, and so never delays an invalidation."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from tenacity import (
    AsyncRetrying,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    wait_random_exponential,
)

from unstale.config import Map, Route
from unstale.daemon.origin import Origin
from unstale.reader.key import Key, stored_key
from unstale.reasons import About, Bypass, Reason, Retry
from unstale.store import queue
from unstale.store.operation import Unavailable
from unstale.store.queue import Job

CONCURRENCY = 4
ATTEMPTS = 5
POLL_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 5
CLAIM_SECONDS = 3  # how long a dead worker keeps its jobs. A living one renews

log = logging.getLogger("unstale")


async def render_queue(config: Map, redis_url: str, on_result: Callable[[Route, str], None]) -> None:
    """Runs until cancelled. A job ends as "stored", "skipped", "overtaken", "refused" or "failed"."""
    async with Origin(config, redis_url) as origin, asyncio.TaskGroup() as group:
        free = asyncio.Semaphore(CONCURRENCY)
        while True:
            await free.acquire()
            job = await _next_job(origin)
            task = group.create_task(_work(config, origin, job, on_result))
            task.add_done_callback(lambda _: free.release())
            await asyncio.sleep(0)  # a task that is cancelled before it starts could not give its job back


async def _next_job(origin: Origin) -> Job:
    retrying = AsyncRetrying(
        retry=retry_if_exception_type(Unavailable), wait=wait_random_exponential(0.1, MAX_BACKOFF_SECONDS)
    )
    while True:
        jobs: list[Job] = await retrying(_claim, origin)
        # redis-py sends through `wait_for`, which in Python 3.11 loses a cancellation that comes as it ends.
        if (task := asyncio.current_task()) and task.cancelling():
            for job in jobs:
                await origin.link.run(queue.postpone(job, 0))
            raise asyncio.CancelledError
        if jobs:
            return jobs[0]
        await asyncio.sleep(POLL_SECONDS)


async def _claim(origin: Origin) -> list[Job]:
    return await origin.link.run(queue.claim(1, CLAIM_SECONDS))


async def _work(config: Map, origin: Origin, job: Job, on_result: Callable[[Route, str], None]) -> None:
    # If Redis is away, the claim runs out and the job comes due again.
    with suppress(Unavailable):
        key = stored_key(config, job.name, job.request)
        if key is None:
            await origin.link.run(queue.finish(job))
            return
        retrying = AsyncRetrying(
            # A job is no longer claimed once a later change has queued the page anew.
            retry=retry_if_result(
                lambda bypass: bool(bypass and job.claimed) and bypass.reason.retry is not Retry.NEVER
            ),
            stop=stop_after_attempt(ATTEMPTS),
            wait=wait_random_exponential(0.25, MAX_BACKOFF_SECONDS, min=0.1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        attempts: asyncio.Task[Bypass | None] = asyncio.create_task(retrying(_attempt, origin, job, key))
        try:
            while not (await asyncio.wait([attempts], timeout=CLAIM_SECONDS / 3))[0]:
                await origin.link.run(queue.postpone(job, CLAIM_SECONDS))
        except asyncio.CancelledError:
            with suppress(Unavailable):
                await origin.link.run(queue.postpone(job, 0))
            raise
        finally:
            attempts.cancel()
            await asyncio.gather(attempts, return_exceptions=True)
        bypass = attempts.result()
        await origin.link.run(queue.finish(job))
        outcome = _outcome(bypass.reason) if bypass else "stored"
        if bypass and outcome == "failed":
            log.warning("could not render %s again: %s %s", key.url, bypass.reason, bypass.detail)
        on_result(key.target.route, outcome)


def _outcome(reason: Reason) -> str:
    if reason is Reason.BUSY:  # a visitor was quicker
        return "skipped"
    if reason is Reason.OVERTAKEN:
        return "overtaken"
    return "failed" if reason.about is About.SITE or reason.retry is Retry.LATER else "refused"


async def _attempt(origin: Origin, job: Job, key: Key) -> Bypass | None:
    return (await origin.store(key, job.unread + 1)).bypass
