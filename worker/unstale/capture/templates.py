"""The files in sql/, and the quoting of what goes into them."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

SQL = files("unstale") / "sql"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Reads the same whatever standard_conforming_strings is."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted


def array(texts: Iterable[str]) -> str:
    return f"array[{', '.join(map(literal, texts))}]::text[]"


def dollar_quoted(text: str, tag: str) -> str:
    while f"${tag}" in text:
        tag += "_"
    return f"${tag}$\n{text}\n${tag}$"


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def lock_key(schema: str, purpose: str) -> int:
    return int(short_hash(schema, purpose), 16)


@cache
def template(path: str) -> str:
    return (SQL / path).read_text(encoding="utf-8").rstrip()


def render(path: str, schema: str, **values: object) -> str:
    """Fills each {{name}} with SQL that is already quoted. What is filled in is not searched again."""
    values |= {
        "schema": identifier(schema),
        "schema_name": literal(schema),
        "schema_text": literal(identifier(schema)),
        "log_text": literal(f"{identifier(schema)}.log"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: str(values[match[1]]), template(path))
