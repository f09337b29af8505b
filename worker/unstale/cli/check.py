"""`unstale check`: will this page update, and what else goes with it?"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import click
from rich.text import Text

from unstale import capture
from unstale.cli.common import console, json_option, map_option, print_json, say
from unstale.cli.dependencies import RouteReport, route_report, show_route
from unstale.compiler import CompiledQuery, compile_map, placed_queries
from unstale.config import Map, Route, database_url
from unstale.errors import MapError
from unstale.postgres import Catalog
from unstale.query import pasted, resolve_ignore
from unstale.query.tokens import select_tokens


@dataclass
class MapReport:
    routes: list[RouteReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@click.command()
@map_option
@json_option
@click.option("--graph", is_flag=True, help="Print which tables feed which routes, as Mermaid.")
def check(config: Map, as_json: bool, graph: bool) -> None:
    """Validate the map, and show how precisely each table is tracked.

    It changes nothing, and needs only DATABASE_URL. Exits with 2 if the map is wrong.
    """
    if as_json and graph:
        raise click.UsageError("give --json or --graph, not both")
    with capture.connect(database_url()) as conn:
        catalog = Catalog(conn)
        report = MapReport()
        for route, found in compile_map(catalog, config).items():
            if isinstance(found, MapError):
                report.errors += str(found).splitlines()
            else:
                report.routes.append(route_report(route, found))
                _note_pasted_values(report, config, route, found)
        for key, entries in (("ignore", config.record.ignore), ("unshown", config.record.unshown)):
            for entry in resolve_ignore(catalog, entries).unmatched:
                report.warnings.append(f'[record] {key}: "{entry}" names no table or column')
        for entry in config.record.no_trigger:
            if not resolve_ignore(catalog, [entry]).tables:
                report.warnings.append(f'[record] no_trigger: "{entry}" names no table')
    if as_json:
        print_json(report)
    elif graph:
        click.echo("\n".join(mermaid(report.routes)))
    else:
        show(report)
    if report.errors:
        raise MapError("\n".join(report.errors))


def show(report: MapReport) -> None:
    for route in report.routes:
        show_route(route)
        console.print()
    for warning in report.warnings:
        say(warning, style="yellow")
    if not report.errors:
        count = len(report.routes)
        console.print(Text(f"The map is valid: {count:,} route{'s' * (count != 1)}.", "green"))


def mermaid(routes: Sequence[RouteReport]) -> Iterator[str]:
    yield "flowchart LR"
    names = sorted({table.name for route in routes for table in route.tables})
    nodes = {name: f"t{number}" for number, name in enumerate(names)}
    for name, node in nodes.items():
        yield f"  {node}[({_label(name)})]"
    for number, route in enumerate(routes):
        yield f"  r{number}[{_label(route.route)}]"
        for name, tracking in dict.fromkeys((table.name, table.tracking) for table in route.tables):
            yield f"  {nodes[name]} -->|{_label(tracking)}| r{number}"


def _note_pasted_values(report: MapReport, config: Map, route: Route, found: Sequence[CompiledQuery]) -> None:
    """Reports times and sample values that were pasted into the route's queries.

    Only `check` does this, since a worker must not refuse a map that it accepted yesterday.
    """
    unused = [name for name in route.params if not any(name in query.params for query in found)]
    for place, sql in placed_queries(config, route).items():
        tokens = select_tokens(pasted.statement_of(sql))
        report.errors += [f"{place}: {fault}" for fault in pasted.frozen_times(tokens, datetime.now(UTC))]
        report.warnings += [f"{place}: {doubt}" for doubt in pasted.sample_values(tokens, unused)]


def _label(text: str) -> str:
    """Mermaid reads markup even inside quotes, so all but plain characters go as entities."""
    return '"' + re.sub(r"[^\w /{}:,.()-]", lambda found: f"#{ord(found[0])};", text) + '"'
