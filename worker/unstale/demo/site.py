"""The blog behind the cache. Each response then gets a stamp and a panel, which show what the cache did.

On servers of your own: `uvicorn --factory unstale.demo.site:from_environment`.
"""

import asyncio
import os
import secrets
import time
from base64 import b64encode
from hashlib import sha256
from html import escape
from pathlib import Path

from prometheus_client import make_asgi_app

from unstale import config as settings
from unstale.asgi import App, CacheMiddleware, Message, Receive, Scope, Send, read_request
from unstale.demo import pages
from unstale.demo.blog import Blog
from unstale.demo.panel import Panel
from unstale.fragments import Fragments
from unstale.reader.edge_rules import RULES_HEADER

MAP = Path(__file__).with_name("unstale.toml")
SYNC_SECONDS = 20  # on a busy machine, a slow save is better than one that seems to be lost
_UNTRUE_ONCE_STAMPED = (b"content-length", b"etag", b"cache-control")
_HEADERS = [
    (b"cache-control", b"no-store"),
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'; "
        b"script-src 'sha256-%s'" % b64encode(sha256(pages.SCRIPT.encode()).digest()),
    ),
]


def from_environment() -> App:
    return make_site(settings.database_url(), settings.redis_url(), os.environ.get("UNSTALE_CONFIG", MAP))


def make_site(database_url: str, redis_url: str, map_path: Path | str = MAP) -> App:
    config = settings.load_map(map_path)
    fragments = Fragments(config=config, redis_url=redis_url)
    blog = Blog(database_url, lambda: fragments.await_until_fresh(SYNC_SECONDS))
    cached = CacheMiddleware(blog, config=config, redis_url=redis_url)  # all that a site of yours needs
    panel = Panel(config, database_url, redis_url)
    metrics: App = make_asgi_app()

    async def site(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return None
        if scope["path"] == "/metrics":
            return await metrics(scope, receive, send)
        if RULES_HEADER.encode() in dict(scope["headers"]) and config.match(scope["path"]):
            return await cached(scope, receive, send)  # an edge would show everyone the first stamp
        send = _filling(send, read_request(scope).target, panel)
        if scope["method"] == "POST":
            # The middleware would drop the page that a form leads to. Here only the database may tell it.
            return await blog(scope, receive, send)
        # The blog needs no other header, and the stamp needs a whole, uncompressed body.
        host = [header for header in scope["headers"] if header[0] == b"host"]
        return await cached({**scope, "headers": host}, receive, send)

    return site


def _filling(send: Send, target: str, panel: Panel) -> Send:
    began, cache_status = time.perf_counter(), ""

    async def fill(message: Message) -> None:
        nonlocal cache_status
        if message["type"] == "http.response.start":
            cache_status = dict(message["headers"]).get(b"cache-status", b"").decode("latin-1")
            headers = [header for header in message["headers"] if header[0] not in _UNTRUE_ONCE_STAMPED]
            return await send({**message, "headers": headers + _HEADERS})
        if body := message["body"]:
            for place, html in {
                pages.STAMP: _stamp(cache_status, time.perf_counter() - began),
                pages.PANEL: await asyncio.to_thread(panel.html, target),
                pages.TICKET: f'<input type="hidden" name="ticket" value="{secrets.token_hex(16)}">',
                pages.BACK: f'<input type="hidden" name="back" value="{escape(target)}">',
            }.items():
                body = body.replace(place.encode(), html.encode())
        return await send({**message, "body": body})

    return fill


def _stamp(cache_status: str, seconds: float) -> str:
    took = f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    if "; hit" in cache_status:
        kind, words = "hit", f"<b>From the cache</b> in {took}"
    elif "fwd=stale; stored" in cache_status:
        kind, words = "hit", f"<b>Not dropped.</b> Its life had ended, so it was rendered again in {took}"
    elif "; stored" in cache_status:
        kind, words = "miss", f"<b>Rendered</b> in {took}, and stored"
    elif "detail=new-url" in cache_status:
        kind, words = "miss", f"<b>Rendered</b> in {took}, as the first request for its URL"
    else:
        kind, words = "miss", f"<b>Rendered</b> in {took}, and not stored"
    # The answer to a form has no Cache-Status, and to leave it would lose what was typed.
    links = '<a href="">Load again</a> <a href="#panel">Depends on…</a>' * bool(cache_status)
    title = f"Cache-Status: {escape(cache_status)}"
    return f'<div id="stamp" class="{kind}" title="{title}"><span>{words}</span> {links}</div>'
