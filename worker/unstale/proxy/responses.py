"""Sending a response that is not a stored page: the site's, as it arrives, or a refusal."""

import asyncio

import aiohttp

from unstale.asgi import Message, Scope, Send, decode_headers, encode_headers, send_reply
from unstale.reader.messages import Headers, Reply, end_to_end, field
from unstale.reader.reader import log


def site_headers(response: aiohttp.ClientResponse) -> Headers:
    """The site's headers that are passed to the visitor. Date is left out, since our server adds its own."""
    return [header for header in end_to_end(decode_headers(response.raw_headers)) if header[0] != "date"]


async def relay(response: aiohttp.ClientResponse, seconds: float, send: Send) -> None:
    """Passes the response on. Raises TimeoutError after `seconds` of silence, except in an event stream."""
    headers = site_headers(response)
    chunked = "chunked" in field(decode_headers(response.raw_headers), "transfer-encoding").lower()
    if chunked or response.status in (204, 304):  # uvicorn would enforce the length
        headers = [header for header in headers if header[0] != "content-length"]
    framed = chunked or response.content_length is not None
    start = {"type": "http.response.start", "status": response.status, "headers": encode_headers(headers)}
    await send({**start, "framed": framed})
    silence = None if response.content_type == "text/event-stream" else seconds
    more = True
    while more:
        async with asyncio.timeout(silence):
            part = await response.content.readany()
        more = not response.content.at_eof()
        await send({"type": "http.response.body", "body": part, "more_body": more})


async def refuse(status: int, text: str, scope: Scope, send: Send) -> None:
    body = f"{text}\n".encode()
    reply = Reply(status, [("content-type", "text/plain"), ("content-length", str(len(body)))], body)
    await send_reply(reply, instead_of_websocket(send) if scope["type"] == "websocket" else send)


async def refuse_for_site(error: Exception, scope: Scope, send: Send) -> None:
    log.warning("the site did not answer, or broke off: %s", str(error) or "it timed out")
    await refuse(504 if isinstance(error, TimeoutError) else 502, "The site did not answer.", scope, send)


def instead_of_websocket(send: Send) -> Send:
    """Sends an ordinary response to a visitor who asked for a WebSocket."""

    async def renamed(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    return renamed
