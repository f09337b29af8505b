"""`unstale proxy`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import click
from prometheus_client import REGISTRY, CollectorRegistry, start_http_server

from unstale.cli.common import Command, listen_option, map_option
from unstale.cli.logs import log_option
from unstale.config import Map, redis_url
from unstale.errors import Problem
from unstale.proxy import Forwarder, Proxy
from unstale.proxy.limits import Timeouts
from unstale.proxy.processes import Processes
from unstale.proxy.server import listen_on, serve

log = logging.getLogger("unstale")


def _timeout_option(name: str, help: str) -> Callable[[Command], Command]:
    def check(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
        if not 0.1 <= seconds <= 86400:
            raise click.BadParameter(f"{seconds:g} is not between 0.1 and 86400")
        return seconds

    default = getattr(Timeouts(), name)
    options = {"type": float, "default": default, "show_default": True, "metavar": "SECONDS"}
    return click.option(f"--{name}-timeout", name, callback=check, help=help, **options)


@click.command()
@map_option
@listen_option("127.0.0.1:8080", "Where to take visitors' requests.")
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Serve /metrics on this port of the same host.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    metavar="N",
    help="Processes that take requests. Each uses one core.",
)
@_timeout_option("visitor", "For a visitor to send a request's head or more of its body, or to read more.")
@_timeout_option("origin", "For the site to take more of a request, to answer, or to send more.")
@_timeout_option("idle", "Between requests on a connection. Keep it above your load balancer's.")
@log_option
def proxy(
    config: Map, listen: tuple[str, int], metrics_port: int | None, workers: int, **seconds: float
) -> None:
    """Cache in front of `origin`, for a site in any language."""
    timeouts = Timeouts(**seconds)
    forwarder = Forwarder(config, timeouts.origin)
    reader = Proxy(forwarder, config, redis_url())
    with _naming_the_port(*listen):
        listener = listen_on(*listen)
    address, run = listener.getsockname()[:2], partial(serve, reader, forwarder, listener, timeouts)

    def announce(registry: CollectorRegistry) -> None:
        if metrics_port:
            with _naming_the_port(listen[0], metrics_port):
                start_http_server(metrics_port, listen[0], registry)
        log.info("caching %s on %s:%d", config.origin, *address)

    if workers == 1:
        announce(REGISTRY)
        run()
        return
    with Processes(workers, run) as processes:
        listener.close()  # or visitors would queue at it while the others shut down
        registry = CollectorRegistry()
        registry.register(processes)
        processes.watch(partial(announce, registry))


@contextmanager
def _naming_the_port(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Problem(f"cannot listen on {host}:{port}: {error.strerror}") from None
