"""SQL text to a resolved tree."""

from unstale.query.errors import QueryError
from unstale.query.ignore import Ignore, resolve_ignore

__all__ = ["Ignore", "QueryError", "resolve_ignore"]
