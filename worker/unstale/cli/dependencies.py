"""The tables, rows and columns that a route's queries depend on, for `check` and `explain`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from unstale.cli.common import console, say
from unstale.compiler import CompiledQuery, Rule
from unstale.config import Route
from unstale.postgres.quoting import identifier

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_COLUMNS_WIDTH = 20  # the least room that is worth giving to a list of columns


@dataclass(frozen=True)
class TableReport:
    table: str
    tracking: str
    columns: tuple[str, ...] | None  # None is all of them
    widened: tuple[str, ...]
    missing_indexes: tuple[str, ...]  # each as the statement that makes it

    @property
    def name(self) -> str:
        return self.table.removeprefix("public.")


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

    @property
    def tables(self) -> list[TableReport]:
        return list(dict.fromkeys(table for query in self.queries for table in query.tables))


def route_report(route: Route, queries: Iterable[CompiledQuery]) -> RouteReport:
    reports = [QueryReport(query.sql, [_table_report(rule) for rule in query.rules]) for query in queries]
    return RouteReport(route.pattern.text, route.ttl, route.on_change, route.record, reports)


def show_route(report: RouteReport) -> None:
    unit = next((unit for unit, size in _UNITS.items() if report.ttl_seconds % size == 0), "s")
    ttl = f"{report.ttl_seconds / _UNITS[unit]:.10g}{unit}"
    settings = f"{ttl}, re-rendered" if report.on_change == "render" else ttl
    console.print(Text.assemble((report.route, "bold"), "   ", (settings, "dim")))
    show_tables(report.tables)
    if report.record:
        console.print(f"  {'and ' * bool(report.tables)}whatever SQL each render runs")
    elif not report.tables:
        console.print("  reads no table: its pages last until their ttl")


def show_tables(tables: Sequence[TableReport]) -> None:
    """In three columns, or, where the terminal is too narrow for that, under each table's name."""
    name_width = max((cell_len(table.name) for table in tables), default=0)
    tracking_width = max((cell_len(table.tracking) for table in tables), default=0)
    if console.is_terminal and name_width + tracking_width + 8 + _COLUMNS_WIDTH > console.width:
        for name in dict.fromkeys(table.name for table in tables):
            console.print(f"  {name}")
            for table in (table for table in tables if table.name == name):
                say(table.tracking, "    ", _colour(table))
                say(_columns(table), "      ", "dim")
                _show_notes(table, "      ")
        return
    for table in tables:
        tracking = set_cell_size(table.tracking, tracking_width), _colour(table)
        lead = Text.assemble("  ", set_cell_size(table.name, name_width), "   ", tracking, "   ")
        say(_columns(table), lead, "dim")
        _show_notes(table, " " * (name_width + 5))


def _show_notes(table: TableReport, indent: str) -> None:
    for label, notes in (("widened", table.widened), ("no index", table.missing_indexes)):
        for note in notes:
            say(note, Text(f"{indent}{label}: ", "yellow"))


def _columns(table: TableReport) -> str:
    return "all columns" if table.columns is None else ", ".join(table.columns) or "no columns"


def _colour(table: TableReport) -> str:
    return "yellow" if table.tracking.startswith("any ") else "green"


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
