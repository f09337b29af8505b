"""Responses for HTTP/1.0, which nginx speaks by default. It has no chunks, but uvicorn would send them."""

import socket
import struct
from contextlib import suppress

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from unstale.asgi import Message, Send


class Unchunked:
    """An ASGI `send`. A body of unknown length goes out as it is, and ends when the connection closes."""

    def __init__(self, cycle: RequestResponseCycle, send: Send) -> None:
        self._cycle, self._send = cycle, send
        self._has_length = True

    async def __call__(self, message: Message) -> None:
        cycle = self._cycle
        if message["type"] == "http.response.start":
            self._has_length = any(name == b"content-length" for name, _ in message.get("headers", ()))
            if not self._has_length:
                cycle.chunked_encoding = False
                # If the body breaks off, an ordinary close would tell the visitor that it is whole.
                self._reset_on_close(True)
        elif not self._has_length:
            # Without chunks, uvicorn checks each part against the length that is left.
            cycle.expected_content_length = len(message.get("body", b""))
            if not message.get("more_body"):
                await cycle.flow.drain()  # a visitor who has stopped reading may yet be cut off here
                self._reset_on_close(False)
        await self._send(message)

    def _reset_on_close(self, reset: bool) -> None:
        if self._cycle.transport.is_closing():
            return
        linger = struct.pack("ii", reset, 0)
        with suppress(OSError):  # on macOS, if the visitor has just left
            self._cycle.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )
