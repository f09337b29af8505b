"""Turns a Watch into the description of its trigger.

Each watched name has a function and triggers of its own, and they log under that name. So a partition
whose root is watched too logs under both, and the worker never has to work out who belongs to whom.
"""

import msgspec

from unstale.capture.column_types import Comparison, comparison, settings
from unstale.capture.schema import short_hash
from unstale.compiler.fields import Form
from unstale.compiler.watch import Watch
from unstale.errors import Problem
from unstale.postgres import Columns
from unstale.postgres.quoting import identifier

MAX_BYTES = 16_000  # of captured values in one change; beyond it, the whole table counts as changed
BULK_ROWS = 60_000  # a transaction that writes more rows of a table logs it as a whole...
BULK_GRACE = 500  # ...after this many
UNWATCHED = "unwatched"  # in place of a version: `before` lists columns that may have changed in any row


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
    shared: bool = False  # whether its code is in two more functions, which the table's partitions share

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


def plan(watch: Watch, columns: Columns, *, partitioned: bool) -> Trigger:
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
        shared=partitioned,
    )


def function_name(schema: str, table: str) -> str:
    return f"capture_{short_hash(schema, table)}"
