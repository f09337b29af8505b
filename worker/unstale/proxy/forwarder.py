"""Decides what the site is asked, and on which connection."""

from typing import Self

from yarl import URL

from unstale.asgi import Receive, Scope, Send, decode_headers
from unstale.config import Map
from unstale.config.environment import agent_secret
from unstale.errors import MapError
from unstale.proxy.agent import Greeter, LogCutter
from unstale.proxy.client import header_text, pooled_session, single_use_session
from unstale.proxy.fills import FILL, FILL_HEADER
from unstale.proxy.limits import Timeouts
from unstale.proxy.responses import refuse
from unstale.proxy.round_trip import RoundTrip, has_body
from unstale.proxy.tunnel import tunnel
from unstale.proxy.x_forwarded import with_x_forwarded
from unstale.reader.key import CLIENT
from unstale.reader.messages import end_to_end, field
from unstale.reader.orders import ORDER_HEADER
from unstale.recording.protocol import AGENT_HEADER, CLUES_HEADER, GREETING, OFF_HEADER, REPORTS_HEADER, ask
from unstale.recording.reported import awaited

_NOT_PASSED = ("expect", ORDER_HEADER, AGENT_HEADER, REPORTS_HEADER, OFF_HEADER, CLUES_HEADER, FILL_HEADER)


class Forwarder:
    """An ASGI app that passes each request to the map's `origin`, and never to another host."""

    def __init__(self, config: Map, seconds: float = Timeouts().origin) -> None:
        if not config.origin:
            raise MapError(
                f'{config.source}: this needs the site\'s address: origin = "http://127.0.0.1:8000"'
            )
        self.origin, self.via, self.seconds = URL(config.origin), f"1.1 {config.name}", seconds
        self._secret = agent_secret()
        self._off = config.record.off

    async def __aenter__(self) -> Self:
        self._single_use = single_use_session()
        self.session = pooled_session(self._single_use)
        self.greeter = Greeter(self._secret, self.session, self.url(GREETING)) if self._secret else None
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.greeter:
            await self.greeter.close()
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
            return await refuse(400, "The request's target is not a path.", scope, send)
        url = self.url(target.decode(errors="replace"))
        headers = [h for h in end_to_end(decode_headers(scope["headers"])) if h[0] not in _NOT_PASSED]
        peer = (scope.get("client") or ("",))[0]
        if peer != CLIENT:  # a render from the key has these headers already
            headers = with_x_forwarded(headers, peer, scope["scheme"].replace("ws", "http"))
        headers.append(("via", self.via))
        headers = [(name, header_text(value)) for name, value in headers]
        if scope["type"] == "websocket":
            return await tunnel(url, headers, self.seconds, scope, receive, send)
        recording, nonce = awaited.get(), ""
        if recording:
            nonce, asking = ask(self._secret, url.raw_path_qs)
            # A server between us and the site must not compress the log in with the body.
            headers = [h for h in headers if h[0] != "accept-encoding"]
            headers += [(AGENT_HEADER, asking), (REPORTS_HEADER, nonce)]
            if recording.log.clues is not None:
                headers.append((CLUES_HEADER, nonce))
            if self._off:
                headers.append((OFF_HEADER, " ".join([nonce, *self._off])))
        elif fill := scope.get(FILL):
            headers += fill.headers(self._secret, url.raw_path_qs)
        if self._secret:
            send = LogCutter(send, recording, nonce)
        # The site may close an idle connection just as a write is sent on it, and a write cannot be
        # repeated. NTLM signs in the connection itself. So these requests each get their own.
        shared = scope["method"] in ("GET", "HEAD") and not (
            has_body(scope) or field(headers, "authorization")
        )
        session = self.session if shared else self._single_use
        return await RoundTrip(self.seconds, scope, receive, send).run(session, url, headers)
