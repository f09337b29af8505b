"""`unstale status`: is it healthy, and if not, what do I run?"""

import sys
import time
from contextlib import closing
from dataclasses import dataclass, field

import click
import psycopg
from rich.table import Table
from rich.text import Text

from unstale import capture
from unstale.cli.common import console, json_option, map_option, print_json
from unstale.config import Map, database_url, redis_url
from unstale.daemon.checkpoint import read_checkpoint
from unstale.daemon.notices import LISTS, recent
from unstale.daemon.planner import Planner
from unstale.daemon.shapes import MAX_SHAPES
from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem
from unstale.reasons import Reason
from unstale.store import queue, survey
from unstale.store.keys import FORMAT, plan_id
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.plans import fetch_plans

BEHIND_SECONDS = 5
READER_SECONDS = 60  # how long a reader of another format is named after its last request
ROWS = 10  # of each list, so that it all fits on one screen


@dataclass
class NoticeStatus:
    reason: Reason
    meaning: str
    advice: str
    count: int
    seconds_ago: float
    details: list[str]


@dataclass
class RouteStatus:
    pages: int | None = None
    problem: str | None = None
    forgotten: list[str] = field(default_factory=list)  # what its renders read, and its map does not
    notices: list[NoticeStatus] = field(default_factory=list)


@dataclass
class Status:
    healthy: bool = False
    problems: list[str] = field(default_factory=list)
    worker: str | None = None
    polling: str | None = None
    serving: bool | None = None
    confirmed_seconds_ago: float | None = None
    lag_seconds: float | None = None
    backlog_rows: int | None = None
    backlog_age_seconds: float | None = None
    render_queue: int | None = None
    shapes: int = 0
    other_reader_formats: list[int] = field(default_factory=list)
    routes: dict[str, RouteStatus] = field(default_factory=dict)
    drops: list[tuple[str, int]] = field(default_factory=list)  # the most first


@click.command()
@map_option
@json_option
def status(config: Map, as_json: bool) -> None:
    """Show the worker, lag, backlog, drift and pages per route.

    Exits with 1 if something needs attention.
    """
    found = Status(routes={route.pattern.text: RouteStatus() for route in config.routes})
    for ask, url in ((ask_postgres, database_url()), (ask_redis, redis_url())):
        try:
            ask(found, config, url)
        except MapError:
            raise
        except (Problem, psycopg.Error) as error:
            found.problems.append(describe(error))
    reasons: dict[str, list[str]] = {}
    for pattern, route in found.routes.items():
        if route.problem:
            reasons.setdefault(route.problem, []).append(pattern)
    found.problems += (f"{_some(patterns)}: {reason}" for reason, patterns in reasons.items())
    found.healthy = not found.problems
    if as_json:
        print_json(found)
    else:
        show(found)
    sys.exit(0 if found.healthy else 1)


def ask_postgres(found: Status, config: Map, url: str) -> None:
    with capture.connect(url) as conn:
        capture.require_schema(conn, config.name)
        state = read_checkpoint(conn, config.name)
        found.backlog_rows, found.backlog_age_seconds = capture.backlog(conn, config.name)
        # From the catalog, and not from the worker, which may be down or have another map.
        planner = Planner(config)
        planner.refresh(conn)
    for route, reason in planner.drift.items():
        found.routes[route.pattern.text].problem = f"not cached: {reason}"
    by_id = {route.id: found.routes[route.pattern.text] for route in config.routes}
    for noticed in recent(state.report.notices):
        if not (entry := by_id.get(noticed.route)):
            continue
        reason, details, ago = noticed.reason, noticed.texts, max(0, time.time() - noticed.seen)
        entry.notices.append(NoticeStatus(reason, reason.meaning, reason.advice, noticed.count, ago, details))
        if reason is Reason.FORGOTTEN:
            entry.forgotten = sorted(details)
            entry.problem = (
                entry.problem or f"not cached: it reads {_some(entry.forgotten)}, which `reads` leaves out"
            )
    found.shapes = state.report.shapes
    if found.shapes >= MAX_SHAPES:
        found.problems.append(
            f"The site has run {MAX_SHAPES:,} different statements. Pages that run others are not cached"
        )
    found.worker, found.polling, found.lag_seconds = state.leader, state.report.polling, state.report.lag
    drops = [
        (f"{table}.{column}" if column else f"{table} (whole rows)", pages)
        for table, columns in state.report.drops.items()
        for column, pages in columns.items()
    ]
    found.drops = sorted(drops, key=lambda drop: -drop[1])
    if not state.leader:
        found.problems.append("No worker is leading. Start one with `unstale run`, or read its log")


def ask_redis(found: Status, config: Map, url: str) -> None:
    with closing(Link(url, config.name, timeout=5)) as link:
        found.serving, found.confirmed_seconds_ago = link.run(survey.freshness())
        found.render_queue = link.run(queue.length())
        found.other_reader_formats = link.run(survey.other_formats(READER_SECONDS))
        counts = link.run(survey.count_pages(config.routes))
        plans = link.run(fetch_plans(link.perform(SHARDS)[0], [plan_id(route.id) for route in config.routes]))
    age = found.confirmed_seconds_ago
    if found.worker and (age is None or age > BEHIND_SECONDS or not found.serving):
        found.problems.append(
            "The worker is not confirming this cache. Read its log, and compare its REDIS_URL"
        )
    for number in found.other_reader_formats:
        found.problems.append(
            f"A reader of format {number}{' (0.1.0)' * (number == 1)} caches nothing, since the worker's is"
            f" {FORMAT}. Install the same release of unstale-reader in the site"
        )
    for route, plan in zip(config.routes, plans, strict=True):
        entry = found.routes[route.pattern.text]
        entry.pages = counts[route]
        if found.worker and found.serving and not plan and not entry.problem:
            entry.problem = "not cached: the worker has another map. Restart `unstale run` with this one"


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
            [(name, "not cached" if r.problem else f"{r.pages or 0:,}") for name, r in routes],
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


def _some(patterns: list[str]) -> str:
    return ", ".join(patterns[:3]) + (f" and {len(patterns) - 3:,} more" if len(patterns) > 3 else "")


def _span(seconds: float | None) -> str:
    seconds = seconds or 0
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.1f} s"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
