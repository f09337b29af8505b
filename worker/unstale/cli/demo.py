"""`unstale demo`."""

import os
import shlex
import shutil
import signal
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

import click
from click.core import ParameterSource
from rich.text import Text

from unstale.cli.common import console, listen_option, say
from unstale.demo.site import MAP
from unstale.demo.stack import Demo, run_demo
from unstale.errors import Problem
from unstale.rules import Change, Changes
from unstale.store.keys import split_name

SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
UPDATE = "update posts set title = 'Fresh at ' || localtime(0) where slug = 'stale-bread'"
MOST_PAGES = 8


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
    # The worker only queues its news, so a paused or closed terminal cannot hold it up.
    news: SimpleQueue[tuple[Changes, list[str]]] = SimpleQueue()
    with bind(*listen, or_any_port=not chosen) as listener:
        # Without it, a body waits for the head to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        console.print(Text("Starting Postgres, Redis, the worker and a blog...", "dim"))
        try:
            with run_demo(listener, lambda *batch: news.put(batch)) as running:
                if not stopping():
                    welcome(blog_url(listener), running)
                while not stopping():
                    with suppress(Empty):
                        tell(*news.get(timeout=0.1))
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


def blog_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def welcome(url: str, running: Demo) -> None:
    psql = "psql" if shutil.which("psql") else shlex.quote(str(running.psql))
    settings = {"DATABASE_URL": running.database_url, "REDIS_URL": running.redis_url, "UNSTALE_CONFIG": MAP}
    exports = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in settings.items())
    for words, line in (
        ("Open the blog. A new page is slow twice, and then comes from the cache:", Text(url, "bold cyan")),
        (
            "Each page lists what it depends on. Try a write there, or paste this into another terminal:",
            Text(f'{psql} {running.database_url} -c "{UPDATE}"', "cyan"),
        ),
        ("To point `unstale status` or `unstale explain /` at the demo:", Text(f"export {exports}", "dim")),
    ):
        console.print()
        say(words)
        console.print(Text.assemble("  ", line))
    console.print("\nChanges appear below, with the cached pages that they drop. Ctrl-C stops.\n")


def tell(changes: Changes, names: list[str]) -> None:
    if not changes and not names:
        return
    causes = "; ".join(describe(table, rows) for table, rows in changes.items()) or "a post's time has come"
    console.print(Text.assemble((time.strftime("%H:%M:%S  "), "dim"), (causes, "bold")))
    targets = sorted({split_name(name)[1] for name in names})
    lines = [Text.assemble("dropped ", (target, "yellow")) for target in targets[:MOST_PAGES]]
    if len(targets) > MOST_PAGES:
        lines.append(Text(f"and {len(targets) - MOST_PAGES:,} more"))
    for line in lines or [Text("dropped nothing", "green")]:
        console.print(" " * 9, line)


def describe(table: str, rows: Sequence[Change] | None) -> str:
    table = table.removeprefix("public.")
    if rows is None:
        return f"{table}: any row may have changed"
    verbs = Counter(
        "inserted" if row.old is None else "deleted" if row.new is None else "updated" for row in rows
    )
    counts = ", ".join(f"{count:,} {'row' if count == 1 else 'rows'} {verb}" for verb, count in verbs.items())
    columns = ", ".join(sorted({column for row in rows for column in row.changed or ()}))
    return f"{table}: {counts} ({columns})" if columns else f"{table}: {counts}"
