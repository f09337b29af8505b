"""Turns a Watch into the SQL of its trigger.

Each watched name has a function and triggers of its own, and they log under that name. So a partition
whose root is watched too logs under both, and the worker never has to work out who belongs to whom.
"""

import msgspec

from unstale.capture.column_types import Comparison, comparison, settings
from unstale.capture.schema import lock_key, short_hash
from unstale.compiler.fields import Form, field_sql
from unstale.compiler.watch import Watch
from unstale.errors import Problem
from unstale.postgres import Columns
from unstale.postgres.quoting import dollar_quoted, identifier, literal
from unstale.postgres.templates import render

MAX_BYTES = 16_000  # of captured values in one change; beyond it, the whole table counts as changed
BULK_ROWS = 60_000  # a transaction that writes more rows of a table logs it as a whole...
BULK_GRACE = 500  # ...after this many
UNWATCHED = "unwatched"  # in place of a version: `before` lists columns that may have changed in any row

# Comparing bytes is right for every type, where equality fails for json and misses 1.0 to 1.00 or a to A.
# The other two ways take a third of the time.
DIFFERS: dict[Comparison, str] = {
    "bytes": "record_image_ne(row(old.{0}), row(new.{0}))",
    "value": "old.{0} is distinct from new.{0}",
    "text": 'old.{0} is distinct from new.{0} collate "C"',
}


class Trigger(msgspec.Struct, frozen=True):
    """How to read what a trigger logs. It is kept as the comment on the trigger's function."""

    table: str
    compared: dict[str, Comparison]  # in the order of the log's `changed` flags
    captured: tuple[str, ...]  # the columns whose values are logged
    ignored: tuple[str, ...] | None  # if not None, all other columns are watched, later ones too
    settings: tuple[str, ...]
    version: str = ""
    # The log has these after the captured values. A trigger of release 0.1.0 has neither.
    digested: tuple[str, ...] = ()
    null_tested: tuple[str, ...] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        """In the order of the log's values."""
        return (
            *self.captured,
            *map(Form.DIGEST.field, self.digested),
            *map(Form.NULLNESS.field, self.null_tested),
        )

    @property
    def watch(self) -> Watch:
        watched = frozenset(self.compared) if self.ignored is None else None
        return Watch(self.table, watched, frozenset(self.fields), frozenset(self.ignored or ()))


def plan(watch: Watch, columns: Columns) -> Trigger:
    named = watch.captured_columns | (watch.watched or set())
    if missing := named - columns.keys():
        raise Problem(f"{watch.table} has no column {identifier(min(missing))}")
    virtual = {name for name, column in columns.items() if column.virtual}
    ignored = (watch.ignored & columns.keys()) - watch.captured_columns
    watched = columns.keys() - ignored if watch.watched is None else set(named)
    open_ended = watch.watched is None
    if watched & virtual:  # any other column may be what it is computed from
        watched, ignored, open_ended = set(columns), frozenset(), True

    def logged(form: Form) -> tuple[str, ...]:
        return tuple(name for name in sorted(named - virtual) if form.field(name) in watch.captured)

    return Trigger(
        table=watch.table,
        compared={name: comparison(columns[name]) for name in sorted(watched - virtual)},
        captured=logged(Form.VALUE),
        ignored=tuple(sorted(ignored - virtual)) if open_ended else None,
        settings=tuple(
            sorted({setting for name in logged(Form.VALUE) for setting in settings(columns[name])})
        ),
        digested=logged(Form.DIGEST),
        null_tested=logged(Form.NULLNESS),
    )


def function_name(schema: str, table: str) -> str:
    return f"capture_{short_hash(schema, table)}"


def watch_sql(schema: str, trigger: Trigger) -> str:
    """A PL/pgSQL block that installs the trigger, and does nothing where it is already in order."""
    version = short_hash(source(schema, trigger), repr(trigger))
    trigger = msgspec.structs.replace(trigger, version=version)
    function = f"{identifier(schema)}.{function_name(schema, trigger.table)}()"
    prefix = f"{schema}_{short_hash(schema, trigger.table)}"
    return render(
        "install/watch.sql",
        schema,
        table_text=literal(trigger.table),
        function=function,
        function_text=literal(function),
        description=literal(msgspec.json.encode(trigger).decode()),
        settings=literal(" ".join(("set search_path = pg_catalog, pg_temp", *trigger.settings))),
        setting_count=1 + len(trigger.settings),
        source=dollar_quoted(source(schema, trigger), "capture"),
        unwatched=literal(UNWATCHED),
        row_trigger=literal(f"{prefix}_rows"),
        truncate_trigger=literal(f"{prefix}_truncate"),
    )


def source(schema: str, trigger: Trigger) -> str:
    changed, before, after = flags(trigger), values(trigger, "old"), values(trigger, "new")
    replanned = (
        f"select case when $3 = 'UPDATE' then {changed} end, case when $3 <> 'INSERT' then {before} end,"
        f" case when $3 <> 'DELETE' then {after} end from (select ($1).*) as old, (select ($2).*) as new"
    )
    return render(
        "install/capture.sql",
        schema,
        table_text=literal(trigger.table),
        version=literal(trigger.version),
        compare=compare(trigger),
        before=before,
        after=after,
        replanned=literal(replanned),
        columns_are_listed=str(trigger.ignored is None).lower(),
        max_bytes=MAX_BYTES,
        bulk_counter=literal(f"unstale.{function_name(schema, trigger.table)}"),
        bulk_rows=BULK_ROWS,
        bulk_grace=BULK_GRACE,
        doorbell_lock=lock_key(schema, "doorbell"),
    )


def compare(trigger: Trigger) -> str:
    """Statements that set `changed`, or return if the update is of no interest."""
    leave = "then\n        return null;\n      end if;"
    if trigger.ignored is None:
        lines = [f"changed := {flags(trigger)};", f"if false = all (changed) {leave}"]
    else:
        lines = [f"new.{name} := old.{name};" for name in map(identifier, trigger.ignored)]
        lines += [f"if record_image_eq(old, new) {leave}", f"changed := {flags(trigger)};"]
    return "\n".join(f"      {line}" for line in lines)


def flags(trigger: Trigger) -> str:
    tests = [DIFFERS[way].format(identifier(name)) for name, way in trigger.compared.items()]
    return f"array[{', '.join(tests)}]::boolean[]"


def values(trigger: Trigger, record: str) -> str:
    """A row's text calls the types' output functions. Casting a field could run a user's function as us."""
    return f"row({', '.join(field_sql(field, record) for field in trigger.fields)})::text"
