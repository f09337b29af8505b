"""What all commands share: the map option and the terminal."""

import textwrap
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, TypeVar

import click
import msgspec
from rich.console import Console
from rich.text import Text

from unstale.config import Map, Route, load_map

Command = TypeVar("Command", bound=Callable[..., Any])

ROWS = 10  # of each list, so that it all fits on one screen

# Routes, URLs and SQL are users' text, so nothing is read as markup. Style with rich.text.Text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str, lead: str | Text = "", style: str = "") -> None:
    """Prints prose, which a terminal gets wrapped between words, to the right of `lead`.

    What is meant to be pasted goes by `console.print`, which never breaks a line.
    """
    lead = Text.assemble(lead)
    for line in _wrap(text, console.width - lead.cell_len) if console.is_terminal else [text]:
        console.print(Text.assemble(lead, (line, style)))
        lead = Text(" " * lead.cell_len)


def complain(message: str) -> None:
    """Prints to standard error. Each line is one fault, so in a terminal its continuation is indented."""
    errors = Console(stderr=True)
    for fault in message.splitlines():
        click.echo("\n  ".join(_wrap(fault, errors.width - 2)) if errors.is_terminal else fault, err=True)


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(20, width), break_long_words=False, break_on_hyphens=False)


def map_option(command: Command) -> Command:
    """Passes the loaded map as `config`."""
    return click.option(
        "--config",
        metavar="FILE",
        help="The map. Default: $UNSTALE_CONFIG, or ./unstale.toml.",
        callback=lambda _context, _option, path: load_map(path),
    )(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value, order="deterministic")))


def show_rest(count: int, indent: str = "") -> None:
    """Says how many items were left out of a list, if any were."""
    if count > 0:
        console.print(f"{indent}and {count:,} more, in --json", style="dim")


def span(seconds: float | None) -> str:
    seconds = seconds or 0
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"


def listen_option(default: str, help: str) -> Callable[[Command], Command]:
    """Passes a host and a port as `listen`."""

    def parse(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 65536):
            raise click.BadParameter(f'"{text}" is not HOST:PORT, such as {default}')
        return host.strip("[]") or "127.0.0.1", int(port)

    return click.option(
        "--listen", default=default, show_default=True, metavar="HOST:PORT", callback=parse, help=help
    )


def find_route(config: Map, pattern: str) -> Route:
    routes = {route.pattern.text: route for route in config.routes}
    if pattern not in routes:
        close = get_close_matches(pattern, routes, n=1)
        hint = f'. Did you mean "{close[0]}"?' if close else ""
        raise click.UsageError(f'{config.source} has no route "{pattern}"{hint}')
    return routes[pattern]
