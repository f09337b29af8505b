"""Lets the reads that arrive in one turn of the event loop share a round trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from unstale.store.operation import Read, Unavailable, Values

MAX_GATHERED = 64

Answer = Callable[[Values | BaseException], None]


class Gatherer:
    """A batch is sent only after its last read has joined, so sharing never gives anyone an older value."""

    def __init__(self, send: Callable[[Sequence[Read]], Awaitable[list[Values]]]) -> None:
        self._send = send
        self._alone = False
        self._gathering: dict[str, dict[Read, list[Answer]]] = {}  # by shard, as a Cluster demands
        self._tasks: set[asyncio.Task[list[Values]]] = set()

    async def read(self, read: Read) -> Values:
        # With no other read under way, send this one at once: probably no one would join it.
        if not (self._alone or self._tasks):
            self._alone = True
            try:
                return (await self._send((read,)))[0]
            finally:
                self._alone = False
        future: asyncio.Future[Values] = asyncio.get_running_loop().create_future()
        self.add(read, partial(_settle, future))
        return await future

    def add(self, read: Read, answer: Answer) -> None:
        """`answer` is called later, and must not raise."""
        batch = self._gathering.get(read.shard)
        if batch is None or len(batch) == MAX_GATHERED:
            batch = self._gathering[read.shard] = {}
            self._tasks.add(task := asyncio.create_task(self._fetch(read.shard, batch)))
            task.add_done_callback(partial(self._answer, read.shard, batch))
        batch.setdefault(read, []).append(answer)

    async def _fetch(self, shard: str, batch: dict[Read, list[Answer]]) -> list[Values]:
        await asyncio.sleep(0)  # let other reads join, even on a loop that starts its tasks eagerly
        self._admit_no_more(shard, batch)
        return await self._send(list(batch))

    def _answer(self, shard: str, batch: dict[Read, list[Answer]], task: asyncio.Task[list[Values]]) -> None:
        self._tasks.remove(task)
        self._admit_no_more(shard, batch)
        error = Unavailable("Redis: the read was cancelled") if task.cancelled() else task.exception()
        replies: Sequence[Values | BaseException] = [error] * len(batch) if error else task.result()
        for answers, reply in zip(batch.values(), replies, strict=True):
            for answer in answers:
                answer(reply)

    def _admit_no_more(self, shard: str, batch: dict[Read, list[Answer]]) -> None:
        if self._gathering.get(shard) is batch:
            del self._gathering[shard]


def _settle(future: asyncio.Future[Values], reply: Values | BaseException) -> None:
    if future.cancelled():
        return
    if isinstance(reply, BaseException):
        future.set_exception(reply)
    else:
        future.set_result(reply)
