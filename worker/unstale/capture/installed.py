"""What is really installed, and what has happened to the tables that no trigger can see."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from unstale.capture.column_types import comparison, settings
from unstale.capture.schema import damage, unlogged_write
from unstale.capture.trigger import Trigger
from unstale.compiler.watch import Watch
from unstale.postgres import Columns, describe
from unstale.postgres.connection import Connection, read
from unstale.postgres.prepared import prepared
from unstale.postgres.quoting import array, identifier
from unstale.postgres.templates import render


@dataclass(frozen=True)
class Seen:
    """One relation, as the catalog had it."""

    fingerprint: str
    kind: str | None  # pg_class.relkind, or None if it does not exist
    columns: Columns
    trigger: Trigger | None
    fault: str | None  # what is wrong with the row trigger, on the table or on a partition or child

    @cached_property
    def unflagged(self) -> frozenset[str]:
        """Watched columns that the log has no flag for, such as those added since `install`."""
        if not self.trigger or self.trigger.ignored is None:
            return frozenset()
        return frozenset(self.columns) - {*self.trigger.compared, *self.trigger.ignored}


@dataclass(frozen=True)
class Installed:
    seen: Mapping[str, Seen]
    damage: str | None = None  # why no table's changes are sure to be logged

    @cached_property
    def watches(self) -> Mapping[str, Watch]:
        return {name: seen.trigger.watch for name, seen in self.seen.items() if seen.trigger}

    @cached_property
    def fingerprints(self) -> Mapping[str, str]:
        """By relation. A fingerprint moves when its relation may have changed without firing a trigger."""
        return {name: seen.fingerprint for name, seen in self.seen.items()}

    def differs(self, other: "Installed", relations: Iterable[str]) -> bool:
        """Whether any of the relations has another fingerprint there, or another trigger."""
        return any(
            self.damage != other.damage or self.seen.get(name) != other.seen.get(name) for name in relations
        )

    def drift(self, needed: Watch) -> str | None:
        """Why the log cannot be trusted to show the changes that `needed` asks for."""
        table, seen = needed.table, self.seen.get(needed.table)
        if seen and not seen.kind:
            return f"{table} does not exist"
        if seen and seen.kind == "m":
            return None
        if not (seen and seen.trigger):
            return f"{table} has no trigger"
        if self.damage:
            return self.damage
        reason = seen.fault or outgrown(seen.trigger, seen.columns) or gap(seen.trigger, seen.columns, needed)
        return reason and f"{table}: {reason}"


def outgrown(trigger: Trigger, columns: Columns) -> str | None:
    """What migrations have done to the columns that the trigger names."""
    for name in (*trigger.compared, *(trigger.ignored or ())):
        if name not in columns:
            return f"column {identifier(name)} was renamed or dropped"
    for name, way in trigger.compared.items():
        column = columns[name]
        if (
            column.virtual
            or way not in ("bytes", comparison(column))
            or (name in trigger.captured and not settings(column) <= set(trigger.settings))
        ):
            return f"column {identifier(name)} has changed its type"
    return None


def gap(trigger: Trigger, columns: Columns, needed: Watch) -> str | None:
    """What `needed` asks for and the trigger does not watch."""
    if needed.watched is not None:
        wanted = needed.watched | needed.captured_columns
    elif trigger.ignored is None:
        return "the trigger watches only some columns, and all are needed"
    else:
        wanted = frozenset(columns) - needed.ignored | needed.captured_columns
    if trigger.ignored is None:
        missed = wanted - set(trigger.compared)
    elif any(columns[name].virtual for name in wanted & columns.keys()):
        missed = frozenset(trigger.ignored)  # it may be computed from any of them
    else:
        missed = wanted & set(trigger.ignored)
    return f"the trigger does not watch column {identifier(min(missed))}" if missed else None


# The last look at each database and schema. Columns are read again only for what has changed.
_last: dict[tuple[str, int, str, str], dict[tuple[object, ...], Seen]] = {}


def inspect(conn: Connection, schema: str, relations: Iterable[str]) -> Installed:
    """Looks at `relations` and at every table that has our triggers. It locks none of them."""
    query = render("worker/inspect.sql", schema, names=array(sorted(set(relations))))
    rows = read(conn, prepared(conn, query))
    key = conn.info.host, conn.info.port, conn.info.dbname, schema
    known = _last.get(key, {})
    seen = {row[0]: known[row] for row in rows if row in known}
    if moved := [row for row in rows if row not in known]:
        described = describe(conn, [row[0] for row in moved])
        for name, fingerprint, kind, description, fault in moved:
            trigger = msgspec.json.decode(description, type=Trigger) if description else None
            seen[name] = Seen(fingerprint, kind, described.get(name, {}), trigger, fault)
    _last[key] = {row: seen[row[0]] for row in rows}
    return Installed(seen, damage(conn, schema) or unlogged_write(conn, schema))
