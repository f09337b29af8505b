"""Splits SQL the way Postgres does. Readers use it too, so it imports only the standard library."""

import re
from collections.abc import Iterator

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_DOLLAR_TAG = rf"\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$"
_TOKEN = re.compile(
    rf"""(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*)
      | (?P<string>[eE]'(?:[^'\\]|\\.|''|'[ \t]*[\n\r]\s*')*+' | (?:[uU]&|[bBxXnN])?'(?:[^']|'')*+'
          | (?P<tag>{_DOLLAR_TAG}).*?(?P=tag))
      | (?P<quoted>(?:[uU]&)?"(?:[^"]|"")*+")
      | (?P<unclosed>/\*|[eE]?'|"|{_DOLLAR_TAG})
      | (?P<word>[{_LETTER}][{_LETTER}0-9$]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<position>\$[0-9]{{1,5}})
      | (?P<mark>\0[0-9]+\0)  # no SQL can hold a NUL, so a caller may use this to stand for a value
      | (?P<symbol>::|(?:(?!--|/\*)[-+*/<>=~!@\#%^&|`?])+|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


def lex(sql: str) -> Iterator[tuple[str, str]]:
    """Each token's kind, which is a group of `_TOKEN`, and its text. A comment counts as "space"."""
    at = 0
    while found := _TOKEN.match(sql, at):
        kind, at = found.lastgroup or "", found.end()
        if found[0] == "/*":
            depth = 1  # comments nest
            for mark in _COMMENT_MARK.finditer(sql, at):
                if not (depth := depth + (1 if mark[0] == "/*" else -1)):
                    kind, at = "space", mark.end()
                    break
        yield kind, sql[found.start() : at]
