"""`unstale sync`."""

import time
from contextlib import closing

import click

from unstale.cli.common import map_option
from unstale.config import Map, redis_url
from unstale.errors import Problem
from unstale.store import edge
from unstale.store.inbox import wait_until_fresh
from unstale.store.link import Link


@click.command()
@map_option
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait before exiting with 1.",
)
def sync(config: Map, timeout: float) -> None:
    """Wait until everything committed so far has been applied, and the map's [edge] purged."""
    deadline = time.monotonic() + timeout
    with closing(Link(redis_url(), config.name, timeout=5)) as link:
        if not link.run(wait_until_fresh(timeout)):
            raise Problem(f"no worker caught up within {timeout:g} s. `unstale status` says why")
        if config.edge and not link.run(edge.wait_until_purged(deadline - time.monotonic())):
            why = link.run(edge.failure()) or "`unstale status` says why"
            raise Problem(f"the cache has caught up, but the edge was not purged within {timeout:g} s: {why}")
