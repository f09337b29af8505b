"""The catalog's answers."""

from typing import Literal

import msgspec


class Column(msgspec.Struct, frozen=True):
    name: str
    type: str  # as a cast would name it, under any domains and with no length
    base: str  # the same in one word, for built-in types, "enum" and "citext". Else empty
    collation: str | None  # qualified and quoted, unless it is the database's own
    deterministic: bool  # whether its collation calls only identical strings equal
    bytewise: bool  # whether its collation sorts by bytes alone
    virtual: str | None  # the expression of a generated column that is not stored, and that no trigger sees
    output: str  # the function that makes its text, such as "int4out"
    keyed: bool  # whether it is part of a B-tree's key or of a foreign key

    @property
    def searchable(self) -> bool:
        """Whether queries are likely to select by it. Flags and small numbers seldom get an index."""
        is_state = self.base == "varchar" and self.name in (
            "state",
            "status",
        )  # an ORM's way to spell an enum
        return self.keyed or is_state or self.base in ("bool", "int2", "int4", "enum")


Columns = dict[str, Column]  # by name


class Relation(msgspec.Struct, frozen=True):
    name: str  # qualified and quoted: public.posts
    schema: str
    short: str  # its own name, with no quotes
    visible: bool  # whether the search path finds it
    kind: Literal["table", "view", "materialized view", "foreign table", "sequence", "system catalog"]
    columns: tuple[Column, ...]
    definition: str | None  # a view's query
    row_security: bool
    policies: tuple[str, ...]  # the conditions that may apply to a SELECT
    unique: tuple[frozenset[str], ...]
    indexed: frozenset[str]  # the columns that lead an index


class Function(msgspec.Struct, frozen=True):
    name: str
    schema: str
    visible: bool
    version: str  # changes with every ALTER or REPLACE, even one that is undone later
    language: str  # "sql" for an aggregate, whose body then calls the functions that make it up
    volatility: Literal["i", "s", "v"]
    returns_set: bool
    takes_row: bool  # so `alias.name` may call it
    extension: bool
    own_path: bool  # whether it sets a search path for itself
    body: str  # with the defaults of its arguments


class Hook(msgspec.Struct, frozen=True):
    """A function of the user's that an operator or a cast calls without naming it."""

    symbol: str  # the operator, "::" for a cast, or empty for a cast that Postgres adds by itself
    schema: str
    function: str
    scalar: bool  # whether it can apply to plain values, and not only to rows
