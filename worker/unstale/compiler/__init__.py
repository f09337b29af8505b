"""A resolved query to rules: one for each mention of a table. Start at `compile`.

`relevance` finds the columns read of each table, and the conditions that its rows must meet. `predicates`
sorts those into keys, links and filters, and `join_paths` chooses which table each looks up. `builder` then
makes the `rule`, with `top_n` for LIMIT, `clock` for now(), `zones` for time zones, `side_tables` for drafts,
and `emit` to write its SQL. `notes` explains a rule for `unstale check`, and `watch` says what the triggers
must log for it, as `fields`.
"""

from unstale.compiler.compile import compile_map, compile_query, placed_queries
from unstale.compiler.rule import CompiledQuery, Rule
from unstale.compiler.watch import Watch, merge_watches, watches

__all__ = [
    "CompiledQuery",
    "Rule",
    "Watch",
    "compile_map",
    "compile_query",
    "merge_watches",
    "placed_queries",
    "watches",
]
