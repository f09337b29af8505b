"""`unstale proxy`."""

import asyncio
import logging
import signal
import socket

import click
import uvicorn
from prometheus_client import start_http_server

from unstale.cli.common import listen_option, map_option
from unstale.cli.logs import log_option
from unstale.config import Map, redis_url
from unstale.errors import Problem
from unstale.proxy import Forwarder, Proxy

log = logging.getLogger("unstale")


@click.command()
@map_option
@listen_option("127.0.0.1:8080", "Where to take visitors' requests.")
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Serve /metrics on this port of the same host.",
)
@log_option
def proxy(config: Map, listen: tuple[str, int], metrics_port: int | None) -> None:
    """Cache in front of `origin`, for a site in any language.

    One process uses one core. Start several to use more.
    """
    forwarder = Forwarder(config)
    settings = uvicorn.Config(
        Proxy(forwarder, config, redis_url()),
        interface="asgi3",
        lifespan="off",
        ws="wsproto",
        proxy_headers=False,  # the map's trusted_proxies decides
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="warning",
        timeout_keep_alive=75,  # longer than a load balancer's, so that it is not us who close
        timeout_graceful_shutdown=10,
    )
    host, port = listen
    try:
        listener = socket.create_server(listen, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        if metrics_port:
            start_http_server(port := metrics_port, host)
    except OSError as error:
        raise Problem(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Accepted sockets inherit it. Without it, a body waits for the head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    server = uvicorn.Server(settings)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)  # uvicorn raises the signal again once it has stopped

    async def serve() -> None:
        async with forwarder:
            await server.serve([listener])

    log.info("caching %s on %s:%d", config.origin, *listener.getsockname()[:2])
    with asyncio.Runner(loop_factory=settings.get_loop_factory()) as runner:
        runner.run(serve())
