"""From changes, and from the passing of time, to tags."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

import psycopg

from unstale.compiler.clock import SINCE
from unstale.compiler.fields import split_field
from unstale.compiler.rule import Rule
from unstale.postgres.quoting import identifier, literal
from unstale.rules.change import Change, Changes, Row
from unstale.rules.lookups import Lookups, Values
from unstale.tags import DEEP, PREFIX_LENGTHS, Tag, any_tag, canonical, make_tags

MAX_TAGS = 100_000  # from one batch. Once they are used up, a rule widens...
FEW_TAGS = 50  # ...unless it has no more than this
MAX_EDITS = 6  # kinds of edit that one rule tells apart in a batch. Each repeats its lookup


class Edit(NamedTuple):
    """What was done to some rows. "change" is anything that the log does not tell apart."""

    kind: Literal["update", "insert", "delete", "change", "clock"]
    columns: frozenset[str] = frozenset()


Edits = dict[Edit, list[Row]]  # with the rows as they were, and as they are


@dataclass(frozen=True)
class Hit:
    rule: Rule
    tags: set[Tag]
    edit: Edit  # with only the columns that matter to the rule
    # Why `tags` is the rule's wide tag: "bulk", "timeout", "error", "uncaptured" or "value".
    widened: str | None = None


class _Index:
    """One table's rules. A rule that tests for certain values is indexed by them, so most are never tried."""

    def __init__(self) -> None:
        self._others: list[Rule] = []
        self._by_field: dict[str, dict[str | None, list[Rule]]] = {}

    def add(self, rule: Rule) -> None:
        if test := next((test for test in rule.tests if test.values and not test.negated), None):
            for value in test.values:
                self._by_field.setdefault(test.field, {}).setdefault(value, []).append(rule)
        else:
            self._others.append(rule)

    def find(self, edits: Edits | None) -> Iterator[Rule]:
        """The rules that the edits may matter to. It can include some that they do not."""
        yield from self._others
        for field, by_value in self._by_field.items():
            values: Iterable[str | None] = by_value
            if edits is not None:
                with suppress(KeyError):  # not captured, so it may be any value
                    values = {row[field] for rows in edits.values() for row in rows}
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
        work: dict[Rule, Edits | None] = {}
        for table, found in changes.items():
            edits = None if found is None else _edits(found)
            work |= dict.fromkeys(self._by_table[table].find(edits), edits)
        return self._evaluate(conn, ((rule, work[rule]) for rule in self._lookups.in_turn(work)))

    def tick(self, conn: psycopg.Connection[Any], since: datetime) -> list[Hit]:
        """The hits of the rows whose time came after `since`, up to the transaction's now()."""
        moment = f"cast({literal(since.isoformat())} as timestamptz)"
        statements = (
            (rule, self._due[rule].replace(SINCE, moment)) for rule in self._ticks.in_turn(self._due)
        )
        failed: list[Hit] = []

        def due() -> Iterator[tuple[Rule, Edits]]:
            for rule, rows in self._ticks.run(conn, statements):
                edit = Edit("clock", frozenset(rule.notes.clock))
                if isinstance(rows, str):
                    failed.append(Hit(rule, {rule.id}, edit, rows))
                else:
                    yield rule, {edit: [dict(zip(rule.captured, row, strict=True)) for row in rows]}

        return self._evaluate(conn, due()) + failed

    def _evaluate(
        self, conn: psycopg.Connection[Any], work: Iterable[tuple[Rule, Edits | None]]
    ) -> list[Hit]:
        """Takes one rule at a time, so that memory does not grow with their number."""
        hits: list[Hit] = []
        looked_up: dict[Rule, list[Edit]] = {}
        room = MAX_TAGS

        def widen(rule: Rule, edits: Collection[Edit], why: str) -> None:
            hits.append(Hit(rule, {rule.id}, _merged(edits), why))

        def add(rule: Rule, found: Mapping[Edit, Collection[Values]]) -> None:
            nonlocal room
            exact, left = [], max(room, FEW_TAGS)
            for edit, values in found.items():
                if isinstance(tags := _tags(rule, values, left), str):
                    return widen(rule, found, tags)
                exact += [Hit(rule, tags, edit)] if tags else []
                left -= len(tags)
            hits.extend(exact)
            room -= sum(len(hit.tags) for hit in exact)
            return None

        def statements() -> Iterator[tuple[Rule, str]]:
            """Yields the SQL of each rule that needs a lookup.

            The other rules get their hits here at once.
            """
            for rule, edits in work:
                if edits is None:
                    widen(rule, (), "bulk")
                    continue
                edits = _relevant(rule, edits)
                try:
                    inputs = {edit: found for edit, rows in edits.items() if (found := _inputs(rule, rows))}
                except KeyError:  # logged by a trigger older than the rule
                    widen(rule, edits, "uncaptured")
                    continue
                if inputs and rule.lookup:
                    looked_up[rule] = list(inputs)
                    yield rule, _statement(rule, list(inputs.values()))
                else:
                    add(rule, inputs)

        for rule, found in self._lookups.run(conn, statements()):
            if isinstance(found, str):
                widen(rule, looked_up[rule], found)
            else:
                add(rule, _by_edit(looked_up[rule], found))
            del found  # before the next lookup's rows arrive
        return hits


def _edits(changes: Sequence[Change]) -> Edits:
    groups: defaultdict[tuple[bool, bool, frozenset[str] | None], list[Row]] = defaultdict(list)
    for old, new, changed in changes:
        rows = groups[old is None, new is None, changed]
        if old is not None:
            rows.append(old)
        if new is not None and new is not old:
            rows.append(new)
    edits: Edits = {}
    for (inserted, deleted, changed), rows in groups.items():
        unknown = Edit("insert" if inserted else "delete" if deleted else "change")
        edits.setdefault(unknown if changed is None else Edit("update", changed), []).extend(rows)
    return edits


def _relevant(rule: Rule, edits: Edits) -> Edits:
    """The edits that touch what the rule reads, each with only the columns that it reads."""
    found: Edits = {}
    for edit, rows in edits.items():
        if edit.kind == "insert" and rule.skips_inserts:
            continue
        if edit.kind == "update":
            read = edit.columns - rule.ignored if rule.columns is None else edit.columns & rule.columns
            if not read:
                continue
            edit = Edit("update", read)
        found.setdefault(edit, []).extend(rows)
    if len(found) > MAX_EDITS:
        rarest = sorted(found, key=lambda edit: -len(found[edit]))[MAX_EDITS - 1 :]
        rows = [row for edit in rarest for row in found.pop(edit)]
        found.setdefault(_merged(rarest), []).extend(rows)
    return found


def _merged(edits: Collection[Edit]) -> Edit:
    """One edit for several. It names no column, since any one of them may have dropped nothing."""
    return next(iter(edits)) if len(edits) == 1 else Edit("change")


def _inputs(rule: Rule, rows: list[Row]) -> set[tuple[str | None, ...]]:
    for field, values, negated in rule.tests:
        rows = [row for row in rows if (row[field] in values) != negated]
    if not rule.inputs:
        return {()} if rows else set()
    return set(zip(*([row[field] for row in rows] for field, _ in rule.inputs), strict=True))


def _statement(rule: Rule, inputs: Sequence[Collection[Values]]) -> str:
    """Given the inputs of several edits, it adds to each row the number of the edit that found it."""
    if len(inputs) == 1:
        return _lookup(rule, inputs[0])
    return " union all ".join(
        f"""select array_append(found::text[] collate "C", '{n}') from ({_lookup(rule, some)}) one(found)"""
        for n, some in enumerate(inputs)
    )


def _by_edit(edits: Sequence[Edit], rows: list[Values]) -> dict[Edit, list[Values]]:
    if len(edits) == 1:
        return {edits[0]: rows}
    return {edit: [row[:-1] for row in rows if row[-1] == str(number)] for number, edit in enumerate(edits)}


def _lookup(rule: Rule, inputs: Collection[Values]) -> str:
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
    pending = iter(values)  # steps and prefixes multiply them, so they are made a few at a time
    while some := list(islice(pending, 1000)):
        tags.update(make_tags(rule.id, some))
        if len(tags) > limit:
            return "bulk"
    return tags
