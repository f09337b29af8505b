"""The ASGI reader, with what it must check when visitors reach it directly."""

import re
from contextlib import suppress

from unstale.asgi import CacheMiddleware, Receive, Scope, Send
from unstale.config import Map
from unstale.proxy.client import SITE_ERRORS
from unstale.proxy.forwarder import Forwarder
from unstale.proxy.responses import refuse, refuse_for_site
from unstale.reader.forwarded import is_trusted
from unstale.reader.orders import Order, Report

# A site believes these from its proxy, so a visitor must not be able to send them. CGI reads "_" as "-".
_FORWARDING = re.compile(rb"forwarded|x[-_]forwarded.*|(x[-_]real|(x|true)[-_]client|client)[-_]ip")


class Proxy(CacheMiddleware):
    proxied = True

    def __init__(self, forwarder: Forwarder, config: Map, redis_url: str) -> None:
        super().__init__(forwarder, config=config, redis_url=redis_url)
        self._config, self._via, self._forwarder = config, forwarder.via.encode(), forwarder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (b"via", self._via) in scope["headers"]:
            await refuse(508, "The map's `origin` leads back to the proxy.", scope, send)
            return
        if not is_trusted(self._config, (scope.get("client") or ("",))[0]):
            scope["headers"] = [header for header in scope["headers"] if not _FORWARDING.fullmatch(header[0])]
        await self._find_agent()
        try:
            await super().__call__(scope, receive, send)
        except SITE_ERRORS as error:
            # The reader may have held the response back. If not, the server refuses a second one, and
            # breaks the connection, which is how the visitor learns that the first is not whole.
            with suppress(RuntimeError):
                await refuse_for_site(error, scope, send)

    async def carry_out(self, order: Order) -> Report:
        await self._find_agent()
        return await super().carry_out(order)

    async def _find_agent(self) -> None:
        if greeter := self._forwarder.greeter:
            self._reader.context.agent = await greeter.release()
