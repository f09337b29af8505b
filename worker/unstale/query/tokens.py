"""SQL as a row of tokens, split the way Postgres splits it.

What must hold even for SQL that the parser cannot read is decided from these: where the parameters
are, that it is one SELECT, and which functions and tables it could be naming.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from unstale.query.errors import QueryError

MAX_LENGTH = 200_000
MAX_NESTING = 100

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*)
      | (?P<comment>/\*)
      | (?P<string>[eE]'(?:[^'\\]|\\.|''|'[ \t]*[\n\r]\s*')*+' | (?:[uU]&|[bBxXnN])?'(?:[^']|'')*+'
          | (?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$).*?(?P=tag))
      | (?P<unclosed>[eE]?'|\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)
      | (?P<escaped>[uU]&")
      | (?P<quoted>"(?:[^"]|"")*+")
      | (?P<word>[{_LETTER}][{_LETTER}0-9$]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\w*)
      | (?P<position>\$[0-9]+)
      | (?P<param>:[A-Za-z_]\w*)
      | (?P<symbol>::|(?:(?!--|/\*)[-+*/<>=~!@\#%^&|`?])+|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_ASCII_LOWER = {capital: capital + 32 for capital in range(ord("A"), ord("Z") + 1)}


class Token(NamedTuple):
    kind: str  # a group of _TOKEN
    text: str
    spaced: bool  # whether space or a comment came before it
    name: str = ""  # for a word or a quoted name, the identifier that it stands for

    @property
    def word(self) -> str:
        """What it is as a keyword or a symbol."""
        return self.name if self.kind == "word" else self.text


NOTHING = Token("symbol", "", False)


def identifier(text: str, quoted: bool) -> str:
    name = text if quoted else text.translate(_ASCII_LOWER)
    return name.encode()[:63].decode(errors="ignore")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def tokenize(sql: str) -> list[Token]:
    tokens: list[Token] = []
    at = brackets = 0
    spaced = False
    while found := _TOKEN.match(sql, at):
        kind, text, at = found.lastgroup or "", found[0], found.end()
        if kind in ("space", "comment"):
            at, spaced = _comment_end(sql, at) if kind == "comment" else at, True
            continue
        if kind == "unclosed" or text == '"':
            raise QueryError(f"a {text} is never closed")
        if kind == "escaped":
            raise QueryError('names written as U&"…" are not supported. Write the letters themselves')
        brackets += (text == "[") - (text == "]")
        if kind == "param" and brackets > 0 and not spaced and _ends_value(tokens[-1]):  # a slice: a[1:n]
            kind, text, at = "symbol", ":", found.start() + 1
        name = ""
        if kind in ("word", "quoted"):
            name = identifier(text[1:-1].replace('""', '"') if kind == "quoted" else text, kind == "quoted")
        tokens.append(Token(kind, text, spaced, name))
        spaced = False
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
    if (
        len(tokens) in (1, 3)
        and all(t.name for t in tokens[::2])
        and all(t.text == "." for t in tokens[1::2])
    ):
        return tokenize("select * from " + ".".join(quote(token.name) for token in tokens[::2]))
    if any(token.text == ";" for token in tokens):
        raise QueryError("it holds several statements. Give each its own entry in `reads`")
    if max(accumulate((t.text in ("(", "[")) - (t.text in (")", "]")) for t in tokens)) > MAX_NESTING:
        raise QueryError(f"the query is nested more than {MAX_NESTING} deep")
    first = next((token.word for token in tokens if token.text != "("), "")
    if first not in ("select", "with", "values", "table") or _writes(tokens):
        raise QueryError(
            "it is not a SELECT. `reads` takes the queries that a page reads with, or table names"
        )
    for _, token, after in neighbours(tokens):
        placeholder = token.text.endswith("%") and after.text == "s" and not after.spaced
        if token.kind == "position" or (placeholder and (token.spaced or token.text != "%")):
            found = "%s" if placeholder else token.text
            raise QueryError(f"{found} has no name. Write a parameter as :name, after the route's {{name}}")
    return tokens


def _writes(tokens: Sequence[Token]) -> bool:
    return any(
        (token.word == "into" and before.word not in (".", "as"))
        or (token.word in ("update", "delete") and before.text in ("(", ")") and bool(after.name))
        for before, token, after in neighbours(tokens)
    )


def _ends_value(token: Token) -> bool:
    return token.kind != "symbol" or token.text in (")", "]")


def _comment_end(sql: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise QueryError("a /* comment is never closed")
