"""SQL text to a resolved tree, in which each name is tied to the table or column that it means.

`tokens` checks that the text is one SELECT, and `syntax` parses it with sqlglot. `resolver` turns the result
into our own `tree`, with `scope` for names, `joins` for JOINs and `expressions` for the rest. `references`
collects the tables and functions that the text names, parsed or not. `pasted` deals with what comes along
from a log, and `ignore` finds the tables and columns that `[record]` leaves out.
"""

from unstale.query.errors import QueryError
from unstale.query.ignore import Ignore, resolve_ignore, resolve_record

__all__ = ["Ignore", "QueryError", "resolve_ignore", "resolve_record"]
