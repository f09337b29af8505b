"""Lets the hits that arrive in one turn of the event loop share an MGET."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from unstale.store.operation import Argument, Call, Unavailable

MAX_GATHERED = 32

Values = dict[Argument, bytes | None]
Waiter = tuple[tuple[Argument, ...], asyncio.Future[list[Any]]]


class Gatherer:
    """An MGET is sent only after all who share it have asked, so no one gets an older value than alone."""

    def __init__(self, send: Callable[[Call], Awaitable[Any]]) -> None:
        self._send = send
        self._alone = False
        self._gathering: dict[str, list[Waiter]] = {}  # by hash tag, as a Cluster demands
        self._tasks: set[asyncio.Task[Values]] = set()

    async def read(self, call: Call) -> Any:
        # With no other read under way, there is probably no one to wait for.
        if not (self._alone or self._tasks):
            self._alone = True
            try:
                return await self._send(call)
            finally:
                self._alone = False

        keys, loop = call.command[1:], asyncio.get_running_loop()
        shard = str(keys[0]).partition("}")[0]
        waiters = self._gathering.get(shard)
        if waiters is None or len(waiters) == MAX_GATHERED:
            waiters = self._gathering[shard] = []
            self._tasks.add(task := loop.create_task(self._fetch(shard, waiters)))
            task.add_done_callback(partial(self._answer, shard, waiters))
        waiters.append((keys, answer := loop.create_future()))
        return await answer

    async def _fetch(self, shard: str, waiters: list[Waiter]) -> Values:
        await asyncio.sleep(0)  # a loop may start its tasks eagerly
        self._admit_no_more(shard, waiters)
        wanted = list({key for keys, _ in waiters for key in keys})
        return dict(zip(wanted, await self._send(Call(("MGET", *wanted))), strict=True))

    def _answer(self, shard: str, waiters: list[Waiter], task: asyncio.Task[Values]) -> None:
        self._tasks.remove(task)
        self._admit_no_more(shard, waiters)
        error = Unavailable("Redis: the read was cancelled") if task.cancelled() else task.exception()
        for keys, answer in waiters:
            if answer.cancelled():
                continue
            if error:
                answer.set_exception(error)
            else:
                answer.set_result([task.result()[key] for key in keys])

    def _admit_no_more(self, shard: str, waiters: list[Waiter]) -> None:
        if self._gathering.get(shard) is waiters:
            del self._gathering[shard]
