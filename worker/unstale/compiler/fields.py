"""What a trigger can log of a column: its value, a short digest of it, or only whether it is NULL.

Each is a *field*, with a name of its own, so a rule that was made for one never reads another by mistake.
"""

from enum import Enum

from unstale.postgres.quoting import identifier
from unstale.tags import DIGEST_BITS

_MARK = "\0"  # no column's name can hold it


class Form(Enum):
    """The forms in which a column can be logged, from least to most exact. All are NULL when it is."""

    NULLNESS = f"{_MARK}nullness"
    DIGEST = f"{_MARK}digest"
    VALUE = ""

    def field(self, column: str) -> str:
        return column + self.value


def split_field(field: str) -> tuple[str, Form]:
    column = field.partition(_MARK)[0]
    return column, Form(field.removeprefix(column))


def field_sql(field: str, row: str) -> str:
    """SQL for the field, given a row's alias."""
    column, form = split_field(field)
    value = f"{row}.{identifier(column)}"
    if form is Form.NULLNESS:
        return f"case when {value} is not null then true end"
    return digest_sql(value) if form is Form.DIGEST else value


def digest_sql(value: str) -> str:
    """The same as `tags.secret_digest`. No cast and no search path may lead it to a user's function."""
    data = f"pg_catalog.convert_to(pg_catalog.translate(pg_catalog.concat({value}), '-. ', ''), 'UTF8')"
    least, most = DIGEST_BITS
    digits = f"pg_catalog.encode(pg_catalog.sha256({data}), 'hex')"
    number = f"('x' operator(pg_catalog.||) {digits})::bit({most})::integer"
    bits = f"least(greatest(pg_catalog.octet_length({data}), {least}), {most})"
    digest = f"pg_catalog.mod({number}, 1 operator(pg_catalog.<<) {bits})::pg_catalog.text"
    return f"case when {value} is not null then {digest} end"
