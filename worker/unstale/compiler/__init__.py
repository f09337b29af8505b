"""A resolved query to rules."""

from unstale.compiler.compile import compile_map, compile_query, watches
from unstale.compiler.rule import Query, Rule
from unstale.compiler.watch import Watch

__all__ = ["Query", "Rule", "Watch", "compile_map", "compile_query", "watches"]
