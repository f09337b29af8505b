"""`unstale status`: is it healthy, what is the hit rate, and what do I do about either?"""

import sys

import click
from rich.table import Table
from rich.text import Text

from unstale.cli.advice import show_advice
from unstale.cli.common import console, json_option, map_option, print_json, show_rest, span
from unstale.cli.diagnosis import NoticeStatus, Status, diagnose
from unstale.cli.drops import show_source
from unstale.cli.hit_rates import Trips
from unstale.config import Map, database_url, redis_url
from unstale.daemon.notices import LISTS
from unstale.daemon.shapes import MAX_SHAPES
from unstale.reasons import Reason

ROWS = 10  # of each list, so that it all fits on one screen
REASONS = 3  # in a route's row
DROPS = 3
NO_ROUTE = "(no route)"


@click.command()
@map_option
@json_option
def status(config: Map, as_json: bool) -> None:
    """Show health, each route's hit rate and what lowers it, and what drops the most pages.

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
    if found.serving is not None:
        _show_routes(found)
        _show_reasons(found)
    _show_notices(found)
    _show_drops(found)
    _show_facts(found)


def _show_routes(found: Status) -> None:
    routes = sorted(
        found.routes.items(),
        key=lambda item: (not item[1].problem, -item[1].last_hour.requests, -(item[1].pages or 0)),
    )
    rows = [
        (
            name,
            "not cached" if route.problem and not route.pages else f"{route.pages or 0:,}",
            route.last_hour,
        )
        for name, route in routes
    ]
    if found.unrouted.requests:
        rows.insert(ROWS - 1, (NO_ROUTE, "", found.unrouted))
    requests, hits = sum(rate.requests for *_, rate in rows), sum(rate.hits for *_, rate in rows)
    total = f"{_share(hits, requests)} of {requests:,} requests were hits"
    console.print(f"\nIn the last hour, {total if requests else 'no reader has reported a request'}.")
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Route", overflow="fold")
    for heading in ("Pages", "Requests", "Hits"):
        table.add_column(heading, justify="right")
    table.add_column("Went to the site for", overflow="fold")
    for name, pages, rate in rows[:ROWS]:
        reasons = (
            f"{_share(trips.requests, rate.requests)} {_label(trips)}" for trips in rate.reasons[:REASONS]
        )
        cells = (name, pages, f"{rate.requests:,}", _share(rate.hits, rate.requests), "\n".join(reasons))
        table.add_row(*map(Text, cells))
    console.print()
    console.print(table)
    show_rest(len(rows) - ROWS)


def _show_reasons(found: Status) -> None:
    """Each once, however many routes have it: the commonest, and those that a line in the map would end."""
    alike: dict[tuple[str, str | None], list[Trips]] = {}
    for rate in (*(route.last_hour for route in found.routes.values()), found.unrouted):
        for place, trips in enumerate(rate.reasons):
            if place < REASONS or (trips.line and trips.requests >= rate.requests / 100):
                alike.setdefault((_label(trips), trips.line), []).append(trips)
    groups = sorted(alike.values(), key=lambda group: -sum(trips.requests for trips in group))
    shown = [trips for place, (trips, *_) in enumerate(groups) if place < ROWS // 2 or trips.line]
    if shown:
        console.print()
    for trips in shown[:ROWS]:
        console.print(Text(_label(trips), "yellow"))
        console.print(f"  {trips.meaning}.")
        show_advice(trips)


def _show_notices(found: Status) -> None:
    notices = [(pattern, notice) for pattern, route in found.routes.items() for notice in route.notices]
    notices.sort(key=lambda pair: (pair[1].reason is not Reason.MISSED_INPUT, pair[1].seconds_ago))
    for pattern, notice in notices[:ROWS]:
        _show_notice(pattern, notice)
    show_rest(len(notices) - ROWS)


def _show_drops(found: Status) -> None:
    if found.drops:
        console.print("\nPages dropped in the last hour")
    for drop in found.drops[:DROPS]:
        console.print(f"{drop.pages:>7,}  by {drop.meaning}")
        show_source(drop, " " * 9)
    show_rest(len(found.drops) - DROPS)


def _show_facts(found: Status) -> None:
    facts = Table.grid(padding=(0, 3))
    facts.add_column(style="dim")
    if found.backlog_rows is not None:
        polling = f"; polls, because {found.polling}" if found.polling else ""
        facts.add_row("Worker", Text(found.worker + polling if found.worker else "none"))
        waiting = f"{found.backlog_rows:,} change(s), the oldest from {span(found.backlog_age_seconds)} ago"
        facts.add_row("Backlog", waiting if found.backlog_rows else "empty")
        if found.lag_seconds is not None:
            facts.add_row("Lag", f"{span(found.lag_seconds)} in the last batch")
    if found.serving is not None:
        age = found.confirmed_seconds_ago
        confirmed = "never confirmed" if age is None else f"confirmed {span(age)} ago"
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


def _show_notice(pattern: str, notice: NoticeStatus) -> None:
    when = f"{notice.count:,} time(s), last {span(notice.seconds_ago)} ago"
    console.print(Text.assemble("\n", (f"{pattern}: {notice.reason}", "yellow"), (f", {when}", "dim")))
    console.print(f"  {notice.meaning}")
    for line in [", ".join(notice.details)] if notice.reason in LISTS else notice.details:
        console.print(Text(f"    {line}", {"-": "red", "+": "green"}.get(line[:1], "")))
    console.print(f"  {notice.advice}")


def _label(trips: Trips) -> str:
    return f"{trips.reason} {trips.name}" if trips.name else trips.reason


def _share(part: int, whole: int) -> str:
    if not whole:
        return ""
    return "<1%" if 0 < part / whole < 0.01 else ">99%" if 0.99 < part / whole < 1 else f"{part / whole:.0%}"


def _size(size: int) -> str:
    return f"{size / 2**10:,.0f} kB" if size < 2**20 else f"{size / 2**20:,.1f} MB"
