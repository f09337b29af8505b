"""A query's tokens. Even where the parser fails, they show its parameters, and that it is one SELECT."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from unstale.lexer import lex
from unstale.postgres.quoting import identifier
from unstale.query.errors import QueryError

MAX_LENGTH = 200_000
MAX_NESTING = 100

_ASCII_LOWER = {capital: capital + 32 for capital in range(ord("A"), ord("Z") + 1)}


class Token(NamedTuple):
    kind: str  # as `lex` gives it, or "param" for `:name`
    text: str
    spaced: bool  # whether space or a comment came before it
    name: str = ""  # for a word or a quoted name, the identifier that it stands for

    @property
    def word(self) -> str:
        """What it is as a keyword or a symbol."""
        return self.name if self.kind == "word" else self.text


NOTHING = Token("symbol", "", False)


def fold_name(text: str, quoted: bool) -> str:
    """The name as Postgres keeps it: in lower case unless quoted, and cut to 63 bytes."""
    name = text if quoted else text.translate(_ASCII_LOWER)
    return name.encode()[:63].decode(errors="ignore")


def tokenize(sql: str) -> list[Token]:
    tokens: list[Token] = []
    brackets, spaced = 0, False
    for kind, text in lex(sql):
        if kind == "unclosed":
            raise QueryError(f"a {'/* comment' if text == '/*' else text} is never closed")
        if kind == "quoted" and text[0] != '"':
            raise QueryError('names written as U&"…" are not supported. Write the letters themselves')
        brackets += (text == "[") - (text == "]")
        if kind == "word" and not spaced and _starts_param(tokens, brackets):
            tokens[-1] = Token("param", f":{text}", tokens[-1].spaced)
        elif kind == "quoted":
            tokens.append(Token(kind, text, spaced, fold_name(text[1:-1].replace('""', '"'), True)))
        elif kind != "space":
            tokens.append(Token(kind, text, spaced, fold_name(text, False) if kind == "word" else ""))
        spaced = kind == "space"
    return tokens


def neighbours(tokens: Sequence[Token]) -> Iterator[tuple[Token, Token, Token]]:
    """Each token, between the one before it and the one after."""
    return zip([NOTHING, *tokens], tokens, [*tokens[1:], NOTHING], strict=False)


def render(tokens: Sequence[Token], param: Callable[[str], str] = ":{}".format) -> str:
    """The SQL with no comments, and something else in place of each parameter."""
    return "".join(
        " " * token.spaced + (f" {param(token.text[1:])} " if token.kind == "param" else token.text)
        for token in tokens
    )


def select_tokens(sql: str) -> list[Token]:
    """The tokens of one SELECT. A bare name stands for all of that table."""
    if len(sql) > MAX_LENGTH:
        raise QueryError(f"the query is longer than {MAX_LENGTH:,} characters")
    if re.search("[\0\ud800-\udfff]", sql):
        raise QueryError("the query holds a NUL, or a character that is not valid Unicode")
    tokens = tokenize(sql)
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    if not tokens:
        raise QueryError("the query is empty")
    if [bool(token.name) or token.text for token in tokens] in ([True], [True, ".", True]):
        return tokenize("select * from " + ".".join(identifier(token.name) for token in tokens[::2]))
    if any(token.text == ";" for token in tokens):
        raise QueryError("it holds several statements. Give each its own entry in `reads`")
    if max(accumulate((t.text in ("(", "[")) - (t.text in (")", "]")) for t in tokens)) > MAX_NESTING:
        raise QueryError(f"the query is nested more than {MAX_NESTING} deep")
    first = next((token.word for token in tokens if token.text != "("), "")
    if first not in ("select", "with", "values", "table") or _writes(tokens):
        raise QueryError(
            "it is not a SELECT. `reads` takes the queries that a page reads with, or table names"
        )
    return tokens


def _writes(tokens: Sequence[Token]) -> bool:
    return any(
        (token.word == "into" and before.word not in (".", "as"))
        or (token.word in ("update", "delete") and before.text in ("(", ")") and bool(after.name))
        for before, token, after in neighbours(tokens)
    )


def _starts_param(tokens: Sequence[Token], brackets: int) -> bool:
    """Whether the last token is the colon of `:name`, and not that of a slice such as `a[1:n]`."""
    if not tokens or tokens[-1].text != ":":
        return False
    return brackets <= 0 or tokens[-1].spaced or (tokens[-2].kind == "symbol" and tokens[-2].text not in ")]")
