"""How a trigger compares the values of each type, and turns them into text."""

from typing import Literal

from unstale.postgres import Column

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

# By output function too. These types can be compared with `=`, since equal values always look the same.
COMPARISONS: dict[str, Comparison] = {
    **dict.fromkeys(("int2out", "int4out", "int8out", "boolout", "uuid_out"), "value"),
    **dict.fromkeys(("date_out", "timestamp_out", "timestamptz_out"), "value"),
    **dict.fromkeys(("textout", "varcharout"), "text"),
}


def settings(column: Column) -> frozenset[str]:
    return SETTINGS.get(column.output, ALL_SETTINGS)


def comparison(column: Column) -> Comparison:
    return COMPARISONS.get(column.output, "bytes")
