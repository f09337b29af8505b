"""Names and values as SQL text, quoted by psycopg.sql. None of it needs a connection."""

from collections.abc import Iterable

from psycopg import sql


def identifier(*names: str) -> str:
    return sql.Identifier(*names).as_string(None)


def literal(value: object) -> str:
    """Reads the same whatever standard_conforming_strings is."""
    return sql.Literal(value).as_string(None).lstrip()


def array(texts: Iterable[str | None]) -> str:
    return f"array[{', '.join(map(literal, texts))}]::text[]"


def dollar_quoted(text: str, tag: str) -> str:
    """For a function's body, which stays readable."""
    while f"${tag}" in text:
        tag += "_"
    return f"${tag}$\n{text}\n${tag}$"
