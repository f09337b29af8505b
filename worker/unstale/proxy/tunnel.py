"""A WebSocket between a visitor and the site."""

import asyncio
from contextlib import closing, suppress

import aiohttp
from yarl import URL

from unstale.asgi import Receive, Scope, Send, encode_headers
from unstale.proxy.client import SITE_ERRORS, single_use_session
from unstale.proxy.limits import MAX_WEBSOCKET_MESSAGE_BYTES
from unstale.proxy.responses import instead_of_websocket, refuse_for_site, relay, site_headers
from unstale.reader.messages import Headers


class _Declined(Exception):
    """The site answered the handshake with an ordinary response, and the visitor has had that."""


async def tunnel(
    url: URL, headers: Headers, seconds: float, scope: Scope, receive: Receive, send: Send
) -> None:
    accepted: Headers = []

    async def handshake(
        request: aiohttp.ClientRequest, ask: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Relays any answer but a 101. Left alone, aiohttp would follow a redirect and hide the response."""
        async with asyncio.timeout(seconds):
            response = await ask(request)
        if response.status == 101:
            accepted.extend(_not_of_handshake(site_headers(response)))
            return response
        with closing(response), suppress(*SITE_ERRORS):
            await relay(response, seconds, instead_of_websocket(send))
        raise _Declined

    await receive()
    async with single_use_session(handshake) as session:
        try:
            site = await session.ws_connect(
                url,
                headers=_not_of_handshake(headers),
                protocols=scope["subprotocols"],
                max_msg_size=MAX_WEBSOCKET_MESSAGE_BYTES + 1,  # the first size that it refuses
            )
        except _Declined:
            return
        except SITE_ERRORS as error:
            await refuse_for_site(error, scope, send)
            return
        async with site:
            await send(
                {
                    "type": "websocket.accept",
                    "subprotocol": site.protocol,
                    "headers": encode_headers(accepted),
                }
            )
            await _pump(site, seconds, receive, send)


async def _pump(site: aiohttp.ClientWebSocketResponse, seconds: float, receive: Receive, send: Send) -> None:
    async def upward() -> None:
        while (message := await receive())["type"] == "websocket.receive":
            text = message.get("text")
            async with asyncio.timeout(seconds):
                await (site.send_bytes(message["bytes"]) if text is None else site.send_str(text))
        reason = (message.get("reason") or "").encode()
        await site.close(code=_sendable(message.get("code")), message=reason)

    async def downward() -> None:
        kinds = {aiohttp.WSMsgType.TEXT: "text", aiohttp.WSMsgType.BINARY: "bytes"}
        while (message := await site.receive()).type in kinds:
            await send({"type": "websocket.send", kinds[message.type]: message.data})
        await send({"type": "websocket.close", "code": _sendable(site.close_code), "reason": message.extra})

    pumps = [asyncio.create_task(upward()), asyncio.create_task(downward())]
    await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait(pumps, timeout=1)
    for pump in pumps:
        pump.cancel()
    await asyncio.gather(*pumps, return_exceptions=True)


def _not_of_handshake(headers: Headers) -> Headers:
    """The headers without those of the handshake, since each half of the tunnel makes its own."""
    return [header for header in headers if not header[0].startswith(("sec-websocket-", "content-length"))]


def _sendable(code: int | None) -> int:
    """A close code that may be sent. 1005 and 1006 only describe a close, so they are replaced."""
    return {None: 1000, 1005: 1000, 1006: 1011}.get(code, code or 1000)
