"""SQL to rules, and changes to tags.

A query passes through `tokens` and `trace` (what it may rest on), `reader` (its structure, as a `tree`),
`survey` (the facts about each table), `forest` (who looks up whom) and `plan` (the rules).
"""

from unstale.catalog import Catalog
from unstale.rules.change import Change, Changes, Row, Watch
from unstale.rules.compile import compile_map, compile_query, watches
from unstale.rules.errors import QueryError
from unstale.rules.ignore import Ignore, resolve_ignore
from unstale.rules.rule import Query, Rule
from unstale.rules.ruleset import Hit, RuleSet

__all__ = [
    "Catalog",
    "Change",
    "Changes",
    "Hit",
    "Ignore",
    "Query",
    "QueryError",
    "Row",
    "Rule",
    "RuleSet",
    "Watch",
    "compile_map",
    "compile_query",
    "resolve_ignore",
    "watches",
]
