"""Runs operations against Redis, blocking or asynchronously, behind one circuit breaker."""

import asyncio
import threading
import time
from typing import Any, TypeVar

import redis
import redis.asyncio
from redis.exceptions import ClusterError, NoScriptError, RedisClusterException, ResponseError

from unstale.store.clients import Clients, is_cluster, sentinels_of
from unstale.store.direct import AsyncDirect, Direct
from unstale.store.gather import Gatherer
from unstale.store.keys import Shard, make_shards
from unstale.store.operation import Call, Operation, Pause, Unavailable

T = TypeVar("T")

READER_TIMEOUT = 0.3
READER_COOLDOWN = 1.0
CONCURRENT_CALLS = 32  # a burst of requests must not become a burst of new connections
_FAILURES = (redis.RedisError, RedisClusterException, OSError)


class Breaker:
    """After a failure, lets one call through per cooldown until one succeeds."""

    def __init__(self, cooldown: float) -> None:
        self._cooldown = cooldown
        self._closed_until = 0.0
        self._cause = ""

    def admit(self) -> None:
        if self._cause:
            if time.monotonic() < self._closed_until:
                raise Unavailable(self._cause)
            self._closed_until = time.monotonic() + self._cooldown

    def succeeded(self) -> None:
        self._cause = ""

    def failed(self, error: Exception) -> Unavailable:
        message = f"Redis: {error or type(error).__name__}"
        # A Redis that answers "out of memory" or "read only" is quick, and still serves hits.
        answered = isinstance(error, ResponseError) and not isinstance(error, ClusterError)
        self._cause = "" if answered else message
        self._closed_until = time.monotonic() + self._cooldown
        return Unavailable(message)


class Link:
    """Connects on first use. Safe to share between threads."""

    def __init__(
        self, url: str, prefix: str, timeout: float = READER_TIMEOUT, cooldown: float = READER_COOLDOWN
    ) -> None:
        self._clients, self._prefix, self._breaker = Clients(url, timeout), prefix, Breaker(cooldown)
        self._client: Any = None
        self._sender: Any = None
        self._shards: tuple[Shard, ...] = ()
        self._connecting = threading.Lock()

    def run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    reply = self.perform(step)
                except Unavailable as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def perform(self, step: object) -> Any:
        if isinstance(step, Pause):
            return time.sleep(step.seconds)
        if not self._shards:
            self._connect()
        return self._call(step) if isinstance(step, Call) else self._shards

    def close(self) -> None:
        if self._client:
            self._client.close()
            if sentinels := sentinels_of(self._client):
                sentinels.close()

    def _call(self, call: Call) -> Any:
        self._breaker.admit()
        try:
            try:
                reply = self._sender.execute_command(*call.command)
            except NoScriptError:
                reply = self._sender.execute_command("EVAL", call.source, *call.command[2:])
        except _FAILURES as error:
            raise self._breaker.failed(error) from None
        self._breaker.succeeded()
        return reply

    def _connect(self) -> None:
        with self._connecting:
            if self._shards:
                return
            self._client = self._clients.single(redis)
            self._sender = self._client if sentinels_of(self._client) else Direct(self._client)
            if cluster := is_cluster(self._call(Call(("HELLO",)))):
                self._client.close()
                try:
                    self._client = self._sender = self._clients.cluster(redis)
                except _FAILURES as error:
                    raise self._breaker.failed(error) from None
            self._shards = make_shards(self._prefix, cluster)


class AsyncLink:
    """Connects on first use, and belongs to the event loop of that use."""

    def __init__(
        self, url: str, prefix: str, timeout: float = READER_TIMEOUT, cooldown: float = READER_COOLDOWN
    ) -> None:
        self._clients, self._prefix, self._breaker = Clients(url, timeout), prefix, Breaker(cooldown)
        self._client: Any = None
        self._sender: Any = None
        self._shards: tuple[Shard, ...] = ()
        self._connecting = asyncio.Lock()
        self._calls = asyncio.Semaphore(CONCURRENT_CALLS)
        self._gatherer = Gatherer(self._call)

    async def run(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                try:
                    reply = await self.perform(step)
                except Unavailable as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result

    async def perform(self, step: object) -> Any:
        if isinstance(step, Pause):
            return await asyncio.sleep(step.seconds)
        if not self._shards:
            await self._connect()
        if not isinstance(step, Call):
            return self._shards
        return await (self._gatherer.read(step) if step.command[0] == "MGET" else self._call(step))

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
            if sentinels := sentinels_of(self._client):
                await sentinels.aclose()

    async def _call(self, call: Call) -> Any:
        async with self._calls:
            self._breaker.admit()
            began = time.monotonic()
            try:
                try:
                    reply = await self._execute(call)
                except redis.TimeoutError:
                    # A time-out that fires late was held up by a blocked event loop, and so was the
                    # reply. That says nothing about Redis.
                    if time.monotonic() - began < 1.2 * self._clients.timeout:
                        raise
                    reply = await self._execute(call)
            except _FAILURES as error:
                raise self._breaker.failed(error) from None
        self._breaker.succeeded()
        return reply

    async def _execute(self, call: Call) -> Any:
        try:
            return await self._sender.execute_command(*call.command)
        except NoScriptError:
            return await self._sender.execute_command("EVAL", call.source, *call.command[2:])

    async def _connect(self) -> None:
        async with self._connecting:
            if self._shards:
                return
            self._client = self._clients.single(redis.asyncio)
            self._sender = self._client if sentinels_of(self._client) else AsyncDirect(self._client)
            if cluster := is_cluster(await self._call(Call(("HELLO",)))):
                await self._client.aclose()
                self._client = self._sender = self._clients.cluster(redis.asyncio)
            self._shards = make_shards(self._prefix, cluster)
