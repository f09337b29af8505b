"""From changes, and from the passing of time, to tags."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg

from unstale.compiler.clock import SINCE
from unstale.compiler.rule import Rule
from unstale.postgres.quoting import identifier, literal
from unstale.rules.change import Change, Changes, Row
from unstale.rules.lookups import Lookups, Values
from unstale.tags import DEEP, PREFIX_LENGTHS, Tag, any_tag, canonical, tag


@dataclass(frozen=True)
class Hit:
    rule: Rule
    tags: set[Tag]
    columns: frozenset[str] = frozenset()  # the updated columns that mattered
    # Why `tags` is the rule's wide tag: "bulk", "timeout", "error", "uncaptured" or "value".
    widened: str | None = None


class _Index:
    """One table's rules. Those that ask for certain values are found by them, however many they are."""

    def __init__(self) -> None:
        self._others: list[Rule] = []
        self._by_column: dict[str, dict[str | None, list[Rule]]] = {}

    def add(self, rule: Rule) -> None:
        if test := next((test for test in rule.tests if test.values and not test.negated), None):
            for value in test.values:
                self._by_column.setdefault(test.column, {}).setdefault(value, []).append(rule)
        else:
            self._others.append(rule)

    def find(self, changes: Sequence[Change] | None) -> Iterator[Rule]:
        """At least those that the changes matter to."""
        yield from self._others
        for column, by_value in self._by_column.items():
            values: Iterable[str | None] = by_value
            if changes is not None:
                with suppress(KeyError):  # not captured, so it may be any value
                    values = {row[column] for old, new, _ in changes for row in (old, new) if row is not None}
            for value in values:
                yield from by_value.get(value, ())


class RuleSet:
    """Call it in a transaction whose snapshot includes the changes. A failed lookup widens its rule."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = tuple(dict.fromkeys(rules))
        self._by_table: defaultdict[str, _Index] = defaultdict(_Index)
        for rule in self.rules:
            self._by_table[rule.table].add(rule)
        self._due = {rule: rule.due for rule in self.rules if rule.due}
        self._lookups, self._ticks = Lookups(), Lookups()

    def apply(self, conn: psycopg.Connection[Any], changes: Changes) -> list[Hit]:
        work = {rule: rows for table, rows in changes.items() for rule in self._by_table[table].find(rows)}
        return self._evaluate(conn, work)

    def tick(self, conn: psycopg.Connection[Any], since: datetime) -> list[Hit]:
        """The hits of the rows whose time came after `since`, up to the transaction's now()."""
        moment = f"cast({literal(since.isoformat())} as timestamptz)"
        outcomes = self._ticks.run(
            conn, {rule: sql.replace(SINCE, moment) for rule, sql in self._due.items()}
        )
        hits, work = [], {}
        for rule, rows in outcomes.items():
            if isinstance(rows, str):
                hits.append(_wide(rule, rows))
            else:
                work[rule] = [Change(None, dict(zip(rule.captured, row, strict=True)), None) for row in rows]
        return hits + self._evaluate(conn, work)

    def _evaluate(
        self, conn: psycopg.Connection[Any], work: Mapping[Rule, Sequence[Change] | None]
    ) -> list[Hit]:
        hits: list[Hit | None] = []
        statements, updated = {}, {}
        for rule, changes in work.items():
            if changes is None:
                hits.append(_wide(rule, "bulk"))
                continue
            rows, columns = _relevant(rule, changes)
            try:
                inputs = _inputs(rule, rows)
            except KeyError:  # logged by a trigger older than the rule
                hits.append(_wide(rule, "uncaptured", columns))
                continue
            if inputs and rule.lookup:
                statements[rule], updated[rule] = _statement(rule, inputs), columns
            elif inputs:
                hits.append(_hit(rule, inputs, columns))
        for rule, found in self._lookups.run(conn, statements).items():
            columns = updated[rule]
            hits.append(_wide(rule, found, columns) if isinstance(found, str) else _hit(rule, found, columns))
        return [hit for hit in hits if hit]


def _relevant(rule: Rule, changes: Sequence[Change]) -> tuple[list[Row], frozenset[str]]:
    """The old and new rows of the changes that touch what the rule reads, and the columns touched."""
    touched = {
        changed: changed - rule.ignored if rule.columns is None else changed & rule.columns
        for changed in {change.changed for change in changes}
        if changed is not None
    }
    rows = [
        row
        for old, new, changed in changes
        if changed is None or touched[changed]
        for row in (old, new)
        if row is not None
    ]
    return rows, frozenset().union(*touched.values())


def _inputs(rule: Rule, rows: list[Row]) -> set[tuple[str | None, ...]]:
    for column, values, negated in rule.tests:
        rows = [row for row in rows if (row[column] in values) != negated]
    if not rule.inputs:
        return {()} if rows else set()
    return set(zip(*([row[column] for row in rows] for column, _ in rule.inputs), strict=True))


def _statement(rule: Rule, inputs: Collection[Values]) -> str:
    arrays = ", ".join(f"{literal(list(values))}::text[]" for values in zip(*inputs, strict=True))
    names = ", ".join(f"v{n}" for n in range(len(rule.inputs)))
    typed = ", ".join(f"v{n}{cast} as {identifier(column)}" for n, (column, cast) in enumerate(rule.inputs))
    changed = f"select {typed} from unnest({arrays}) logged({names})"
    return f"with changed as ({changed}) select * from ({rule.lookup}) found"


def _hit(rule: Rule, found: Iterable[Values], columns: frozenset[str]) -> Hit | None:
    rows: list[Any] = [row for row in found if None not in row]  # NULL equals no parameter
    if not rows:
        return None
    parts: list[list[Any]] = [[canonical(kind, row[n]) for row in rows] for n, kind in enumerate(rule.kinds)]
    if any(None in part for part in parts):
        return _wide(rule, "value", columns)
    values: Iterable[Sequence[str]] = zip(*parts, strict=True) if parts else [()] * len(rows)
    if rule.steps:
        values = [
            (*value, step)
            for value, row in zip(values, rows, strict=True)
            for step in (DEEP, *(str(step) for step in rule.steps if step > int(row[-1])))
        ]
    if "prefix" in rule.kinds:
        at = rule.kinds.index("prefix")
        values = {(*v[:at], v[at][:length], *v[at + 1 :]) for v in values for length in PREFIX_LENGTHS}
    tags = {tag(rule.id, value) for value in values}
    return Hit(rule, tags | {any_tag(rule.id)} if rule.kinds else tags, columns)


def _wide(rule: Rule, cause: str, columns: frozenset[str] = frozenset()) -> Hit:
    return Hit(rule, {rule.id}, columns, cause)
