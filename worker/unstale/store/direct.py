"""Sends commands to a single server on connections of our own, with a client's settings.

For one command, redis-py spends more time on its pool, retries and statistics than on the round trip.
A spare connection that the server has closed meanwhile is found out by using it, and replaced.
"""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from redis import exceptions

from unstale.store.operation import Command

try:
    from hiredis import pack_command
except ImportError:
    pack_command = None  # type: ignore[assignment]


def _packed(connection: Any, commands: Sequence[Command]) -> Any:
    """Packs commands with hiredis if it is there. redis-py would first loop over the arguments in Python."""
    if pack_command is None:
        return connection.pack_commands(commands)
    return [b"".join(map(pack_command, commands))]  # type: ignore[arg-type]


class Direct:
    """Safe to share between threads, and across a fork."""

    def __init__(self, client: Any) -> None:
        self._client, self._pool, self._pid = client, client.connection_pool, os.getpid()
        self.spare: list[Any] = []

    def execute_command(self, *command: Any) -> Any:
        return self._parsed(command, self.execute_all((command,))[0])

    def execute_all(self, commands: Sequence[Command]) -> Any:
        """Sends the commands in one round trip, and returns Redis's replies unparsed."""
        connection, used = self._take()
        try:
            connection.send_packed_command(_packed(connection, commands), check_health=False)
            replies = [connection.read_response() for _ in commands]
        except BaseException as error:
            if used and len(commands) == 1 and isinstance(error, exceptions.ResponseError):
                self.spare.append(connection)
                raise
            connection.disconnect()  # it is not reused: a reply may still come, or its login have failed
            if used and isinstance(error, exceptions.ConnectionError):
                return self.execute_all(commands)
            raise
        self.spare.append(connection)
        return replies

    def _parsed(self, command: Command, reply: Any) -> Any:
        parse = self._client.response_callbacks.get(command[0])
        return parse(reply) if parse else reply

    def _take(self) -> tuple[Any, bool]:
        if self._pid != os.getpid():  # after a fork, the spare connections belong to the parent
            self.spare, self._pid = [], os.getpid()
        try:
            return self.spare.pop(), True
        except IndexError:
            return self._pool.connection_class(**self._pool.connection_kwargs), False


class AsyncDirect(Direct):
    async def execute_command(self, *command: Any) -> Any:
        return self._parsed(command, (await self.execute_all((command,)))[0])

    async def execute_all(self, commands: Sequence[Command]) -> Any:
        connection, used = self._take()
        try:
            if not used:
                await connection.connect()
                # redis-py would start a task to time each write, and a timer for each reply.
                connection.socket_timeout = None
            async with asyncio.timeout(self._pool.connection_kwargs["socket_timeout"]):
                await connection.send_packed_command(_packed(connection, commands), check_health=False)
                replies = [await connection.read_response() for _ in commands]
        except BaseException as error:
            if used and len(commands) == 1 and isinstance(error, exceptions.ResponseError):
                self.spare.append(connection)
                raise
            await connection.disconnect(nowait=True)
            if used and isinstance(error, exceptions.ConnectionError):
                return await self.execute_all(commands)
            if isinstance(error, TimeoutError):
                raise exceptions.TimeoutError("Timeout waiting for the reply") from None
            raise
        self.spare.append(connection)
        return replies
