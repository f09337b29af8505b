"""The commands and their output. Nothing else prints."""

import sys
from importlib import import_module
from typing import Any

import click
import psycopg

from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem

# By module, in the order in which a newcomer needs them. Each loads only when it is called.
COMMANDS = {
    "demo": "demo",
    "init": "init",
    "check": "check",
    "install": "install",
    "run": "run",
    "proxy": "proxy",
    "status": "status",
    "explain": "explain",
    "sync": "sync",
    "purge": "purge",
    "warm": "warm",
    "audit": "audit",
    "uninstall": "install",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"unstale.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Problem, psycopg.Error) as error:
            click.echo(describe(error), err=True)
            sys.exit(2 if isinstance(error, MapError) else 1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="unstale", prog_name="unstale")
def main() -> None:
    """A page cache for Postgres-backed sites that keeps itself fresh.

    Connections come from DATABASE_URL and REDIS_URL. Exit status: 0 fine, 1 a problem found,
    2 wrong usage or map.
    """
