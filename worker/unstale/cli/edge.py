"""`unstale edge`."""

import re

import click

from unstale.cli.common import map_option
from unstale.config import Map
from unstale.daemon.edge import SERVICES
from unstale.errors import MapError


def _host_and_port(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([\w.-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", text, re.ASCII)
    if not found or not 0 < int(found[3]) < 65536:
        raise click.BadParameter(f'"{text}" is not HOST:PORT, such as 127.0.0.1:8080')
    return found[1] or found[2], int(found[3])


@click.command(short_help="Print the configuration for Varnish or a CDN.")
@map_option
@click.option(
    "--reader",
    default="127.0.0.1:8080",
    show_default=True,
    metavar="HOST:PORT",
    callback=_host_and_port,
    help="Where the edge reaches the proxy, or the site with its middleware.",
)
def edge(config: Map, reader: tuple[str, int]) -> None:
    """Print the configuration of the map's [edge]: a whole VCL file for Varnish, or a CDN's rules.

    It holds no secret. Print it again after a change to the map.
    """
    if not config.edge:
        raise MapError(f'{config.source} has no [edge]. Add one, with kind = "varnish" and its url')
    click.echo(SERVICES[config.edge.kind].configuration(config, reader), nl=False)
