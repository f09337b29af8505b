"""Sends commands on a client's connections, but not through the client.

For one command, redis-py spends more time on its pool, retries and statistics than on the round trip.
This is for a single server: the client of a Cluster, or of Sentinels, also finds out where to send.
"""

import os
from typing import Any

from hiredis import pack_command
from redis.exceptions import ResponseError


class Direct:
    """Safe to share between threads, and across a fork."""

    def __init__(self, client: Any) -> None:
        self._client, self._pool = client, client.connection_pool
        self._spare: list[Any] = []

    def execute_command(self, *command: Any) -> Any:
        connection = _take(self._spare) or self._pool.get_connection()
        try:
            self._pool.ensure_connection(connection)  # the server may have closed it meanwhile
            connection.send_packed_command([pack_command(command)])
            return self._client.parse_response(connection, command[0])
        except BaseException as error:
            if not isinstance(error, ResponseError):
                connection.disconnect()  # or the next command could get this one's reply
            raise
        finally:
            self._spare.append(connection)


class AsyncDirect:
    def __init__(self, client: Any) -> None:
        self._client, self._pool = client, client.connection_pool
        self._spare: list[Any] = []

    async def execute_command(self, *command: Any) -> Any:
        connection = self._spare.pop() if self._spare else await self._pool.get_connection()
        try:
            await self._pool.ensure_connection(connection)
            await connection.send_packed_command([pack_command(command)])
            return await self._client.parse_response(connection, command[0])
        except BaseException as error:
            if not isinstance(error, ResponseError):
                await connection.disconnect(nowait=True)
            raise
        finally:
            self._spare.append(connection)


def _take(spare: list[Any]) -> Any:
    try:
        connection = spare.pop()
    except IndexError:
        return None
    return connection if connection.pid == os.getpid() else None  # else it is the parent process's
