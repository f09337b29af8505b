"""What capture hands to the rules. A table is named as `format('%I.%I')` does: `public.posts`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# By field, the values as the type's output function wrote them: UTC, ISO dates, hex bytea. None is NULL.
Row = Mapping[str, str | None]


class Change(NamedTuple):
    old: Row | None  # None for an insert
    new: Row | None  # None for a delete
    changed: frozenset[str] | None  # None for an insert, a delete, or when it is not known


# By watched table, which includes its partitions. None stands for "any row may have changed".
Changes = Mapping[str, Sequence[Change] | None]
