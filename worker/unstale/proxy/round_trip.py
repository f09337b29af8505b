"""One request to the site, and its response. Both bodies pass as they come."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
from yarl import URL

from unstale.asgi import Receive, Scope, Send
from unstale.proxy.client import SITE_ERRORS
from unstale.proxy.responses import refuse_for_site, relay
from unstale.reader.messages import Headers


def has_body(scope: Scope) -> bool:
    sent = dict(scope["headers"])
    return bool(b"transfer-encoding" in sent or sent.get(b"content-length", b"0") != b"0")


class RoundTrip:
    """`seconds` is the longest that the site may keep it waiting. Waiting for the visitor does not count."""

    def __init__(self, seconds: float, scope: Scope, receive: Receive, send: Send) -> None:
        self._seconds, self._scope, self._receive, self._send = seconds, scope, receive, send
        self._parts: asyncio.Queue[bytes | None] = asyncio.Queue(1)
        self._limit = asyncio.timeout(None)
        self._answered = self._gone = False

    async def run(self, session: aiohttp.ClientSession, url: URL, headers: Headers) -> None:
        """Raises one of SITE_ERRORS if the response breaks off after it has begun."""
        method, data = self._scope["method"], self._upload() if has_body(self._scope) else None
        listener = asyncio.create_task(self._listen(data is not None))
        try:
            async with (
                self._limit,
                session.request(method, url, headers=headers, data=data, allow_redirects=False) as response,
            ):
                if response.status == 101:
                    raise aiohttp.ClientConnectionError("it switched protocols, which no one had asked for")
                self._allow(None)
                self._answered = True
                await relay(response, self._seconds, self._send)
        except SITE_ERRORS as error:
            if self._gone:
                return
            if self._answered:
                raise
            await refuse_for_site(error, self._scope, self._send)
        finally:
            listener.cancel()

    async def _upload(self) -> AsyncIterator[bytes]:
        while (part := await self._parts.get()) is not None:
            yield part

    async def _listen(self, uploading: bool) -> None:
        while (message := await self._receive())["type"] == "http.request":
            self._allow(self._seconds)  # for the site to take this part or, after the last, to answer
            if uploading:
                await self._parts.put(message.get("body", b""))
            if message.get("more_body"):
                self._allow(None)
            else:
                await self._parts.put(None)
        self._gone = True
        self._end_at(0)

    def _allow(self, seconds: float | None) -> None:
        """Sets how much longer the site has to send its response's head. None is no limit."""
        if not (self._answered or self._gone):
            self._end_at(seconds and asyncio.get_running_loop().time() + seconds)

    def _end_at(self, when: float | None) -> None:
        with suppress(RuntimeError):  # the round trip has ended
            self._limit.reschedule(when)
