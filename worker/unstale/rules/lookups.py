"""Runs rules' SQL so that no rule can hold up the rest for long."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

import psycopg

from unstale.compiler.rule import Rule

log = logging.getLogger(__name__)

TIMEOUT = 0.5  # seconds, for one statement
BUDGET = 1.5  # for all the statements of one call
MAX_PAUSE = 60.0
MAX_ROWS = 25_000  # from one rule
# Rules share a statement, up to this many of them and this much SQL, the changed rows included.
GROUP_RULES = 25
GROUP_LENGTH = 50_000

Values = Sequence[str | None]
Outcome = list[Values] | str  # the rows, or why there are none: "timeout", "error" or "bulk"

# With row security off, a policy that would hide rows from the worker raises an error instead.
_SETTINGS = (
    "set local statement_timeout = {}; set local lock_timeout = 100;"
    "set local row_security = off; set local jit = off; set local datestyle = 'ISO';"
    "set local intervalstyle = 'postgres'; set local extra_float_digits = 1; set local timezone = 'UTC'"
)
_END = "rollback to savepoint lookup; release savepoint lookup"


class _Penalty(NamedTuple):
    cause: str = ""
    seconds: float = 0
    until: float = 0


class Lookups:
    """Rules share statements. One that fails then runs alone, and one that times out is paused."""

    def __init__(self) -> None:
        self._failing: dict[Rule, _Penalty] = {}

    def run(self, conn: psycopg.Connection[Any], statements: Mapping[Rule, str]) -> dict[Rule, Outcome]:
        """Each statement selects one text[]. Raises only if the connection is lost."""
        start = monotonic()
        outcomes: dict[Rule, Outcome] = {}
        groups = deque(_groups({rule: sql for rule, sql in statements.items() if rule not in self._failing}))
        # The longest paused go first, so that each gets its turn within the budget.
        for rule in sorted(statements.keys() & self._failing.keys(), key=lambda r: self._failing[r].until):
            if self._failing[rule].until > start:
                outcomes[rule] = self._failing[rule].cause
            else:
                groups.append([rule])
        while groups:
            group = groups.popleft()
            left = start + BUDGET - monotonic()
            if left < TIMEOUT / 10:
                outcomes |= dict.fromkeys(group, "timeout")
                continue
            try:
                results = _select(conn, [statements[rule] for rule in group], min(TIMEOUT, left))
            except psycopg.Error as error:
                conn.execute(_END)
                if len(group) > 1:
                    self._failing |= dict.fromkeys(group, _Penalty())
                    groups.extend([rule] for rule in group)
                else:
                    outcomes[group[0]] = self._fail(group[0], error)
                continue
            for rule, rows in zip(group, results, strict=True):
                self._failing.pop(rule, None)
                outcomes[rule] = rows if len(rows) <= MAX_ROWS else "bulk"
        return outcomes

    def _fail(self, rule: Rule, error: psycopg.Error) -> str:
        slow = isinstance(error, psycopg.errors.QueryCanceled | psycopg.errors.LockNotAvailable)
        cause = "timeout" if slow else "error"
        last = self._failing.get(rule, _Penalty())
        if last.cause != cause:
            # The message of a data error may quote a captured value.
            detail = (
                type(error).__name__ if isinstance(error, psycopg.DataError) else error.diag.message_primary
            )
            log.warning(
                "a lookup for %s (%s) failed, so its rule widens: %s", rule.table, rule.describe(), detail
            )
        # An error costs no time, so there is no reason to wait before the next try.
        seconds = min(max(2 * last.seconds, 1), MAX_PAUSE) if slow else 0
        self._failing[rule] = _Penalty(cause, seconds, monotonic() + seconds)
        return cause


def _groups(statements: Mapping[Rule, str]) -> list[list[Rule]]:
    groups: list[list[Rule]] = []
    length = 0
    for rule, sql in statements.items():
        length += len(sql)
        if not groups or len(groups[-1]) == GROUP_RULES or length > GROUP_LENGTH:
            groups.append([])
            length = len(sql)
        groups[-1].append(rule)
    return groups


def _select(conn: psycopg.Connection[Any], statements: Sequence[str], seconds: float) -> list[list[Values]]:
    """Leaves no lock or setting behind."""
    # Sent apart, since Postgres runs no part of a message that has a syntax error anywhere.
    conn.execute(f"savepoint lookup; {_SETTINGS.format(int(seconds * 1000))}", prepare=False)
    union = " union all ".join(
        f'(select {n}, found::text[] collate "C" from ({sql}) rule(found) limit {MAX_ROWS + 1})'
        for n, sql in enumerate(statements)
    )
    results: list[list[Values]] = [[] for _ in statements]
    for n, values in conn.execute(f"{union}; {_END}", prepare=False).fetchall():
        results[n].append(values)
    return results
