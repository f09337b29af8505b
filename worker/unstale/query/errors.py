"""The ways in which a query can fail to compile."""

from collections.abc import Iterable
from difflib import get_close_matches

from unstale.errors import MapError


class QueryError(MapError):
    """The query is wrong, or rests on something that cannot be tracked."""


class Unreadable(Exception):
    """The SQL may be right, but its structure is not understood. Its tables are then tracked whole."""


class UnknownName(Unreadable):
    """A name that resolves to nothing. If Postgres agrees, `message` is the one to show."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(f'"{name}", which is no plain table or column')
        self.message = message


def suggest(name: str, known: Iterable[str]) -> str:
    by_case = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), by_case, n=1)
    return f'. Did you mean "{by_case[close[0]]}"?' if close else ""
