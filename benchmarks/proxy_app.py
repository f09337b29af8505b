"""The proxy as a plain ASGI application, without its own connection, so that any server can run it."""

from unstale.config import load_map, redis_url
from unstale.proxy import Forwarder, Proxy
from unstale.proxy.limits import Timeouts

config = load_map()
forwarder = Forwarder(config, Timeouts().origin)
proxy = Proxy(forwarder, config, redis_url())


async def app(scope, receive, send):
    if scope["type"] != "lifespan":
        await proxy(scope, receive, send)
        return
    await receive()
    async with forwarder:
        await send({"type": "lifespan.startup.complete"})
        await receive()
    await send({"type": "lifespan.shutdown.complete"})
