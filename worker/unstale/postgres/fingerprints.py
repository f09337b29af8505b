"""Versions of what a query's meaning rests on, besides its tables."""

from unstale.postgres.connection import Connection, read
from unstale.postgres.prepared import prepared
from unstale.postgres.templates import render, template


def code_fingerprint(conn: Connection) -> frozenset[tuple[str, str]]:
    """Pairs of a name and a version. When a pair changes, SQL that mentions the name may mean something else.

    The names are those of functions, of tables that hide one another on the search path, and the words of
    `Catalog.word_versions`. Operators and casts go by the empty name, which counts as mentioned everywhere.
    """
    query = render("catalog/code_fingerprint.sql", words=template("catalog/word_versions.sql"))
    return frozenset(read(conn, prepared(conn, query)))
