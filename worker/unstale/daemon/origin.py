"""Having the site render a page, with no visitor: to store it again, or to look at it."""

import asyncio
from typing import Self

import aiohttp
import msgspec

from unstale.config import Map
from unstale.proxy import Forwarder, Proxy
from unstale.reader.key import Key
from unstale.reader.leases import MAX_RENDER_SECONDS
from unstale.reader.orders import ORDER_HEADER, REFRESH_HEADER, REPORT_TYPE, Order, Report, sign
from unstale.reasons import Bypass, Reason
from unstale.store import survey
from unstale.store.link import AsyncLink
from unstale.store.queue import Job


class Origin:
    """Use with `async with`. Its methods raise `Unavailable` if Redis is."""

    def __init__(self, config: Map, redis_url: str) -> None:
        self.link = AsyncLink(redis_url, config.name, timeout=5)
        self._forwarder = Forwarder(config)
        self._proxy = Proxy(self._forwarder, config, redis_url)

    async def __aenter__(self) -> Self:
        await self._forwarder.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._forwarder.__aexit__()
        await self._proxy.close()
        await self.link.close()

    async def fresh(self, key: Key) -> Report:
        """Renders past the cache, and leaves the cache as it is.

        The report has a page unless the response was unstorable. It is comparable with the stored
        one only if its name is the key's: the site may run another release by now.
        """
        return await self._carry_out(key, Order(key.address.name, key.variant.encode()))

    async def examine(self, key: Key, recompute: tuple[str, ...] = ()) -> Report:
        """Like `fresh`, but finishes the render whatever would keep it from being stored. For `doctor`.

        The report has `examined` if the site was asked.
        """
        order = Order(key.address.name, key.variant.encode(), "doctor", examine=True, recompute=recompute)
        return await self._carry_out(key, order)

    async def refresh(self, key: Key, job: Job) -> Report:
        order = Order(key.address.name, key.variant.encode(), job.cause, True, job.replacing, job.unread)
        return await self._carry_out(key, order)

    async def _carry_out(self, key: Key, order: Order) -> Report:
        try:
            async with asyncio.timeout(MAX_RENDER_SECONDS):
                # A page is refreshed by the kind of reader that stored it. Our own proxy renders a proxy's
                # page, and the site's middleware is sent an order for the others.
                return await (self._proxy.carry_out(order) if key.variant.proxied else self._send(key, order))
        except (aiohttp.ClientError, msgspec.DecodeError) as error:
            return Report(order.name, Bypass(Reason.NO_ANSWER, str(error)))
        except TimeoutError:
            return Report(order.name, Bypass(Reason.TOO_SLOW))

    async def _send(self, key: Key, order: Order) -> Report:
        secret = await self.link.run(survey.secret())
        if secret is None:
            return Report(order.name, Bypass(Reason.UNCONFIRMED))
        headers = {"host": key.address.host, "via": self._forwarder.via, ORDER_HEADER: sign(order, secret)}
        headers[REFRESH_HEADER] = order.cause  # for the access log of a server in front of the middleware
        url = self._forwarder.url(key.address.target)
        async with self._forwarder.session.get(url, headers=headers, allow_redirects=False) as response:
            if response.content_type == REPORT_TYPE:
                return msgspec.msgpack.decode(await response.read(), type=Report)
            return Report(order.name, Bypass(Reason.NO_MIDDLEWARE, f"status {response.status}"))
