"""`unstale sync`."""

from contextlib import closing

import click

from unstale.cli.common import map_option
from unstale.config import Map, redis_url
from unstale.errors import Problem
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
    """Wait until everything committed so far has been applied."""
    with closing(Link(redis_url(), config.name, timeout=5)) as link:
        if not link.run(wait_until_fresh(timeout)):
            raise Problem(f"no worker caught up within {timeout:g} s. `unstale status` says why")
