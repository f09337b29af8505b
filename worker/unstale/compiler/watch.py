"""What the rules ask of capture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Watch:
    """What the trigger on one table looks at."""

    table: str
    # An update is logged if one of these changes. None is every column, later ones too, but `ignored`.
    watched: frozenset[str] | None
    # The columns whose old and new values are logged. They count as watched.
    captured: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()
