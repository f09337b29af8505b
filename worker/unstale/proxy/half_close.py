"""Tells a visitor who has only finished sending from one who has gone.

TCP reports both in the same way. The difference shows only when we write: a socket that is gone answers
with a reset. So if the response is slow to begin, its first bytes, which never vary, are sent ahead.
"""

import asyncio
import socket
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

_CHECK_SECONDS = 0.25
_RESPONSE_START = b"HTTP/1.1 "


def abort_when_gone(transport: asyncio.Transport, cycle: RequestResponseCycle) -> None:
    """For a connection whose input has ended while `cycle` was being answered."""
    loop = asyncio.get_running_loop()

    def check() -> None:
        if transport.is_closing():
            return
        # The event loop no longer reads this socket, so it would not notice the reset.
        if transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            transport.abort()
            return
        if not cycle.response_started and not isinstance(cycle.transport, _StartSent):
            transport.write(_RESPONSE_START)
            cycle.transport = cast(asyncio.Transport, _StartSent(transport))
        loop.call_later(_CHECK_SECONDS, check)

    loop.call_later(_CHECK_SECONDS, check)


class _StartSent:
    """A transport that leaves `_RESPONSE_START` out of its next write, since the visitor has had it."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._sent = transport, _RESPONSE_START

    def write(self, data: bytes) -> None:
        self._transport.write(data.removeprefix(self._sent))
        self._sent = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
