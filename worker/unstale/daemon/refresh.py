"""A refresh renders a page from its key in the background, and replaces it. So no visitor has to.

| Cause | A page is refreshed |
|---|---|
| drop | When a commit, a flush or a purge has dropped it, or its `ttl` has ended |
| life | Shortly before its life ends |
| release | When a new release of the site answers |
| sample | After each hundred hits, once in `max_staleness` at most |
| audit | One page every `audit_every` |

All wait in one queue, and `pace` says when the next may start. This runs beside the worker's cycle, on a
thread and a connection of its own, and so never holds up an invalidation.
"""

import asyncio
import logging
import math
import random
import time
from contextlib import suppress
from dataclasses import replace

import msgspec

from unstale.config import Map, Route
from unstale.daemon.metrics import Metrics
from unstale.daemon.origin import Origin
from unstale.daemon.pace import Pace
from unstale.reader.key import Key, make_key, stored_key
from unstale.reader.orders import Report
from unstale.reasons import About, Bypass, Reason, Retry
from unstale.store import pages, queue
from unstale.store.operation import SHARDS, Unavailable
from unstale.store.queue import Job
from unstale.store.scripts import MAX_UNREAD

POLL_SECONDS = 0.1
IDLE_POLL_SECONDS, IDLE_AFTER_SECONDS = 0.5, 10  # some services charge for each command to Redis
GATHER_PAUSE_SECONDS = 0.01  # between steps of queueing a wide drop, so that Redis is free for edits
ATTEMPTS = 3
TROUBLE_AFTER = 2  # failures in a row, before `status` speaks of them
AUDIT_CANDIDATES = 10
AUDIT_HEAT = 2**32  # above any page's

log = logging.getLogger("unstale")


async def refresh_pages(config: Map, redis_url: str, metrics: Metrics) -> None:
    """Runs until cancelled, in the leading worker alone."""
    async with Origin(config, redis_url) as origin:
        await Refresher(config, origin, metrics).run()


class Refresher:
    def __init__(self, config: Map, origin: Origin, metrics: Metrics) -> None:
        self._config, self._origin, self._run, self._metrics = config, origin, origin.link.run, metrics
        self._pace = Pace(config.background_renders)
        self._demand, self._last_busy = queue.Demand(0, 0, 0), time.monotonic()
        self._has_room = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._warm_each_release())
                if self._config.audit_every:
                    tasks.create_task(self._audit_regularly(self._config.audit_every))
                # redis-py sends through `wait_for`, which in Python 3.11 may lose a cancellation.
                while not _is_cancelled():
                    self._has_room.clear()
                    job = await self._next_job()
                    if job:
                        self._pace.started(time.monotonic())
                        tasks.create_task(self._refresh(job))
                    await asyncio.sleep(0)
                raise asyncio.CancelledError
        finally:
            self._metrics.show_refresh_queue(queue.Backlog(0, None))

    async def _next_job(self) -> Job | None:
        """The next job. None, after a short wait, if there is none or the pace does not allow it yet."""
        backlog, demand = await self._run(queue.gather()), await self._run(queue.demand())
        self._metrics.show_refresh_queue(backlog)
        now = time.monotonic()
        if demand != self._demand:
            self._demand, self._last_busy = demand, now
        self._pace.observe(demand, now)
        wait = self._pace.seconds_to_wait(now) if backlog.first else math.inf
        if backlog.first and wait == 0:
            return await self._run(queue.take(backlog.first.shard))
        pause = POLL_SECONDS if now - self._last_busy < IDLE_AFTER_SECONDS else IDLE_POLL_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(min(pause, wait) if backlog.is_whole else GATHER_PAUSE_SECONDS):
                await self._has_room.wait()
        return None

    async def _refresh(self, job: Job) -> None:
        # Move a job for a page of an earlier release to the present one, since only that is served now.
        if self._demand.release and job.cause != "release":
            job = self._in_release(job, self._demand.release) or job
        key, began = stored_key(self._config, job.name, job.request), time.monotonic()
        try:
            report = await self._ask_site(job, key) if key else None
        except Unavailable as error:  # Redis may only be full, and other refreshes are under way
            report = Report(job.name, Bypass(Reason.UNAVAILABLE, str(error)))
        except asyncio.CancelledError:
            with suppress(Unavailable):
                await self._run(queue.put(job.shard, [job]))  # for the next leader
            raise
        self._has_room.set()
        if not (key and report):
            self._pace.skipped(asked_site=False)
            return
        bypass = report.bypass
        if bypass and bypass.reason.about is About.SITE:
            await self._note_failure(key, bypass)
        elif report.rendered:
            await self._note_answer(time.monotonic() - began, job)
        else:
            self._pace.skipped(asked_site=True)
        self._metrics.refreshes.labels(key.target.route.pattern.text, job.cause, _outcome(bypass)).inc()
        if job.attempts + 1 < ATTEMPTS and _is_worth_repeating(job, report):
            await asyncio.sleep(POLL_SECONDS * 2**job.attempts)
            await self._run(queue.put(job.shard, [replace(job, attempts=job.attempts + 1)]))
        elif job.cause == "audit" and job.heat == AUDIT_HEAT and report.rendered:
            await self._audit_other_routes_if_changed(key)

    async def _ask_site(self, job: Job, key: Key) -> Report | None:
        """None if a visitor or another job has stored the page meanwhile."""
        present = await self._run(pages.get(key.address))
        if present and not present.may_be_replaced_by(job.replacing, time.time()):
            return None
        return await self._origin.refresh(key, job)

    async def _note_answer(self, seconds: float, job: Job) -> None:
        self._pace.answered(time.monotonic(), seconds, job.usual_seconds)
        await self._run(queue.count_refresh())
        await self._run(queue.note_trouble(""))

    async def _note_failure(self, key: Key, bypass: Bypass) -> None:
        log.warning("could not refresh %s: %s", key.url, bypass)
        self._pace.failed(time.monotonic())
        await self._run(queue.count_refresh())
        is_wrong_origin = bypass.reason in (Reason.NO_ANSWER, Reason.NO_MIDDLEWARE)
        if is_wrong_origin or self._pace.failures >= TROUBLE_AFTER:
            await self._run(queue.note_trouble(bypass.encode()))

    async def _warm_each_release(self) -> None:
        warmed = None
        while not _is_cancelled():
            await asyncio.sleep(POLL_SECONDS)
            release = self._demand.to_warm
            if release is not None and release != warmed:
                self._pace.end_pause()
                await self._queue_for_release(release)
                await self._run(queue.note_warmed(release))
                warmed = release

    async def _queue_for_release(self, release: str) -> None:
        """Queues each page of another release as the same key in this one.

        Pages are read a few at a time, so our memory stays flat. A job whose page is stored by then is
        skipped.
        """
        for shard in await self._origin.link.perform(SHARDS):
            cursor = None
            while cursor != "0":
                found, cursor = await self._run(queue.refreshable(shard, "release", cursor or "0"))
                moved = (self._in_release(job, release) for job in found if job.unread < MAX_UNREAD)
                await self._run(queue.put(shard, filter(None, moved)))

    def _in_release(self, job: Job, release: str) -> Job | None:
        """The job for the same key in `release`. None if its key is in that release already, or in none."""
        key = stored_key(self._config, job.name, job.request)
        if not key or key.variant.release in ("", release):
            return None
        key = make_key(key.target, key.address.host, msgspec.structs.replace(key.variant, release=release))
        return replace(job, name=key.address.name, request=key.variant.encode())

    async def _audit_regularly(self, seconds: float) -> None:
        while not _is_cancelled():
            await asyncio.sleep(seconds)
            first = (await self._run(queue.backlog())).first
            if first and first.cause == "audit":  # the last audit is still in the queue
                continue
            by_route = await self._audit_candidates()
            # Each route gets an equal share, since a missed input is a route's and not one page's.
            for jobs in random.sample(list(by_route.values()), len(by_route)):
                if await self._queue_audit(jobs, AUDIT_HEAT):
                    break

    async def _audit_other_routes_if_changed(self, audited: Key) -> None:
        """Audits a page of every other route, unless the audited page has kept its long life.

        Whatever changed that page with no commit, such as a setting, may have changed the others too.
        """
        now = await self._run(pages.get(audited.address))
        if now and now.life > self._config.short_life:
            return
        for route, jobs in (await self._audit_candidates()).items():
            if route is not audited.target.route:
                await self._queue_audit(jobs, AUDIT_HEAT - 1)

    async def _audit_candidates(self) -> dict[Route, list[tuple[Job, Key]]]:
        """Some of the present release's pages, at random."""
        by_route: dict[Route, list[tuple[Job, Key]]] = {}
        for shard in await self._origin.link.perform(SHARDS):
            for job in (await self._run(queue.refreshable(shard, "audit", "")))[0]:
                key = stored_key(self._config, job.name, job.request)
                if not key or key.target.route.may_lag:
                    continue
                if self._demand.release in (None, key.variant.release):
                    by_route.setdefault(key.target.route, []).append((job, key))
        return by_route

    async def _queue_audit(self, candidates: list[tuple[Job, Key]], heat: float) -> bool:
        """Queues an audit of one candidate with a long life. The others are soon checked anyway."""
        for job, key in random.sample(candidates, min(len(candidates), AUDIT_CANDIDATES)):
            stored = await self._run(pages.get(key.address))
            if stored and stored.life > self._config.short_life and stored.ends > time.time():
                await self._run(queue.put(job.shard, [replace(job, heat=heat)]))
                return True
        return False


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _is_worth_repeating(job: Job, report: Report) -> bool:
    if job.cause == "release" and report.name != job.name:  # the old release answered, in a rolling deploy
        return True
    if not report.bypass or report.bypass.reason is Reason.BUSY:
        return False
    return report.bypass.reason.retry is not Retry.NEVER and report.bypass.reason.about is not About.PAGE


def _outcome(bypass: Bypass | None) -> str:
    if not bypass:
        return "stored"
    if bypass.reason is Reason.BUSY:  # a visitor was quicker
        return "skipped"
    if bypass.reason is Reason.OVERTAKEN:
        return "overtaken"
    return "failed" if bypass.reason.about is About.SITE else "refused"
