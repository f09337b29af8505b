"""The reader for a site in any language: the ASGI reader around a forwarder."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Self

import aiohttp
from yarl import URL

from unstale.asgi import CacheMiddleware, Receive, Scope, Send, decode_headers, encode_headers, send_reply
from unstale.config import Map
from unstale.errors import MapError
from unstale.reader.flow import log
from unstale.reader.key import CLIENT
from unstale.reader.messages import Headers, Reply, end_to_end, field
from unstale.reader.orders import ORDER_HEADER
from unstale.reader.visitor import is_trusted

CONNECT_SECONDS = 5
HEAD_SECONDS = 60  # from the end of the request to the start of the response

# A site believes these from its proxy, so a visitor must not be able to send them. CGI reads "_" as "-".
_FORWARDING = re.compile(rb"forwarded|x[-_]forwarded.*|(x[-_]real|(x|true)[-_]client|client)[-_]ip")


class Forwarder:
    """An ASGI site that asks `origin`, and no one else."""

    def __init__(self, config: Map) -> None:
        if not config.origin:
            raise MapError(
                f'{config.source}: this needs the site\'s address: origin = "http://127.0.0.1:8000"'
            )
        self.origin, self.via = URL(config.origin), f"1.1 {config.name}"

    async def __aenter__(self) -> Self:
        self.session = _session(aiohttp.TCPConnector(limit=0))
        # The site may close an idle connection just as a write is sent on it, and a write cannot be
        # repeated. NTLM signs in the connection itself. So these requests each get their own.
        self._single_use = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()
        await self._single_use.close()

    def url(self, target: str) -> URL:
        path, _, query = target.partition("?")
        origin = self.origin
        return URL.build(
            scheme=origin.scheme, authority=origin.raw_authority, path=path, query_string=query, encoded=True
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        if not target.startswith(b"/"):
            await _refuse(400, "The request's target is not a path.", scope, send)
            return
        headers = [
            h for h in end_to_end(decode_headers(scope["headers"])) if h[0] not in ("expect", ORDER_HEADER)
        ]
        headers += [*_forwarding(scope, headers), ("via", self.via)]
        # aiohttp writes headers as UTF-8.
        headers = [(name, value.encode("latin-1").decode(errors="replace")) for name, value in headers]
        url = self.url(target.decode(errors="replace"))
        forward = self._tunnel if scope["type"] == "websocket" else self._exchange
        await forward(url, headers, scope, receive, send)

    async def _exchange(self, url: URL, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
        parts: asyncio.Queue[bytes | None] = asyncio.Queue(1)
        sent = dict(scope["headers"])
        has_body = b"transfer-encoding" in sent or sent.get(b"content-length", b"0") != b"0"
        shared = scope["method"] in ("GET", "HEAD") and not has_body and b"authorization" not in sent
        session = self.session if shared else self._single_use
        answered = gone = False

        async def upload() -> AsyncIterator[bytes]:
            while (part := await parts.get()) is not None:
                yield part

        async def listen() -> None:
            nonlocal gone
            while (message := await receive())["type"] == "http.request":
                if has_body:
                    await parts.put(message.get("body", b""))
                if not message.get("more_body"):
                    await parts.put(None)
                    if not answered:
                        limit.reschedule(asyncio.get_running_loop().time() + HEAD_SECONDS)
            gone = True
            if not limit.expired():
                limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                listener = asyncio.create_task(listen())
                try:
                    async with session.request(
                        scope["method"],
                        url,
                        headers=headers,
                        data=upload() if has_body else None,
                        allow_redirects=False,
                    ) as response:
                        answered = True
                        if not gone:
                            limit.reschedule(None)
                        await _relay(response, send)
                finally:
                    listener.cancel()
        except (aiohttp.ClientError, TimeoutError) as error:
            if gone:
                return
            if answered:
                raise  # the server then breaks the connection, which is how the visitor learns of it
            log.warning("%s: %s", self.origin, error or "no answer")
            status = 504 if isinstance(error, TimeoutError) else 502
            await _refuse(status, "The site did not answer.", scope, send)

    async def _tunnel(self, url: URL, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
        async def upward() -> None:
            while (message := await receive())["type"] == "websocket.receive":
                if message.get("text") is None:
                    await site.send_bytes(message["bytes"])
                else:
                    await site.send_str(message["text"])
            await site.close(code=_sendable(message.get("code")))

        async def downward() -> None:
            async for message in site:
                if message.type is not aiohttp.WSMsgType.ERROR:
                    kind = "text" if message.type is aiohttp.WSMsgType.TEXT else "bytes"
                    await send({"type": "websocket.send", kind: message.data})
            await send({"type": "websocket.close", "code": _sendable(site.close_code)})

        await receive()
        headers = [header for header in headers if not header[0].startswith("sec-websocket-")]
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                site = await self.session.ws_connect(url, headers=headers, protocols=scope["subprotocols"])
        except (aiohttp.ClientError, TimeoutError):
            await _refuse(502, "", scope, send)
            return
        async with site:
            await send({"type": "websocket.accept", "subprotocol": site.protocol})
            pumps = [asyncio.create_task(upward()), asyncio.create_task(downward())]
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(pumps, timeout=1)
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)


class Proxy(CacheMiddleware):
    proxied = True

    def __init__(self, forwarder: Forwarder, config: Map, redis_url: str) -> None:
        super().__init__(forwarder, config=config, redis_url=redis_url)
        self._config, self._via = config, forwarder.via.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (b"via", self._via) in scope["headers"]:
            await _refuse(508, "The map's `origin` leads back to the proxy.", scope, send)
            return
        if not is_trusted(self._config, (scope.get("client") or ("",))[0]):
            scope["headers"] = [header for header in scope["headers"] if not _FORWARDING.fullmatch(header[0])]
        await super().__call__(scope, receive, send)


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        max_line_size=65536,
        max_field_size=65536,
    )


def _forwarding(scope: Scope, headers: Headers) -> Headers:
    """Takes X-Forwarded-For out of the headers, and returns what is to be added."""
    client, chain = (scope.get("client") or ("",))[0], field(headers, "x-forwarded-for")
    if client == CLIENT:  # a key's, which has them all
        return []
    headers[:] = [header for header in headers if header[0] != "x-forwarded-for"]
    ours = {
        "x-forwarded-for": f"{chain}, {client}" if chain else client,
        "x-forwarded-proto": scope["scheme"].replace("ws", "http"),
        "x-forwarded-host": field(headers, "host"),
    }
    return [(name, value) for name, value in ours.items() if not field(headers, name)]


async def _relay(response: aiohttp.ClientResponse, send: Send) -> None:
    received = decode_headers(response.raw_headers)
    chunked = "chunked" in field(received, "transfer-encoding").lower()
    # Our server adds its own date, and holds us to any length that we name.
    dropped = ("date", "content-length") if chunked or response.status in (204, 304) else ("date",)
    headers = encode_headers([header for header in end_to_end(received) if header[0] not in dropped])
    framed = chunked or response.content_length is not None
    await send(
        {"type": "http.response.start", "status": response.status, "headers": headers, "framed": framed}
    )
    more = True
    while more:
        part = await response.content.readany()
        more = not response.content.at_eof()
        await send({"type": "http.response.body", "body": part, "more_body": more})


async def _refuse(status: int, text: str, scope: Scope, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    body = f"{text}\n".encode()
    await send_reply(
        Reply(status, [("content-type", "text/plain"), ("content-length", str(len(body)))], body), send
    )


def _sendable(code: int | None) -> int:
    """1005 and 1006 describe a close, and cannot be sent in one."""
    return {None: 1000, 1005: 1000, 1006: 1011}.get(code, code or 1000)
