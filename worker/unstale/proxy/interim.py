"""Passes the site's 1xx responses, such as 103 Early Hints, to the visitor (RFC 9110, section 15.2).

ASGI has no message for them. They go straight to the visitor's connection, so the cache never sees one.
"""

from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from unstale.asgi import decode_headers
from unstale.proxy.plain import response_head
from unstale.reader.messages import Headers, end_to_end

# The visitor's request that this task works for, if that visitor can take interim responses.
recipient: ContextVar[RequestResponseCycle | None] = ContextVar("recipient", default=None)


class SiteResponse(aiohttp.ClientResponse):
    """aiohttp skips interim responses and has no hook for them, so this watches the heads that it reads."""

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol: Any = connection.protocol
        read = protocol.read

        async def read_and_pass_on() -> Any:
            head, body = await read()
            if 100 <= head.code < 200 and head.code != 101:  # a 101 is the last response on its connection
                _pass_on(head.code, decode_headers(head.raw_headers))
            return head, body

        protocol.read = read_and_pass_on
        try:
            return await super().start(connection)
        finally:
            del protocol.read


def _pass_on(status: int, headers: Headers) -> None:
    cycle = recipient.get()
    if cycle is None or cycle.response_started or cycle.disconnected or cycle.transport.is_closing():
        return
    if cycle.flow.write_paused:  # they would pile up in memory, for a visitor who is not reading
        return
    fields = [header for header in end_to_end(headers) if header[0] != "content-length"]
    if head := response_head(status, *fields):
        cycle.transport.write(head + b"\r\n")
