"""Runs rules' SQL so that no rule can hold up the rest for long, or fill the worker's memory."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

import psycopg

from unstale.compiler.rule import Rule

log = logging.getLogger(__name__)

TIMEOUT = 0.5  # seconds, for one statement
BUDGET = 1.5  # for all the statements of one call
MAX_PAUSE = 60.0
MAX_ROWS = 25_000  # from one rule
MAX_BYTES = 4_000_000  # from one statement, shared equally by its rules
ROW_BYTES = 64  # counted for each row, beside its values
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
        self._seconds_left = BUDGET

    def in_turn(self, rules: Iterable[Rule]) -> list[Rule]:
        """Orders rules so that each gets a turn: those that work first, then those whose pause ends first."""
        return sorted(rules, key=lambda rule: self._failing[rule].until if rule in self._failing else -1)

    def run(
        self, conn: psycopg.Connection[Any], statements: Iterable[tuple[Rule, str]]
    ) -> Iterator[tuple[Rule, Outcome]]:
        """Each statement selects one text[]. Raises only if the connection is lost.

        Only one group's statements and results are held at a time.
        """
        self._seconds_left = BUDGET
        group: dict[Rule, str] = {}
        for rule, sql in statements:
            alone = rule in self._failing
            if alone or len(group) == GROUP_RULES or len(sql) + sum(map(len, group.values())) > GROUP_LENGTH:
                yield from self._run_group(conn, group)
                group = {}
            if not alone:
                group[rule] = sql
            elif self._failing[rule].until > monotonic():
                yield rule, self._failing[rule].cause
            else:
                yield from self._run_group(conn, {rule: sql})
        yield from self._run_group(conn, group)

    def _run_group(
        self, conn: psycopg.Connection[Any], group: dict[Rule, str]
    ) -> Iterator[tuple[Rule, Outcome]]:
        if not group or self._seconds_left < TIMEOUT / 10:
            yield from ((rule, "timeout") for rule in group)
            return
        start = monotonic()
        outcomes: dict[Rule, Outcome]
        try:
            results = _select(conn, list(group.values()), min(TIMEOUT, self._seconds_left))
            outcomes = dict(zip(group, results, strict=True))
            for rule in group:
                self._failing.pop(rule, None)
        except psycopg.Error as error:
            conn.execute(_END)
            outcomes = {rule: self._fail(rule, error, alone=len(group) == 1) for rule in group}
        self._seconds_left -= monotonic() - start
        for rule, outcome in outcomes.items():
            if isinstance(outcome, str) and len(group) > 1:  # another rule may be at fault, so try it alone
                yield from self._run_group(conn, {rule: group[rule]})
            else:
                yield rule, outcome

    def _fail(self, rule: Rule, error: psycopg.Error, alone: bool) -> str:
        slow = isinstance(error, psycopg.errors.QueryCanceled | psycopg.errors.LockNotAvailable)
        cause = "timeout" if slow else "error"
        if not alone:
            self._failing[rule] = _Penalty()
            return cause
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


def _select(conn: psycopg.Connection[Any], statements: Sequence[str], seconds: float) -> list[Outcome]:
    """Runs the statements as one query, inside a savepoint, so that no lock or setting is left behind."""
    # The savepoint is sent by itself, since Postgres runs no part of a message that has a syntax error.
    conn.execute(f"savepoint lookup; {_SETTINGS.format(int(seconds * 1000))}", prepare=False)
    share = MAX_BYTES // len(statements)
    # Of the rows past a rule's share, Postgres sends only the first, and that as NULL.
    union = " union all ".join(
        f"""(select {n}, case when total <= {share} then found::text[] collate "C" end from (
          select found, size, sum(size) over (rows unbounded preceding) as total
          from ({sql}) rule(found), lateral (select pg_column_size(found) + {ROW_BYTES}) sized(size)
          limit {MAX_ROWS + 1}
        ) counted where total - size <= {share})"""
        for n, sql in enumerate(statements)
    )
    results: list[list[Values]] = [[] for _ in statements]
    for n, values in conn.execute(f"{union}; {_END}", prepare=False):
        results[n].append(values)
    return ["bulk" if len(rows) > MAX_ROWS or None in rows else rows for rows in results]
