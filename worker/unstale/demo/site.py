"""The blog behind the cache, with a stamp on each response that says how it was served.

On servers of your own: `uvicorn --factory unstale.demo.site:from_environment`.
"""

import time
from pathlib import Path

from prometheus_client import make_asgi_app

from unstale import config as settings
from unstale.asgi import App, CacheMiddleware, Message, Receive, Scope, Send
from unstale.demo import pages
from unstale.demo.blog import Blog
from unstale.fragments import Fragments

MAP = Path(__file__).with_name("unstale.toml")
# The blog needs no others, and the stamp needs a whole, uncompressed body.
_FORWARDED = (b"host", b"origin", b"sec-fetch-site", b"content-type", b"content-length")
_UNTRUE_ONCE_STAMPED = (b"content-length", b"etag", b"cache-control")


def from_environment() -> App:
    return make_site(settings.database_url(), settings.redis_url())


def make_site(database_url: str, redis_url: str) -> App:
    config = settings.load_map(MAP)
    blog = Blog(config, database_url, Fragments(config=config, redis_url=redis_url).await_until_fresh)
    cached = CacheMiddleware(blog, config=config, redis_url=redis_url)
    metrics = make_asgi_app()

    async def site(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        if scope["path"] == "/metrics":
            await metrics(scope, receive, send)
        else:
            headers = [header for header in scope["headers"] if header[0] in _FORWARDED]
            await cached({**scope, "headers": headers}, receive, _stamping(send))

    return site


def _stamping(send: Send) -> Send:
    began, cache_status = time.perf_counter(), ""

    async def stamp(message: Message) -> None:
        nonlocal cache_status
        if message["type"] == "http.response.start":
            cache_status = dict(message["headers"]).get(b"cache-status", b"").decode("latin-1")
            headers = [header for header in message["headers"] if header[0] not in _UNTRUE_ONCE_STAMPED]
            await send({**message, "headers": [*headers, (b"cache-control", b"no-store")]})
        else:
            html = pages.stamp(cache_status, time.perf_counter() - began)
            await send({**message, "body": message["body"].replace(pages.STAMP.encode(), html.encode())})

    return stamp
