"""`unstale purge`."""

from contextlib import closing

import click

from unstale.cli.common import console, find_route, map_option
from unstale.cli.urls import read_url
from unstale.config import Map, redis_url
from unstale.reader.target import parse_target
from unstale.reasons import Bypass
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.purge import purge_address, purge_route


@click.command()
@map_option
@click.argument("urls", nargs=-1, metavar="[URL]...")
@click.option("--route", "patterns", multiple=True, metavar="PATTERN", help="Every page of this route.")
@click.option("--all", "everything", is_flag=True, help="Every page.")
def purge(config: Map, urls: tuple[str, ...], patterns: tuple[str, ...], everything: bool) -> None:
    """Drop pages by hand. It needs no worker.

    A URL drops every variant of that page. A bare path does so on every host.
    """
    if everything == bool(urls or patterns):
        raise click.UsageError("give URLs or --route, or else --all")
    # Every argument is checked before anything is dropped.
    purges = [purge_address(_address(config, url)) for url in urls]
    purges += [purge_route(find_route(config, pattern)) for pattern in patterns]
    with closing(Link(redis_url(), config.name, timeout=5)) as link:
        dropped = sum(map(link.run, purges or [purge_route(None)]))
    console.print(f"Dropped {dropped:,} page{'' if dropped == 1 else 's'}.")


def _address(config: Map, url: str) -> Address:
    request = read_url(config, url)
    target = parse_target(config, request.target)
    if isinstance(target, Bypass):
        raise click.UsageError(f"{request.target} is never cached. {target}")
    return Address(target.route, request.headers.get("host", ""), target.text)
