"""From changes, and from the passing of time, to tags."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg

from unstale.compiler.clock import SINCE
from unstale.compiler.fields import split_field
from unstale.compiler.rule import Rule
from unstale.postgres.quoting import identifier, literal
from unstale.rules.change import Change, Changes, Row
from unstale.rules.lookups import Lookups, Values
from unstale.tags import DEEP, PREFIX_LENGTHS, Tag, any_tag, canonical, tag

MAX_TAGS = 100_000  # from one batch. Once they are used up, a rule widens...
FEW_TAGS = 50  # ...unless it has no more than this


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
        self._by_field: dict[str, dict[str | None, list[Rule]]] = {}

    def add(self, rule: Rule) -> None:
        if test := next((test for test in rule.tests if test.values and not test.negated), None):
            for value in test.values:
                self._by_field.setdefault(test.field, {}).setdefault(value, []).append(rule)
        else:
            self._others.append(rule)

    def find(self, changes: Sequence[Change] | None) -> Iterator[Rule]:
        """At least those that the changes matter to."""
        yield from self._others
        for field, by_value in self._by_field.items():
            values: Iterable[str | None] = by_value
            if changes is not None:
                with suppress(KeyError):  # not captured, so it may be any value
                    values = {row[field] for old, new, _ in changes for row in (old, new) if row is not None}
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
        return self._evaluate(conn, ((rule, work[rule]) for rule in self._lookups.in_turn(work)))

    def tick(self, conn: psycopg.Connection[Any], since: datetime) -> list[Hit]:
        """The hits of the rows whose time came after `since`, up to the transaction's now()."""
        moment = f"cast({literal(since.isoformat())} as timestamptz)"
        statements = (
            (rule, self._due[rule].replace(SINCE, moment)) for rule in self._ticks.in_turn(self._due)
        )
        failed: list[Hit] = []

        def due() -> Iterator[tuple[Rule, list[Change]]]:
            for rule, rows in self._ticks.run(conn, statements):
                if isinstance(rows, str):
                    failed.append(_wide(rule, rows))
                else:
                    yield (
                        rule,
                        [Change(None, dict(zip(rule.captured, row, strict=True)), None) for row in rows],
                    )

        return self._evaluate(conn, due()) + failed

    def _evaluate(
        self, conn: psycopg.Connection[Any], work: Iterable[tuple[Rule, Sequence[Change] | None]]
    ) -> list[Hit]:
        """Takes one rule at a time, so that memory does not grow with their number."""
        hits: list[Hit] = []
        updated: dict[Rule, frozenset[str]] = {}
        room = MAX_TAGS

        def add(rule: Rule, found: Iterable[Values] | str) -> None:
            nonlocal room
            tags = found if isinstance(found, str) else _tags(rule, found, max(room, FEW_TAGS))
            if isinstance(tags, str):
                hits.append(_wide(rule, tags, updated.get(rule, frozenset())))
            elif tags:
                hits.append(Hit(rule, tags, updated[rule]))
                room -= len(tags)

        def statements() -> Iterator[tuple[Rule, str]]:
            """Deals with the rules that need no lookup on the way."""
            for rule, changes in work:
                if changes is None:
                    add(rule, "bulk")
                    continue
                rows, updated[rule] = _relevant(rule, changes)
                try:
                    inputs = _inputs(rule, rows)
                except KeyError:  # logged by a trigger older than the rule
                    add(rule, "uncaptured")
                    continue
                if inputs and rule.lookup:
                    yield rule, _statement(rule, inputs)
                else:
                    add(rule, inputs)

        for rule, found in self._lookups.run(conn, statements()):
            add(rule, found)
            del found  # before the next lookup's rows arrive
        return hits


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
    for field, values, negated in rule.tests:
        rows = [row for row in rows if (row[field] in values) != negated]
    if not rule.inputs:
        return {()} if rows else set()
    return set(zip(*([row[field] for row in rows] for field, _ in rule.inputs), strict=True))


def _statement(rule: Rule, inputs: Collection[Values]) -> str:
    arrays = ", ".join(f"{literal(list(values))}::text[]" for values in zip(*inputs, strict=True))
    names = ", ".join(f"v{n}" for n in range(len(rule.inputs)))
    typed = ", ".join(
        f"v{n}{cast} as {identifier(split_field(field)[0])}" for n, (field, cast) in enumerate(rule.inputs)
    )
    changed = f"select {typed} from unnest({arrays}) logged({names})"
    return f"with changed as ({changed}) select * from ({rule.lookup}) found"


def _tags(rule: Rule, found: Iterable[Values], limit: int) -> set[Tag] | str:
    """The tags, or why the rule has to widen."""
    rows: list[Any] = [row for row in found if None not in row]  # NULL equals no parameter
    if not rows:
        return set()
    parts: list[list[Any]] = [[canonical(kind, row[n]) for row in rows] for n, kind in enumerate(rule.kinds)]
    if any(None in part for part in parts):
        return "value"
    values: Iterable[Sequence[str]] = zip(*parts, strict=True) if parts else [()] * len(rows)
    if rule.steps:
        values = (
            (*value, step)
            for value, row in zip(values, rows, strict=True)
            for step in (DEEP, *(str(step) for step in rule.steps if step > int(row[-1])))
        )
    if "prefix" in rule.kinds:
        at = rule.kinds.index("prefix")
        values = (
            (*value[:at], start, *value[at + 1 :])
            for value in values
            for start in {value[at][:length] for length in PREFIX_LENGTHS}
        )
    tags = {any_tag(rule.id)} if rule.kinds else set()
    for value in values:
        tags.add(tag(rule.id, value))
        if len(tags) > limit:
            return "bulk"
    return tags


def _wide(rule: Rule, cause: str, columns: frozenset[str] = frozenset()) -> Hit:
    return Hit(rule, {rule.id}, columns, cause)
