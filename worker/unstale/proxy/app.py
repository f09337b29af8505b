"""The proxy's ASGI app: the ASGI reader, plus the checks that it needs with no server in front of it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from unstale.asgi import CacheMiddleware, Receive, Scope, Send
from unstale.config import Map
from unstale.proxy.client import SITE_ERRORS
from unstale.proxy.fills import FillRequest
from unstale.proxy.forwarder import Forwarder
from unstale.proxy.plain import FORWARDING, read_plain
from unstale.proxy.responses import refuse, refuse_for_site
from unstale.reader.fills import Fill
from unstale.reader.forwarded import is_trusted
from unstale.reader.orders import Order, Report
from unstale.reader.origin import Outcome
from unstale.recording.reported import awaited
from unstale.store.link import AsyncLink
from unstale.store.operation import Operation

BEGUN = "unstale.begun"  # in a scope: what is left of a look-up that `Proxy.begin` started


class Proxy(CacheMiddleware):
    """Belongs to one event loop, as its forwarder does."""

    proxied = True

    def __init__(self, forwarder: Forwarder, config: Map, redis_url: str) -> None:
        super().__init__(forwarder, config=config, redis_url=redis_url)
        self._config, self._via, self._forwarder = config, forwarder.via.encode(), forwarder
        self._link: AsyncLink | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        awaited.set(None)  # a task inherits the variables of whichever request started it
        if (b"via", self._via) in scope["headers"]:
            await refuse(508, "The map's `origin` leads back to the proxy.", scope, send)
            return
        if not is_trusted(self._config, (scope.get("client") or ("",))[0]):
            scope["headers"] = [
                h for h in scope["headers"] if not FORWARDING.fullmatch(h[0].decode("latin-1"))
            ]
        self._link = await self._links.current()
        if not (begun := scope.pop(BEGUN, None)):
            await self._find_agent()
        try:
            await (
                self._answer(scope, receive, send, begun) if begun else super().__call__(scope, receive, send)
            )
        except SITE_ERRORS as error:
            # Send an error page, in case the reader was still holding the response back. If that has begun,
            # the server refuses a second one and breaks the connection, which tells the visitor that the
            # first is not whole.
            with suppress(RuntimeError):
                await refuse_for_site(error, scope, send)

    def begin(
        self,
        data: bytes,
        client: str,
        finish: Callable[[Outcome], None],
        go_on: Callable[[Operation[Outcome]], None],
    ) -> bool:
        """Looks up a plain GET without starting a task. False if the request must go through ASGI instead."""
        request = read_plain(data, client, is_trusted(self._config, client))
        if not (request and self._link) or request.headers.get("via") == self._forwarder.via:
            return False
        if greeter := self._forwarder.greeter:
            if (release := greeter.known_release()) is None:
                return False
            self._reader.context.agent = release
        self._link.begin(self._reader.answer(request), finish, go_on)
        return True

    async def carry_out(self, order: Order) -> Report:
        await self._find_agent()
        return await super().carry_out(order)

    async def close(self) -> None:
        await self._links.close()

    async def _fill(self, fill: Fill, scope: Scope, receive: Receive, send: Send) -> None:
        count_bypass = partial(self._reader.note_bypass, fill.request)
        await FillRequest(fill, send, count_bypass).run(self._forwarder, scope, receive)

    async def _find_agent(self) -> None:
        if greeter := self._forwarder.greeter:
            self._reader.context.agent = await greeter.release()
