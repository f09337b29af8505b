"""Asking the cached blog for a page, as one and the same anonymous visitor."""

import asyncio
import time
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from unstale.asgi import App, Message


class Response(NamedTuple):
    status: int
    cache_status: str
    body: bytes
    seconds: float

    @property
    def is_hit(self) -> bool:
        return "; hit" in self.cache_status


@dataclass(frozen=True)
class Visitor:
    """It always names one host, so the pages are warm whichever name a browser reaches the demo by."""

    app: App
    host: str

    async def get(self, path: str) -> Response:
        """`path` is percent-encoded."""
        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": "GET",
            "scheme": "http",
            "path": unquote(path),
            "raw_path": path.encode("latin-1"),
            "query_string": b"",
            "headers": [(b"host", self.host.encode())],
        }
        received, sent = asyncio.Queue[Message](), asyncio.Queue[Message]()
        received.put_nowait({"type": "http.request", "body": b""})
        began = time.perf_counter()
        await self.app(scope, received.get, sent.put)
        seconds = time.perf_counter() - began
        head, *parts = (sent.get_nowait() for _ in range(sent.qsize()))
        cache_status = dict(head["headers"])[b"cache-status"].decode("latin-1")
        return Response(head["status"], cache_status, b"".join(part["body"] for part in parts), seconds)
