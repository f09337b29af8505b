"""`unstale check`: will this page update, and what else goes with it?"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import click
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from unstale import capture
from unstale.cli.common import console, json_option, map_option, print_json
from unstale.compiler import CompiledQuery, Rule, compile_map, placed_queries
from unstale.config import Map, Route, database_url
from unstale.errors import MapError
from unstale.postgres import Catalog
from unstale.postgres.quoting import identifier
from unstale.query import pasted, resolve_ignore
from unstale.query.tokens import select_tokens

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class TableReport:
    table: str
    tracking: str
    columns: tuple[str, ...] | None  # None is all of them
    widened: tuple[str, ...]
    missing_indexes: tuple[str, ...]  # each as the statement that makes it


@dataclass(frozen=True)
class QueryReport:
    sql: str
    tables: list[TableReport]


@dataclass(frozen=True)
class RouteReport:
    route: str
    ttl_seconds: float
    on_change: str
    record: bool
    queries: list[QueryReport]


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
        for entry in resolve_ignore(catalog, config.record.ignore).unmatched:
            report.warnings.append(f'[record] ignore: "{entry}" names no table or column')
    if as_json:
        print_json(report)
    elif graph:
        click.echo("\n".join(mermaid(report.routes)))
    else:
        show(report)
    if report.errors:
        raise MapError("\n".join(report.errors))


def route_report(route: Route, queries: Iterable[CompiledQuery]) -> RouteReport:
    reports = [QueryReport(query.sql, [_table_report(rule) for rule in query.rules]) for query in queries]
    return RouteReport(route.pattern.text, route.ttl, route.on_change, route.record, reports)


def show_route(report: RouteReport) -> None:
    """Prints how each table that the route reads is tracked."""
    unit = next((unit for unit, size in _UNITS.items() if report.ttl_seconds % size == 0), "s")
    ttl = f"{report.ttl_seconds / _UNITS[unit]:.10g}{unit}"
    settings = f"{ttl}, re-rendered" if report.on_change == "render" else ttl
    console.print(Text.assemble((report.route, "bold"), "   ", (settings, "dim")))
    tables = _tables(report)
    name_width = max((cell_len(_short(table.table)) for table in tables), default=0)
    tracking_width = max((cell_len(table.tracking) for table in tables), default=0)
    for table in tables:
        columns = "all columns" if table.columns is None else ", ".join(table.columns) or "no columns"
        wide = table.tracking.startswith("any ")
        name = set_cell_size(_short(table.table), name_width)
        tracking = set_cell_size(table.tracking, tracking_width), "yellow" if wide else "green"
        console.print(Text.assemble("  ", name, "   ", tracking, "   ", (columns, "dim")))
        for label, notes in (("widened", table.widened), ("no index", table.missing_indexes)):
            for note in notes:
                console.print(Text.assemble(" " * (name_width + 5), (f"{label}: ", "yellow"), note))
    if report.record:
        console.print(f"  {'and ' * bool(tables)}whatever SQL each render runs")
    elif not tables:
        console.print("  reads no table: its pages last until their ttl")


def show(report: MapReport) -> None:
    for route in report.routes:
        show_route(route)
        console.print()
    for warning in report.warnings:
        console.print(Text(warning, "yellow"))
    if not report.errors:
        count = len(report.routes)
        console.print(Text(f"The map is valid: {count:,} route{'s' * (count != 1)}.", "green"))


def mermaid(routes: Sequence[RouteReport]) -> Iterator[str]:
    yield "flowchart LR"
    names = sorted({table.table for route in routes for table in _tables(route)})
    nodes = {name: f"t{number}" for number, name in enumerate(names)}
    for name, node in nodes.items():
        yield f"  {node}[({_label(_short(name))})]"
    for number, route in enumerate(routes):
        yield f"  r{number}[{_label(route.route)}]"
        for name, tracking in dict.fromkeys((table.table, table.tracking) for table in _tables(route)):
            yield f"  {nodes[name]} -->|{_label(tracking)}| r{number}"


def _note_pasted_values(report: MapReport, config: Map, route: Route, found: Sequence[CompiledQuery]) -> None:
    """Only `check` judges these. A worker must not refuse a map today that it took yesterday."""
    unused = [name for name in route.params if not any(name in query.params for query in found)]
    for place, sql in placed_queries(config, route).items():
        tokens = select_tokens(pasted.statement_of(sql))
        report.errors += [f"{place}: {fault}" for fault in pasted.frozen_times(tokens, datetime.now(UTC))]
        report.warnings += [f"{place}: {doubt}" for doubt in pasted.sample_values(tokens, unused)]


def _table_report(rule: Rule) -> TableReport:
    return TableReport(
        table=rule.table,
        tracking=rule.describe(),
        columns=None if rule.columns is None else tuple(sorted(rule.columns)),
        widened=rule.notes.widened,
        missing_indexes=tuple(
            f"create index on {t} ({identifier(column)})" for t, column in rule.notes.unindexed
        ),
    )


def _tables(report: RouteReport) -> list[TableReport]:
    return list(dict.fromkeys(table for query in report.queries for table in query.tables))


def _short(table: str) -> str:
    return table.removeprefix("public.")


def _label(text: str) -> str:
    """Mermaid reads markup even inside quotes, so all but plain characters go as entities."""
    return '"' + re.sub(r"[^\w /{}:,.()-]", lambda found: f"#{ord(found[0])};", text) + '"'
