"""`unstale demo`."""

import os
import shlex
import shutil
import signal
import socket
from contextlib import suppress

import click
from click.core import ParameterSource
from rich.text import Text

from unstale.cli.common import console, listen_option, say
from unstale.demo.site import MAP
from unstale.demo.stack import Demo, run_demo
from unstale.errors import Problem

SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
UPDATE = "update posts set title = 'Fresh at ' || localtime(0) where slug = 'stale-bread'"


@click.command(short_help="Try it on a small blog, with servers of its own.")
@listen_option("127.0.0.1:8400", "Where to serve the blog. If the default port is busy, it takes a free one.")
@click.pass_context
def demo(context: click.Context, listen: tuple[str, int]) -> None:
    """Try it on a small blog, with private Postgres and Redis servers.

    It touches none of your databases, and removes its own when it stops.
    """
    # Left pending, a signal cannot cut a start or a clean-up short. Threads inherit the mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]  # libpq's settings are meant for the user's own server
    chosen = context.get_parameter_source("listen") is not ParameterSource.DEFAULT
    with bind(*listen, or_any_port=not chosen) as listener:
        # Without it, a body waits for the head to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        console.print(Text("Starting Postgres, Redis, the worker and a blog...", "dim"))
        host = url_host(listener)
        try:
            with run_demo(listener, host) as running:
                if not stopping():
                    welcome(f"http://{host}/", running)
                    signal.sigwait(SIGNALS)
        except Problem:
            if not stopping():  # Ctrl-C can also reach a server at the instant of its start
                raise
    with suppress(OSError):  # the terminal may be gone
        console.print(Text("\nStopped. The servers and their data are gone.", "dim"))


def stopping() -> bool:
    return bool(SIGNALS & signal.sigpending())


def bind(host: str, port: int, *, or_any_port: bool) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if or_any_port:
            return bind(host, 0, or_any_port=False)
        reason = str(error.strerror).partition(" (while")[0]
        raise Problem(f"cannot listen on {host}:{port}: {reason}. Choose another with --listen") from None


def url_host(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def welcome(url: str, running: Demo) -> None:
    psql = "psql" if shutil.which("psql") else shlex.quote(str(running.psql))
    settings = {"DATABASE_URL": running.database_url, "REDIS_URL": running.redis_url, "UNSTALE_CONFIG": MAP}
    exports = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in settings.items())
    for words, line in (
        (
            "Open the blog, and make an edit there. Every page is in the cache already:",
            Text(url, "bold cyan"),
        ),
        (
            "Or paste this into another terminal, and watch the browser:",
            Text(f'{psql} {running.database_url} -c "{UPDATE}"', "cyan"),
        ),
        ("To point `unstale status` or `unstale explain /` at the demo:", Text(f"export {exports}", "dim")),
    ):
        console.print()
        say(words)
        console.print(Text.assemble("  ", line))
    console.print("\nCtrl-C stops.")
