"""The proxy's side of a fill. `reader/fills.py` says what that is, and docs/agents.md how it travels."""

import asyncio
from collections.abc import Callable
from typing import Annotated

import aiohttp
import msgspec

from unstale.asgi import App, Message, Receive, Scope, Send, decode_headers, encode_headers, send_reply
from unstale.reader.fills import Fill
from unstale.reader.messages import Headers, Reply, cache_status, field
from unstale.reader.orders import REFRESH_HEADER
from unstale.reader.slots import Filling
from unstale.reasons import Bypass, Reason
from unstale.recording.protocol import AGENT_HEADER, ask

FILL_HEADER = "unstale-fill"
FILL = "unstale.fill"  # in a scope: the FillRequest that the forwarder is to send
MAX_ANSWER_BYTES = 200_000
OUTAGE_SECONDS = 10.0  # after which a visitor with no session gets the page without its tokens
NOT_FOR_THEM = Bypass(Reason.SESSION)

# A token needs no escape, wherever it stands in a page.
_Token = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9+/=_-]{1,500}\Z")]
_decode_tokens = msgspec.json.Decoder(list[_Token]).decode


class FillRequest:
    """Sends the visitor their page once the agent has answered, or else the site's own response."""

    def __init__(self, fill: Fill, send: Send, count_bypass: Callable[[Bypass], object]) -> None:
        self._fill, self._send, self._count_bypass = fill, send, count_bypass
        self._limit = asyncio.timeout(None if fill.has_session else OUTAGE_SECONDS)
        self._nonce = ""
        self._is_relaying = False
        self._cookies: Headers | None = None  # the answer's Set-Cookie headers, once the agent has answered
        self._answer = bytearray()

    def headers(self, secret: str, target: str) -> Headers:
        self._nonce, asking = ask(secret, target)
        return [(AGENT_HEADER, asking), (FILL_HEADER, f"{self._nonce} {self._fill.note}")]

    async def run(self, forwarder: App, scope: Scope, receive: Receive) -> None:
        headers = [header for header in scope["headers"] if header[0] != REFRESH_HEADER.encode()]
        # The answer to a HEAD would have no tokens. Our server leaves the body out for the visitor.
        scope = {**scope, "method": "GET", "headers": headers, FILL: self}
        try:
            async with self._limit:
                await forwarder(scope, receive, self._collect)
        except TimeoutError:
            if not self._limit.expired():
                raise
            await self._send_page(self._fill.reply_in_outage())

    async def _collect(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message = self._begin(message)
        if self._is_relaying:
            await self._send(message)
        elif message["type"] == "http.response.body":
            await self._take(message["body"], message.get("more_body", False))

    def _begin(self, message: Message) -> Message:
        self._limit.reschedule(None)
        headers = decode_headers(message["headers"])
        if answered := field(headers, FILL_HEADER):
            if answered != self._nonce:  # these are some other visitor's tokens
                raise aiohttp.ClientPayloadError("a cache between the proxy and the agent repeated a fill")
            self._cookies = [header for header in headers if header[0] == "set-cookie"]
        elif message["status"] < 500 or self._fill.has_session:
            self._is_relaying = True
            self._count_bypass(NOT_FOR_THEM)
            headers.append(("cache-status", cache_status("bypass", NOT_FOR_THEM)))
        return {**message, "headers": encode_headers(headers)}

    async def _take(self, part: bytes, more: bool) -> None:
        if len(self._answer) <= MAX_ANSWER_BYTES:
            self._answer += part
        if not more:
            await self._send_page(self._make_reply())

    def _make_reply(self) -> Reply | None:
        if self._cookies is None:  # it was an error, and the visitor has no session
            return self._fill.reply_in_outage()
        try:
            tokens = [token.encode() for token in _decode_tokens(self._answer)]
        except ValueError:  # its message may quote a token
            return None
        return self._fill.reply(Filling(tokens, self._cookies))

    async def _send_page(self, reply: Reply | None) -> None:
        if not reply:
            raise aiohttp.ClientPayloadError("the agent's answer to a fill is malformed")
        await send_reply(reply, self._send)
