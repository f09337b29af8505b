"""Runs operations against Redis, blocking or asynchronously, behind one circuit breaker."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import redis
import redis.asyncio
from redis.exceptions import ClusterError, NoScriptError, ResponseError

from unstale.store.clients import Clients, closers, is_cluster
from unstale.store.direct import AsyncDirect, Direct
from unstale.store.gather import Gatherer
from unstale.store.keys import Shard, Uses, make_shards
from unstale.store.operation import (
    SHARDS,
    Call,
    Command,
    Operation,
    Pause,
    Read,
    Step,
    T,
    Unavailable,
    Values,
)

READER_TIMEOUT = 0.3
READER_COOLDOWN = 1.0
CONCURRENT_CALLS = 32  # a burst of requests must not become a burst of new connections


class Breaker:
    """Surrounds each use of Redis, and turns whatever goes wrong into `Unavailable`.
    After a failure, it lets one use through per cooldown until one succeeds."""

    def __init__(self, cooldown: float, on_loss: Callable[[], None]) -> None:
        self._cooldown, self._on_loss = cooldown, on_loss
        self._closed_until, self._cause = 0.0, ""

    def __enter__(self) -> None:
        if self._cause:
            if time.monotonic() < self._closed_until:
                raise Unavailable(self._cause)
            self._closed_until = time.monotonic() + self._cooldown

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._cause = ""
        elif isinstance(error, Exception):
            message = str(error) if kind is Unavailable else f"Redis: {str(error) or type(error).__name__}"
            # An error reply, such as "out of memory" or "read only", starts no cooldown. That Redis answers
            # quickly, and still serves hits.
            answered = isinstance(error, ResponseError) and not isinstance(error, ClusterError)
            self._cause = "" if answered else message
            self._closed_until = time.monotonic() + self._cooldown
            if not answered:
                self._on_loss()
            raise Unavailable(message) from None


class _BaseLink:
    def __init__(
        self,
        url: str,
        prefix: str,
        timeout: float = READER_TIMEOUT,
        cooldown: float = READER_COOLDOWN,
        *,
        uses: Uses | None = None,
    ) -> None:
        """A reader's links share their `uses`, so that one of them can report all."""
        self.uses: Uses = {} if uses is None else uses
        self._clients, self._prefix = Clients(url, timeout), prefix
        self._breaker, self._was_lost = Breaker(cooldown, self._note_loss), False
        self._sender: Any = None
        self._shards: tuple[Shard, ...] = ()
        self._prepare()

    def _prepare(self) -> None:
        raise NotImplementedError

    def _note_loss(self) -> None:
        self._was_lost = True
        for shard in self._shards:
            shard.lost = 0

    def _connected(self, cluster: bool) -> None:
        shards = make_shards(self._prefix, cluster, self.uses)
        for shard in shards:
            shard.lost = 0 if self._was_lost else None
        self._shards = shards

    def _closers(self) -> list[Callable[[], Any]]:
        if isinstance(self._sender, Direct):
            return [connection.disconnect for connection in self._sender.spare]
        return closers(self._sender) if self._sender else []


class Link(_BaseLink):
    """Connects on first use. Safe to share between threads."""

    def _prepare(self) -> None:
        self._connecting = threading.Lock()

    def run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    reply = (step is SHARDS and self._shards) or self.perform(step)
                except Unavailable as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as finished:
            return cast(T, finished.value)

    def perform(self, step: object) -> Any:
        if isinstance(step, Pause):
            return time.sleep(step.seconds)
        if not self._shards:
            self._connect()
        if isinstance(step, Read):
            return self._read(step)
        return self._call(step) if isinstance(step, Call) else self._shards

    def close(self) -> None:
        for close in self._closers():
            close()

    def _call(self, call: Call) -> Any:
        with self._breaker:
            try:
                return self._sender.execute_command(*call.command)
            except NoScriptError:
                return self._sender.execute_command("EVAL", call.source, *call.command[2:])

    def _read(self, read: Read) -> Any:
        with self._breaker:
            if read.enough and isinstance(self._sender, Direct):
                values, start = self._sender.execute_all((("MGET", *read.keys), _start_of(read)))
                return [*values, start]
            *values, large = self._sender.execute_command("MGET", *read.keys, read.large)
            return [*values, _cut(read, large)]

    def _connect(self) -> None:
        with self._connecting, self._breaker:
            if not self._shards:
                self.close()
                client = self._clients.single(redis)
                self._sender = client if self._clients.master else Direct(client)
                if cluster := is_cluster(self._sender.execute_command("HELLO")):
                    self.close()
                    self._sender = self._clients.cluster(redis)
                self._connected(cluster)


class AsyncLink(_BaseLink):
    """Connects on first use, and belongs to the event loop of that use."""

    def _prepare(self) -> None:
        self._connecting, self._calls = asyncio.Lock(), asyncio.Semaphore(CONCURRENT_CALLS)
        self._gatherer = Gatherer(self._read)

    async def run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    reply = (step is SHARDS and self._shards) or await self.perform(step)
                except Unavailable as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as finished:
            return cast(T, finished.value)

    def begin(
        self,
        operation: Operation[T],
        finish: Callable[[T], None],
        go_on: Callable[[Operation[T]], None],
        reply: object = None,
    ) -> None:
        """Runs an operation while it only reads, without the cost of a task. Neither function may raise.

        If the operation ends, `finish` gets its result. If it needs more than reads, or fails, then `go_on`
        gets the rest of it, to run or to drop.
        """
        try:
            step = operation.throw(reply) if isinstance(reply, BaseException) else operation.send(reply)
            while step is SHARDS and self._shards:
                step = operation.send(self._shards)
        except StopIteration as finished:
            return finish(finished.value)
        except Exception as error:
            return go_on(_failed(error))
        if isinstance(step, Read):
            return self._gatherer.add(step, partial(self.begin, operation, finish, go_on))
        return go_on(_resumed(operation, step))

    async def perform(self, step: object) -> Any:
        if isinstance(step, Pause):
            return await asyncio.sleep(step.seconds)
        if not self._shards:
            await self._connect()
        if isinstance(step, Read):
            return await self._gatherer.read(step)
        return await self._call(step) if isinstance(step, Call) else self._shards

    async def close(self) -> None:
        for close in self._closers():
            with suppress(redis.RedisError, OSError):
                await close()

    async def _call(self, call: Call) -> Any:
        async with self._calls:
            with self._breaker:
                try:
                    return await self._execute(*call.command)
                except NoScriptError:
                    return await self._execute("EVAL", call.source, *call.command[2:])

    async def _read(self, reads: Sequence[Read]) -> list[Values]:
        direct = isinstance(self._sender, Direct)
        starts = [_start_of(read) for read in reads if direct and read.enough]
        keys = {key: None for read in reads for key in read.keys}
        keys |= {read.large: None for read in reads if not (direct and read.enough)}
        async with self._calls:
            with self._breaker:
                if starts:
                    commands = ("MGET", *keys), *starts
                    values, *cut = await self._patiently(partial(self._sender.execute_all, commands))
                else:
                    values, cut = await self._execute("MGET", *keys), []
        found, started = dict(zip(keys, values, strict=True)).__getitem__, iter(cut)
        return [
            [
                *map(found, read.keys),
                next(started) if direct and read.enough else _cut(read, found(read.large)),
            ]
            for read in reads
        ]

    def _execute(self, *command: object) -> Awaitable[Any]:
        return self._patiently(partial(self._sender.execute_command, *command))

    async def _patiently(self, send: Callable[[], Awaitable[Any]]) -> Any:
        began = time.monotonic()
        try:
            return await send()
        except redis.TimeoutError:
            # A time-out that fires late means that our own event loop was blocked, and could not read the
            # reply. Redis may be fine, so try once more.
            if time.monotonic() - began < 1.2 * self._clients.timeout:
                raise
        return await send()

    async def _connect(self) -> None:
        async with self._connecting:
            with self._breaker:
                if not self._shards:
                    await self.close()
                    client = self._clients.single(redis.asyncio)
                    self._sender = client if self._clients.master else AsyncDirect(client)
                    if cluster := is_cluster(await self._execute("HELLO")):
                        await self.close()
                        self._sender = self._clients.cluster(redis.asyncio)
                    self._connected(cluster)


def _start_of(read: Read) -> Command:
    """The command for the start of a read's large value.

    Only `Direct` sends it. With other clients it would take a pipeline, which costs more than it saves.
    """
    return "GETRANGE", read.large, "0", str(read.enough - 1)


def _cut(read: Read, whole: bytes | None) -> bytes | None:
    return (whole or b"")[: read.enough] if read.enough else whole


def _resumed(operation: Operation[T], step: Step) -> Operation[T]:
    """Wraps an operation that has already yielded `step`, so that it yields that step again and goes on."""
    try:
        while True:
            try:
                reply = yield step
            except Unavailable as error:
                step = operation.throw(error)
            else:
                step = operation.send(reply)
    except StopIteration as finished:
        return cast(T, finished.value)


def _failed(error: Exception) -> Operation[Any]:
    yield from ()
    raise error
