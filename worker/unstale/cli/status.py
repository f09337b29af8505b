"""`unstale status`: is it healthy, and if not, what do I run?"""

import sys

import click
from rich.table import Table
from rich.text import Text

from unstale.cli.common import console, json_option, map_option, print_json
from unstale.cli.diagnosis import NoticeStatus, Status, diagnose
from unstale.config import Map, database_url, redis_url
from unstale.daemon.notices import LISTS
from unstale.daemon.shapes import MAX_SHAPES
from unstale.reasons import Reason

ROWS = 10  # of each list, so that it all fits on one screen


@click.command()
@map_option
@json_option
def status(config: Map, as_json: bool) -> None:
    """Show the worker, lag, backlog, memory, drift and pages per route.

    Exits with 1 if something needs attention.
    """
    found = diagnose(config, database_url(), redis_url())
    if as_json:
        print_json(found)
    else:
        show(found)
    sys.exit(0 if found.healthy else 1)


def show(found: Status) -> None:
    console.print(Text("Healthy", "bold green") if found.healthy else Text("Needs attention", "bold red"))
    for problem in found.problems[:ROWS]:
        console.print(Text(f"  {problem}", "red"))

    facts = Table.grid(padding=(0, 3))
    facts.add_column(style="dim")
    if found.backlog_rows is not None:
        polling = f"; polls, because {found.polling}" if found.polling else ""
        facts.add_row("Worker", Text(found.worker + polling if found.worker else "none"))
        waiting = f"{found.backlog_rows:,} change(s), the oldest from {_span(found.backlog_age_seconds)} ago"
        facts.add_row("Backlog", waiting if found.backlog_rows else "empty")
        if found.lag_seconds is not None:
            facts.add_row("Lag", f"{_span(found.lag_seconds)} in the last batch")
    if found.serving is not None:
        age = found.confirmed_seconds_ago
        confirmed = "never confirmed" if age is None else f"confirmed {_span(age)} ago"
        facts.add_row("Cache", f"{'serving' if found.serving else 'readers go to the site'}; {confirmed}")
    if found.memory_limit_bytes:
        memory = f"{_size(found.memory_used_bytes or 0)} of {_size(found.memory_limit_bytes)} (max_memory)"
        guessed = "; Redis refuses INFO, so set max_memory to fit its maxmemory"
        facts.add_row("Memory", memory + guessed * found.memory_limit_guessed)
    if found.shapes:
        facts.add_row("Recorded", f"{found.shapes:,} statements, of at most {MAX_SHAPES:,}")
    if found.render_queue:
        facts.add_row("To render", f"{found.render_queue:,} pages")
    if facts.rows:
        console.print()
        console.print(facts)

    if found.serving is not None:
        routes = sorted(found.routes.items(), key=lambda item: (not item[1].problem, -(item[1].pages or 0)))
        _list(
            "Route",
            "Pages",
            [
                (name, "not cached" if r.problem and not r.pages else f"{r.pages or 0:,}")
                for name, r in routes
            ],
        )
    notices = [(pattern, notice) for pattern, route in found.routes.items() for notice in route.notices]
    notices.sort(key=lambda pair: (pair[1].reason is not Reason.MISSED_INPUT, pair[1].seconds_ago))
    for pattern, notice in notices[:ROWS]:
        _show_notice(pattern, notice)
    if len(notices) > ROWS:
        console.print(Text(f"\nand {len(notices) - ROWS:,} more, in --json", "dim"))
    if found.drops:
        _list(
            "Changes to", "Pages dropped", [(cause, f"{pages:,}") for cause, pages in found.drops], ROWS // 2
        )


def _show_notice(pattern: str, notice: NoticeStatus) -> None:
    when = f"{notice.count:,} time(s), last {_span(notice.seconds_ago)} ago"
    console.print(Text.assemble("\n", (f"{pattern}: {notice.reason}", "yellow"), (f", {when}", "dim")))
    console.print(f"  {notice.meaning}")
    for line in [", ".join(notice.details)] if notice.reason in LISTS else notice.details:
        console.print(Text(f"    {line}", {"-": "red", "+": "green"}.get(line[:1], "")))
    console.print(f"  {notice.advice}")


def _list(name: str, figure: str, rows: list[tuple[str, str]], most: int = ROWS) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(name, overflow="fold")
    table.add_column(figure, justify="right")
    for row in rows[:most]:
        table.add_row(*map(Text, row))
    if len(rows) > most:
        table.add_row(f"and {len(rows) - most:,} more, in --json", style="dim")
    console.print()
    console.print(table)


def _size(size: int) -> str:
    return f"{size / 2**10:,.0f} kB" if size < 2**20 else f"{size / 2**20:,.1f} MB"


def _span(seconds: float | None) -> str:
    seconds = seconds or 0
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.1f} s"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
