"""What a write did, and why it dropped a page, in plain words."""

from collections.abc import Iterator

from unstale.rules import Changes
from unstale.store.drops import Cause

# The other columns, such as published_at, decide which rows a page shows.
_TEXT_COLUMNS = {"title", "summary", "body", "name", "bio"}


def writes(changes: Changes) -> Iterator[str]:
    if not changes:
        yield "a post’s time came"
    for table, rows in changes.items():
        thing = _thing(table)
        one = f"an {thing}" if thing == "author" else f"a {thing}"
        if rows is None:
            yield f"any {thing} may have changed"
        for row in rows or ():
            if row.old is None:
                yield f"{one} was added"
            elif row.new is None:
                yield f"{one} was deleted"
            else:
                yield f"{one}’s {' and '.join(sorted(row.changed or ['row']))} changed"


def reason(cause: Cause | None) -> str:
    match cause:
        case Cause(kind="update") if cause.columns and _TEXT_COLUMNS.issuperset(cause.columns):
            return f"it shows that {_thing(cause.table)}’s {' and '.join(cause.columns)}"
        case Cause(kind="insert"):
            return f"it shows the new {_thing(cause.table)}"
        case Cause(kind="delete"):
            return f"it showed that {_thing(cause.table)}"
        case Cause(kind="clock"):
            return "it shows the post whose time came"
    return "the rows that it shows have changed"


def _thing(table: str) -> str:
    """What one row is: "post" for public.posts."""
    return table.removeprefix("public.").removesuffix("s")
