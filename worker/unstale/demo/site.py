"""The blog behind the cache: by itself for the Compose stack, and with its panel for `unstale demo`.

On servers of your own: `uvicorn --factory unstale.demo.site:from_environment`.
"""

import os
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from prometheus_client import make_asgi_app

from unstale import config as settings
from unstale.asgi import App, CacheMiddleware, Receive, Scope, Send, send_reply
from unstale.demo.blog import Blog, BlogError, connect
from unstale.demo.panel import EDITS, SCRIPT, panel
from unstale.demo.visits import Visitor
from unstale.demo.watcher import Watcher
from unstale.reader.messages import Reply

MAP = Path(__file__).with_name("unstale.toml")
_PAGE_HEADERS = [
    ("content-type", "text/html; charset=utf-8"),
    ("cache-control", "no-store"),  # otherwise Back could show a copy from the browser's disk
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
        f"frame-ancestors 'none'; script-src 'sha256-{b64encode(sha256(SCRIPT.encode()).digest()).decode()}'",
    ),
]


def from_environment() -> App:
    blog = Blog(settings.database_url())
    cached = CacheMiddleware(blog, config=os.environ.get("UNSTALE_CONFIG", MAP))  # all that a site needs
    metrics: App = make_asgi_app()

    async def site(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            app = metrics if scope["path"] == "/metrics" else cached
            await app(scope, receive, send)

    return site


def with_panel(visitor: Visitor, watcher: Watcher, database_url: str) -> App:
    async def answer(scope: Scope) -> Reply:
        # The report is taken before the page. A newer report beside an older page would never be reloaded.
        report = watcher.report
        match scope["method"], scope["path"]:
            case "GET", "/demo/report":
                return _text(200, str(report.time))
            case "POST", "/demo/edit":
                # The edit is named in a header, since a browser lets no other site send one.
                return await _edit(database_url, dict(scope["headers"]).get(b"demo-edit", b""))
            case "GET" | "HEAD", _:
                page = await visitor.get(scope["raw_path"].decode("latin-1"))
                headers = [*_PAGE_HEADERS, ("cache-status", page.cache_status)]
                return Reply(page.status, headers, page.body + panel(report, page).encode())
        return _text(501, "This blog takes only GET and HEAD.")

    async def site(scope: Scope, receive: Receive, send: Send) -> None:
        await send_reply(await answer(scope), send)

    return site


async def _edit(database_url: str, label: bytes) -> Reply:
    sql = EDITS.get(label.decode("latin-1"))
    if not sql:
        return _text(400, "There is no such edit.")
    try:
        async with connect(database_url) as db:
            cursor = await db.execute(sql)
    except BlogError as error:
        return _text(error.status, error.message)
    if not cursor.rowcount:
        return _text(409, "That row is gone, so nothing was written.")
    return _text(200, "Written.")


def _text(status: int, text: str) -> Reply:
    headers = [("content-type", "text/plain; charset=utf-8"), ("cache-control", "no-cache")]
    return Reply(status, headers, text.encode())
