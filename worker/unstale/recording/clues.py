"""Where in the site's code a render did something. Only a render that `doctor` ordered keeps these."""

from typing import NamedTuple

# A clue's kind is a reason, or one of these.
STATEMENT = "statement"  # its name is the SQL
CAUSE = "cause"  # its name is the detail of a doubt that is raised only when the render ends
NOT_RECOMPUTED = "not-recomputed"  # its name is a prefix of `recompute`, under which a key was left missing


class Clue(NamedTuple):
    kind: str  # one of those above, or the reason that it may lead to
    name: str  # that reason's detail, or the name of the header, cookie or parameter
    where: str  # as `file:line`, or "" if none of the site's code was running
