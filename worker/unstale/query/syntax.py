"""sqlglot, set up to keep what was written."""

import logging
import re
from collections.abc import Sequence

from sqlglot import TokenType, exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.parsers.postgres import PostgresParser

from unstale.query.errors import Unreadable
from unstale.query.tokens import Token, fold_name, render

# A parameter is parsed as a column whose name starts with this, which no SQL can hold.
PARAM_MARK = "\0"

_SPECIAL_SYNTAX = ("CAST", "EXTRACT", "SUBSTRING", "TRIM", "OVERLAY", "POSITION")

# It logs SQL that it cannot read, and here that is no fault.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class _VerbatimParser(PostgresParser):
    # sqlglot translates calls into dialect-neutral nodes, and may drop an argument on the way.
    FUNCTIONS = {name: PostgresParser.FUNCTIONS[name] for name in ("ARRAY",)}  # noqa: RUF012
    LAMBDAS = {TokenType.FARROW: PostgresParser.LAMBDAS[TokenType.FARROW]}  # noqa: RUF012  (`->` is JSON's)
    FUNCTION_PARSERS = {  # noqa: RUF012
        name: parser for name, parser in PostgresParser.FUNCTION_PARSERS.items() if name in _SPECIAL_SYNTAX
    }

    rereads_left = 0  # how many more tokens it may read a second time

    def _retreat(self, index: int) -> None:
        # Some nestings make it backtrack exponentially.
        self.rereads_left -= self._index - index
        if self.rereads_left < 0:
            raise Unreadable("nesting that takes too long to parse")
        super()._retreat(index)


def parse(tokens: Sequence[Token]) -> tuple[exp.Expr, frozenset[str]]:
    """The syntax tree, and the words that are not among its names."""
    sql = render(_plain_intervals(tokens), lambda name: f'"{PARAM_MARK}{name}"')
    dialect = Postgres()
    parser = _VerbatimParser(dialect=dialect)
    parser.rereads_left = 10_000 + 2 * len(tokens)
    try:
        tree = parser.parse(dialect.tokenize(sql), sql)[0]
    except (SqlglotError, ValueError, TypeError, AttributeError, LookupError):
        tree = None
    if tree is None:
        raise Unreadable("syntax that the parser does not know")
    names = {fold_name(node.name, node.quoted) for node in tree.find_all(exp.Identifier)}
    calls = {output_name(node) for node in tree.find_all(exp.Anonymous)}
    return tree, frozenset(token.name for token in tokens if token.name) - names - calls


def _plain_intervals(tokens: Sequence[Token]) -> list[Token]:
    """Writes interval literals as casts. sqlglot takes their text apart, and loses some of it."""
    plain: list[Token] = []
    for token in tokens:
        plain.append(token)
        match [part.word for part in plain[-2:]]:
            case ["interval", text] if text.startswith("'"):
                plain[-2:] = [Token("interval", f"cast({text} as interval)", True)]
            case [cast, "year" | "month" | "day" | "hour" | "minute" | "second" as unit] if (
                plain[-2].kind == "interval"
            ):
                if not (number := re.fullmatch(r"cast\('(-?[0-9]+)' as interval\)", cast)):
                    raise Unreadable("an interval that is cut to some fields")
                plain[-2:] = [Token("interval", f"cast('{number[1]} {unit}' as interval)", True)]
    return plain


def expect(node: exp.Expr, *known: str) -> None:
    """Raises Unreadable if the node has any other clause than these, rather than guess what it does."""
    for key, value in node.args.items():
        if value and key not in known:
            raise Unreadable(f"{key.strip('_').upper()} in a {node.key}")


def unwrap(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def output_name(node: exp.Expr) -> str:
    """What Postgres calls an output column."""
    match node:
        case exp.Alias():
            return output_name(node.args["alias"])
        case exp.Identifier():
            return fold_name(node.name, node.quoted)
        case exp.Anonymous(this=str(name)):
            return fold_name(name, False)
        case exp.Dot():
            return output_name(node.expression)
        case exp.Select() if node.expressions:
            return output_name(node.expressions[0])
        case exp.Case():
            return (node.args.get("default") and output_name(node.args["default"])) or "case"
        case exp.Column() | exp.Paren() | exp.Cast() | exp.Collate() | exp.Bracket() | exp.Subquery():
            return output_name(node.this)
        case exp.Anonymous() | exp.Window() | exp.Filter() | exp.WithinGroup() | exp.SetOperation():
            return output_name(node.this)
        case exp.Exists() | exp.Array() | exp.Extract() | exp.Substring() | exp.Overlay():
            return node.key
    return ""
