"""Sends commands to a single server on connections of our own, with a client's settings.

For one command, redis-py spends more time on its pool, retries and statistics than on the round trip.
A spare connection that the server has closed meanwhile is found out by using it, and replaced.
"""

import os
from typing import Any

from redis import exceptions

try:
    from hiredis import pack_command
except ImportError:
    pack_command = None  # type: ignore[assignment]


def _packed(connection: Any, command: tuple[Any, ...]) -> Any:
    """redis-py goes through the arguments in Python, even where it has hiredis."""
    return connection.pack_command(*command) if pack_command is None else [pack_command(command)]


class Direct:
    """Safe to share between threads, and across a fork."""

    def __init__(self, client: Any) -> None:
        self._client, self._pool, self._pid = client, client.connection_pool, os.getpid()
        self.spare: list[Any] = []

    def execute_command(self, *command: Any) -> Any:
        connection, used = self._take()
        try:
            connection.send_packed_command(_packed(connection, command))
            reply = self._client.parse_response(connection, command[0])
        except BaseException as error:
            if used and isinstance(error, exceptions.ResponseError):
                self.spare.append(connection)
                raise
            connection.disconnect()  # its reply may still come, or its login have been refused
            if used and isinstance(error, exceptions.ConnectionError):
                return self.execute_command(*command)
            raise
        self.spare.append(connection)
        return reply

    def _take(self) -> tuple[Any, bool]:
        if self._pid != os.getpid():  # the spare ones are the parent process's
            self.spare, self._pid = [], os.getpid()
        try:
            return self.spare.pop(), True
        except IndexError:
            return self._pool.connection_class(**self._pool.connection_kwargs), False


class AsyncDirect(Direct):
    async def execute_command(self, *command: Any) -> Any:
        connection, used = self._take()
        try:
            await connection.send_packed_command(_packed(connection, command))
            reply = await self._client.parse_response(connection, command[0])
        except BaseException as error:
            if used and isinstance(error, exceptions.ResponseError):
                self.spare.append(connection)
                raise
            await connection.disconnect(nowait=True)
            if used and isinstance(error, exceptions.ConnectionError):
                return await self.execute_command(*command)
            raise
        self.spare.append(connection)
        return reply
