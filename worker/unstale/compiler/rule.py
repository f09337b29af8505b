"""A rule: how a change to one table finds the pages that it matters to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple

import msgspec

from unstale.tags import Kind, Recipe, digest


class ValueTest(NamedTuple):
    """A filter that needs no SQL: a field's text is among the values, or is not."""

    field: str
    values: tuple[str | None, ...]
    negated: bool


class RuleInput(NamedTuple):
    field: str
    cast: str  # what turns its text back into a value: `::integer`


@dataclass(frozen=True)
class Notes:
    """What `check` says of a rule. None of it changes what the rule does."""

    by: tuple[str, ...] = ()  # the columns whose values make the tag
    through: tuple[str, ...] = ()  # the tables that are looked up
    where: tuple[str, ...] = ()  # the columns that filter
    top: int | None = None
    clock: tuple[str, ...] = ()  # the columns that are compared with the present
    widened: tuple[str, ...] = ()  # why it drops more pages than it might
    unindexed: tuple[tuple[str, str], ...] = ()  # each a table, and a column that its SQL searches by


@dataclass(frozen=True)
class Rule:
    table: str
    columns: frozenset[str] | None  # an update matters if one of these changes. None is all but `ignored`
    ignored: frozenset[str] = frozenset()
    tests: tuple[ValueTest, ...] = ()
    inputs: tuple[RuleInput, ...] = ()  # what the lookup is given. With no lookup, the tag's values
    # Selects one text[] for each tag from the rows in `changed`: its values, then its depth if it has one.
    lookup: str | None = None
    kinds: tuple[Kind, ...] = ()  # of the tag's values
    steps: tuple[int, ...] = ()  # the depths that pages of a list are tagged by
    due: str | None = None  # selects `captured` from the rows whose time has come
    materialized: bool = False  # a materialized view: no trigger, and only its fingerprint tells of a change
    skips_inserts: bool = False  # another rule of the same source handles inserts: see side_tables.py
    notes: Notes = field(default=Notes(), compare=False)

    @cached_property
    def id(self) -> str:
        meaning = [getattr(self, part.name) for part in fields(self) if part.compare]
        return digest(msgspec.json.encode(meaning, order="deterministic").decode())

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The fields that it needs from the log."""
        return tuple(sorted({test.field for test in self.tests} | {given.field for given in self.inputs}))

    def describe(self) -> str:
        """Which rows matter, in one line: `by slug, through posts`."""
        notes = self.notes
        if self.materialized:
            return "any refresh: drops every page" + ", and on the clock" * bool(self.due)
        phrases = [
            notes.by and f"by {' and '.join(notes.by)}",
            notes.through and f"through {' and '.join(notes.through)}",
            notes.where and f"filtered on {' and '.join(notes.where)}",
            notes.top and f"top {notes.top}",
            self.steps and "by depth",
            notes.clock and f"on the clock ({', '.join(notes.clock)})",
        ]
        text = ", ".join(phrase for phrase in phrases if isinstance(phrase, str))
        if self.skips_inserts:
            return f"{text or 'any row'}, if it moves or is deleted"
        return text or "any row: drops every page"


@dataclass(frozen=True)
class CompiledQuery:
    sql: str
    params: tuple[str, ...]
    rules: tuple[Rule, ...]
    recipes: tuple[Recipe, ...]
    relations: frozenset[str]  # every table, view and materialized view that it rests on
    definitions: str  # the views, policies and functions that it was compiled from
    reads: Mapping[str, frozenset[str] | None] = field(hash=False)  # by table. None is every column
    ignored_tables: frozenset[str] = frozenset()  # it reads these too, but no rule follows them
    is_shuffled: bool = False  # it sorts by random(), so its result changes with no write

    def mentions(self, names: Iterable[str]) -> bool:
        """Whether it, or a definition that it rests on, may hold one of these names."""
        text = f"{self.sql}\n{self.definitions}".replace('""', '"').lower()
        return any(
            name in text and re.search(rf"(?<![a-z_]){re.escape(name)}", text)
            for name in map(str.lower, names)
        )
