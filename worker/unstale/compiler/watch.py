"""What the rules need from the trigger on each table."""

from collections.abc import Iterable
from dataclasses import dataclass

from unstale.compiler.fields import split_field
from unstale.compiler.rule import CompiledQuery


@dataclass(frozen=True)
class Watch:
    table: str
    # An update is logged if one of these changes. None is every column, later ones too, but `ignored`.
    watched: frozenset[str] | None
    captured: frozenset[str] = frozenset()  # the `fields` that are logged. Their columns count as watched
    ignored: frozenset[str] = frozenset()

    @property
    def captured_columns(self) -> frozenset[str]:
        return frozenset(split_field(field)[0] for field in self.captured)


def watches(queries: Iterable[CompiledQuery]) -> dict[str, Watch]:
    rules = (rule for query in queries for rule in query.rules if not rule.materialized)
    return merge_watches(Watch(r.table, r.columns, frozenset(r.captured), r.ignored) for r in rules)


def merge_watches(wanted: Iterable[Watch]) -> dict[str, Watch]:
    """For each table, one watch that sees all that any of these would."""
    by_table: dict[str, list[Watch]] = {}
    for watch in wanted:
        by_table.setdefault(watch.table, []).append(watch)
    return {table: _merge(table, group) for table, group in sorted(by_table.items())}


def _merge(table: str, group: list[Watch]) -> Watch:
    captured = frozenset(field for watch in group for field in watch.captured)
    named = frozenset(name for watch in group for name in watch.captured_columns.union(watch.watched or ()))
    if ignored := [watch.ignored for watch in group if watch.watched is None]:
        return Watch(table, None, captured, frozenset.intersection(*ignored) - named)
    return Watch(table, named, captured)
