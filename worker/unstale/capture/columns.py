"""What capture needs to know of a table's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from unstale.capture.templates import array, render
from unstale.postgres.connection import Connection, read

DATES = "set datestyle = 'ISO, YMD'"
ZONE = "set timezone = 'UTC'"
FLOATS = "set extra_float_digits = 1"
INTERVALS = "set intervalstyle = postgres"
BYTES = "set bytea_output = hex"
MONEY = "set lc_monetary from current"
ALL_SETTINGS = frozenset({DATES, ZONE, FLOATS, INTERVALS, BYTES, MONEY})

# By a type's output function: the writer's settings that would change its text. Pinning one costs every
# write, so a trigger pins only those that its columns need.
SETTINGS: dict[str, frozenset[str]] = {
    **dict.fromkeys(("int2out", "int4out", "int8out", "numeric_out", "oidout", "boolout"), frozenset()),
    **dict.fromkeys(("textout", "varcharout", "bpcharout", "nameout", "enum_out"), frozenset()),
    **dict.fromkeys(("uuid_out", "json_out", "jsonb_out", "inet_out", "cidr_out", "time_out"), frozenset()),
    "citextout": frozenset(),
    "date_out": frozenset({DATES}),
    "timestamp_out": frozenset({DATES}),
    "timestamptz_out": frozenset({DATES, ZONE}),
    "float4out": frozenset({FLOATS}),
    "float8out": frozenset({FLOATS}),
    "interval_out": frozenset({INTERVALS}),
    "byteaout": frozenset({BYTES}),
}

Comparison = Literal["value", "text", "bytes"]

# Likewise: the types whose equal values always look the same.
COMPARISONS: dict[str, Comparison] = {
    **dict.fromkeys(("int2out", "int4out", "int8out", "boolout", "uuid_out"), "value"),
    **dict.fromkeys(("date_out", "timestamp_out", "timestamptz_out"), "value"),
    **dict.fromkeys(("textout", "varcharout"), "text"),
}


@dataclass(frozen=True)
class Column:
    output: str  # its type's output function
    virtual: bool  # computed when read, so triggers never see its value
    keyed: bool  # part of a B-tree's key or of a foreign key

    @property
    def searchable(self) -> bool:
        """Whether queries are likely to select by it. Flags and small numbers seldom get an index."""
        return self.keyed or self.output in ("boolout", "int2out", "int4out", "enum_out")

    @property
    def settings(self) -> frozenset[str]:
        return SETTINGS.get(self.output, ALL_SETTINGS)

    @property
    def comparison(self) -> Comparison:
        return COMPARISONS.get(self.output, "bytes")


@dataclass(frozen=True)
class Relation:
    kind: str  # pg_class.relkind
    columns: dict[str, Column] = field(default_factory=dict)


def describe(conn: Connection, names: Iterable[str]) -> dict[str, Relation]:
    """Those of the relations that exist."""
    found: dict[str, Relation] = {}
    query = render("worker/columns.sql", "", names=array(names))
    for name, kind, column, *facts in read(conn, f"set local jit = off; {query}"):
        relation = found.setdefault(name, Relation(kind))
        if column is not None:
            relation.columns[column] = Column(*facts)
    return found
