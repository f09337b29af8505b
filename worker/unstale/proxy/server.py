"""The proxy's process: its socket, and uvicorn on it."""

import asyncio
import gc
import resource
import signal
import socket
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn

from unstale.proxy.app import Proxy
from unstale.proxy.forwarder import Forwarder
from unstale.proxy.limits import MAX_WEBSOCKET_MESSAGE_BYTES, SHUTDOWN_SECONDS, Timeouts
from unstale.proxy.shortcut import ShortcutConnection

# Accepted sockets inherit these, where the system has them.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,  # or a body waits for the head to be acknowledged
    # Without this the kernel buffers megabytes of a response, and a slow visitor looks like one who has
    # stopped reading.
    "TCP_NOTSENT_LOWAT": 65536,
    # Finds in a minute that a visitor has lost their network, even on a stream that is silent.
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}


def listen_on(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        with suppress(AttributeError, OSError):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listener


def serve(proxy: Proxy, forwarder: Forwarder, listener: socket.socket, timeouts: Timeouts) -> None:
    """Serves visitors until SIGINT or SIGTERM."""
    # Raise the limit on open files. At the usual 1,024, that many silent visitors would keep out all the
    # others.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS names a limit that it does not allow
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    connection: Any = partial(ShortcutConnection, proxy, timeouts)
    settings = uvicorn.Config(
        proxy,
        interface="asgi3",
        lifespan="off",
        http=connection,
        ws="wsproto",
        ws_max_size=MAX_WEBSOCKET_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # a small message could inflate to any size before it is measured
        proxy_headers=False,  # the map's trusted_proxies decides
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="warning",
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(settings)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)  # uvicorn raises the signal again once it has stopped

    async def run() -> None:
        async with forwarder:
            await server.serve([listener])

    gc.set_threshold(10_000)  # at Python's 700, a few requests in flight are enough to start a collection
    with asyncio.Runner(loop_factory=settings.get_loop_factory()) as runner:
        runner.run(run())
