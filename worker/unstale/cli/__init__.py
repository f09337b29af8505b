"""The commands and their output. Nothing else prints."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click
import psycopg

from unstale.cli.common import complain
from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem

# In the order in which a newcomer needs them. Each one's module loads only when it is called.
COMMANDS = (
    "demo", "init", "check", "install", "run", "proxy", "edge", "doctor", "status", "explain", "sync",
    "purge", "warm", "audit", "uninstall",
)  # fmt: skip


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module("unstale.cli." + cmd_name.replace("uninstall", "install"))
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Problem, psycopg.Error) as error:
            complain(describe(error))
            sys.exit(2 if isinstance(error, MapError) else 1)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise  # click ends these quietly
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            if isinstance(error, OSError):
                complain(describe(error))
            else:
                bug = "This is a bug in unstale. Run it with PYTHONDEVMODE=1 to see where"
                complain(f"{type(error).__name__}: {describe(error)}. {bug}")
            sys.exit(1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="unstale", prog_name="unstale")
def main() -> None:
    """A page cache for Postgres-backed sites that keeps itself fresh.

    Connections come from DATABASE_URL and REDIS_URL. Exit status: 0 fine, 1 a problem found,
    2 wrong usage or map.
    """
    # Or Python searches all that was imported for garbage as it exits, which is slow for a short command.
    atexit.register(gc.freeze)
