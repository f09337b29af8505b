"""`unstale status`: is it healthy, what is the hit rate, and what do I do about either?"""

import sys

import click
from rich.table import Table
from rich.text import Text

from unstale.cli.advice import show_advice
from unstale.cli.common import ROWS, console, json_option, map_option, print_json, say, show_rest, span
from unstale.cli.diagnosis import NoticeStatus, Status, diagnose
from unstale.cli.drops import show_source
from unstale.cli.hit_rates import Row, short_life_share, show_hit_rates, show_short_life
from unstale.cli.splits import show_splits
from unstale.config import Map, database_url, redis_url
from unstale.daemon.shapes import MAX_SHAPES
from unstale.reasons import Reason
from unstale.store.inbox import WHOLE_SITE

DROPS = 3


@click.command(short_help="Say whether all is well, and what lowers the hit rate.")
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
        show(config, found)
    sys.exit(0 if found.healthy else 1)


def show(config: Map, found: Status) -> None:
    console.print(_verdict(found))
    for problem in found.problems[:ROWS]:
        say(problem, "  ", "red")
    if found.serving is not None:
        _show_routes(found)
    show_splits(config, found.splits)
    _show_notices(found)
    _show_drops(found)
    _show_facts(found)


def _verdict(found: Status) -> Text:
    if not found.healthy:
        return Text("Needs attention", "bold red")
    share = short_life_share([route.last_hour for route in found.routes.values()])
    but = f", but {share} of hits were on the short life" if share else ""
    return Text.assemble(("Healthy", "bold green"), (but, "yellow"))


def _show_routes(found: Status) -> None:
    routes = sorted(
        found.routes.items(),
        key=lambda item: (not item[1].problem, -item[1].last_hour.requests, -(item[1].pages or 0)),
    )
    rows = [
        Row(
            name,
            "not cached" if route.problem and not route.pages else f"{route.pages or 0:,}",
            route.last_hour,
        )
        for name, route in routes
    ]
    if found.unrouted.requests:
        rows.insert(ROWS - 1, Row("(no route)", "", found.unrouted))
    show_hit_rates(rows)
    show_short_life(rows)


def _show_notices(found: Status) -> None:
    notices = [(pattern, notice) for pattern, route in found.routes.items() for notice in route.notices]
    notices.sort(key=lambda pair: (pair[1].reason is not Reason.MISSED_INPUT, pair[1].seconds_ago))
    for notice in found.notices:
        _show_notice(WHOLE_SITE, notice)
    for pattern, notice in notices[:ROWS]:
        _show_notice(pattern, notice)
    show_rest(len(notices) - ROWS)


def _show_drops(found: Status) -> None:
    if found.drops:
        console.print("\nPages dropped in the last hour")
    for drop in found.drops[:DROPS]:
        say(f"by {drop.meaning}", f"{drop.pages:>7,}  ")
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
        trips = [each for route in found.routes.values() for each in route.last_hour.reasons]
        learning = sum(each.requests for each in trips if each.reason == Reason.LEARNING)
        waited = f"; {learning:,} render(s) in the last hour were not stored, for `learning`" * bool(learning)
        facts.add_row("Recorded", f"{found.shapes:,} statements, of at most {MAX_SHAPES:,}{waited}")
    if found.refresh_queue:
        waited = span(found.refresh_queue_age_seconds)
        facts.add_row("To refresh", f"{found.refresh_queue:,} page(s); the next has waited {waited}")
    if found.edge:
        facts.add_row("Edge", f"{found.edge}; its last purge failed" if found.edge_failure else found.edge)
    if facts.rows:
        console.print()
        console.print(facts)


def _show_notice(pattern: str, notice: NoticeStatus) -> None:
    when = f"{notice.count:,} time(s), last {span(notice.seconds_ago)} ago"
    console.print(Text.assemble("\n", (f"{pattern}: {notice.reason}", "yellow"), (f", {when}", "dim")))
    say(notice.meaning, "  ")
    for line in [", ".join(notice.details)] if notice.reason.notice_lists else notice.details:
        console.print(Text(f"    {line}", {"-": "red", "+": "green"}.get(line[:1], "")))
    show_advice(notice)


def _size(size: int) -> str:
    return f"{size / 2**10:,.0f} kB" if size < 2**20 else f"{size / 2**20:,.1f} MB".replace(".0 ", " ")
