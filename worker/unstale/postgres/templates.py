"""The files in sql/, in which {{name}} stands for a piece of SQL."""

import re
from functools import cache
from importlib.resources import files

from unstale.postgres.quoting import identifier, literal

SQL = files("unstale") / "sql"


@cache
def template(path: str) -> str:
    return (SQL / path).read_text(encoding="utf-8").rstrip()


def render(path: str, schema: str = "", **values: object) -> str:
    """Fills each {{name}} with SQL that is already quoted. What is filled in is not searched again."""
    values |= {
        "schema": identifier(schema),
        "schema_name": literal(schema),
        "schema_text": literal(identifier(schema)),
        "log_text": literal(identifier(schema, "log")),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: str(values[match[1]]), template(path))
