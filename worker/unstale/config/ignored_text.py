"""The regular expressions of `ignore_text`. They run over pages that anyone may have written to.

Python's engine backtracks, and cannot be stopped. So we bound its work from the pattern alone: the same map
is then accepted on every machine, however busy. Only `re`'s own parser shows a pattern's structure.
"""

import math
import re
from importlib import import_module
from typing import Any, NamedTuple

MAX_PATTERNS = 32
MAX_LENGTH = 500

_parser, _compiler = import_module("re._parser"), import_module("re._compiler")
_ONE_CHARACTER = {"LITERAL", "NOT_LITERAL", "ANY", "IN"}
_REPEATS = {"MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT"}
# Two parts of a pattern overlap if both match one of these, or a character that the pattern names.
_SAMPLE = "".join(map(chr, range(256))) + "א٣\u2003€"


class _Limits(NamedTuple):
    repeats: int  # `*` and `+` stop after this many
    ways: int  # how many ways the engine may try to match at one place
    width: float  # of a match


# A pattern that starts with fixed text is tried at few places. Any other is tried at every character.
_AFTER_FIXED_TEXT = _Limits(repeats=20_000, ways=200_000, width=math.inf)
_ANYWHERE = _Limits(repeats=200, ways=100, width=2_000)
_FIXED_LENGTH = 3


class _Cost(NamedTuple):
    ways: int
    width: int
    first: frozenset[str]  # the characters that a match may start with


def compile_ignored_text(texts: tuple[str, ...]) -> tuple[re.Pattern[str], ...]:
    if len(texts) > MAX_PATTERNS or any(len(text) > MAX_LENGTH for text in texts):
        raise ValueError(f"it takes up to {MAX_PATTERNS} patterns of up to {MAX_LENGTH} characters")
    patterns = []
    for text in texts:
        try:
            patterns.append(_compile(text))
        except (re.error, OverflowError) as error:
            raise ValueError(f"'{text}' is not a regular expression: {error}") from None
    return tuple(patterns)


def _compile(text: str) -> re.Pattern[str]:
    tree = _parser.parse(text)
    has_fixed_start = [str(kind) for kind, _ in tree[:_FIXED_LENGTH]] == ["LITERAL"] * _FIXED_LENGTH
    limits = _AFTER_FIXED_TEXT if has_fixed_start else _ANYWHERE
    cost = _Analysis(text, tree.state, limits).sequence(tree, frozenset())
    if cost.ways > limits.ways or cost.width > limits.width:
        raise ValueError(
            f"'{text}' could take too long on a large page. Start it with fixed text, use .* at most once,"
            ' and let each other repeat stop at what follows it, as in id="[^"]*"'
        )
    if tree.getwidth()[0] == 0:
        raise ValueError(f"'{text}' matches where there is no text. Name what stands around the text")
    pattern: re.Pattern[str] = _compiler.compile(tree)
    return pattern


class _Analysis:
    """Counts the ways in which a pattern can be tried at one place, and caps its repeats as it goes."""

    def __init__(self, text: str, state: Any, limits: _Limits) -> None:
        self._text, self._state, self._limits = text, state, limits
        self._sample = frozenset(_SAMPLE + text)
        self._firsts: dict[int, frozenset[str]] = {}  # of each repeat's body, by its id
        self._matched: dict[str, frozenset[str]] = {}

    def sequence(self, items: Any, follows: frozenset[str]) -> _Cost:
        """`follows` is what may come next. A repeat that cannot match that has only one way to end."""
        ways, width = 1, 0
        for position in reversed(range(len(items))):
            cost = self._item(items, position, follows)
            ways = min(ways * cost.ways, self._limits.ways + 1)
            width, follows = width + cost.width, cost.first
        return _Cost(ways, width, follows)

    def _item(self, items: Any, position: int, follows: frozenset[str]) -> _Cost:
        kind, value = items[position]
        match str(kind):
            case name if name in _ONE_CHARACTER:
                return _Cost(1, 1, self._characters((kind, value)))
            case name if name in _REPEATS:
                least, most, body = value
                if most == _parser.MAXREPEAT:
                    most = max(least, self._limits.repeats)
                    items[position] = kind, (least, most, body)
                return self._repeat(least, most, body, follows)
            case "SUBPATTERN":
                return self.sequence(value[-1], follows)
            case "ATOMIC_GROUP":
                return self.sequence(value, follows)
            case "BRANCH":
                return _either([self.sequence(branch, follows) for branch in value[1]])
            case "AT":  # such as `$`, which takes no character and yet may fail
                return _Cost(1, 0, follows | {""})
            case "ASSERT" | "ASSERT_NOT":  # it may fail on any character, so the repeat before it may retreat
                return self.sequence(value[1], frozenset())._replace(first=self._sample)
        raise ValueError(f"'{self._text}' refers back to a group, which could take too long on a large page")

    def _repeat(self, least: int, most: int, body: Any, follows: frozenset[str]) -> _Cost:
        if id(body) not in self._firsts:
            self._firsts[id(body)] = self.sequence(body, frozenset()).first
        first = self._firsts[id(body)]
        inner = self.sequence(body, follows | first if most > 1 else follows)
        endings = most - least + 1 if first & follows else 1
        ways = endings * inner.ways ** min(most, 64)
        return _Cost(ways, most * inner.width, inner.first if least else first | follows)

    def _characters(self, item: Any) -> frozenset[str]:
        """The characters that the item may match, whatever flags the pattern sets around it."""
        if repr(item) not in self._matched:
            self._matched[repr(item)] = self._try_sample(item)
        return self._matched[repr(item)]

    def _try_sample(self, item: Any) -> frozenset[str]:
        alone = _parser.SubPattern(self._state, [item])
        either_case = (_compiler.compile(alone, flags) for flags in (re.DOTALL, re.DOTALL | re.IGNORECASE))
        matched = [letter for pattern in either_case for letter in self._sample if pattern.match(letter)]
        return frozenset(matched or self._sample)  # a range that the sample lacks may overlap anything


def _either(branches: list[_Cost]) -> _Cost:
    first = frozenset[str]().union(*(branch.first for branch in branches))
    are_apart = len(first) == sum(len(branch.first) for branch in branches)
    ways = [branch.ways for branch in branches]
    return _Cost(max(ways) if are_apart else sum(ways), max(branch.width for branch in branches), first)
