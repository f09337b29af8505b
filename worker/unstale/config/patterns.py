"""Route patterns such as `/blog/{slug}`, and the choice of the most specific one for a path."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import unquote

T = TypeVar("T")

_SEGMENT = re.compile(r"(?P<before>[^{}]*)\{(?P<name>[A-Za-z_]\w*)(?::(?P<kind>\w*))?\}(?P<after>[^{}]*)")
# The most specific kind comes first. Matching stays linear because a segment has at most one parameter, and a
# pattern at most one `path`.
_KINDS = {"int": "[0-9]+", "str": "[^/]+", "path": ".*"}
_END = (len(_KINDS) + 1, 0)


@dataclass(frozen=True)
class Pattern:
    text: str
    params: tuple[str, ...]
    regex: re.Pattern[str]
    prefix: str  # its leading segments that hold no parameter
    rank: tuple[tuple[int, int], ...]  # the lowest is the most specific

    def __str__(self) -> str:
        return self.text


def parse_pattern(text: str) -> Pattern:
    if not text.startswith("/"):
        raise ValueError('a route starts with "/"')
    if "?" in text or "#" in text:
        raise ValueError("a route is a path alone. Name query-string parameters with query = { page = 1 }")
    params: dict[str, str] = {}
    parts, prefix, rank = [], "", []
    for segment in text[1:].split("/"):
        if found := _SEGMENT.fullmatch(segment):
            name, kind = found["name"], found["kind"] or "str"
            if kind not in _KINDS:
                raise ValueError(f'"{kind}" is not a kind of parameter. The kinds are int, str and path')
            if name in params:
                raise ValueError(f'parameter "{name}" appears twice')
            if kind == "path" and kind in params.values():
                raise ValueError("a route can have only one path parameter")
            params[name] = kind
            before, after = unquote(found["before"]), unquote(found["after"])
            parts.append(f"{re.escape(before)}({_KINDS[kind]}){re.escape(after)}")
            rank.append((1 + list(_KINDS).index(kind), -len(before + after)))
        elif re.search(r"[{}]|^[:*]|^<.*>$", segment):
            raise ValueError(
                f'cannot read "{segment}". Write a parameter as {{name}}, one to a segment, '
                "or as {name:path} for the rest of the path"
            )
        else:
            parts.append(re.escape(unquote(segment)))
            rank.append((0, 0))
            if not params:
                prefix += "/" + unquote(segment)
    regex = re.compile("/" + "/".join(parts), re.DOTALL)
    return Pattern(text, tuple(params), regex, prefix, (*rank, _END))


class Router(Generic[T]):
    """Tries only the patterns whose fixed prefix the path has, so their number does not matter."""

    def __init__(self, routes: Mapping[Pattern, T]) -> None:
        self._by_prefix: dict[str, list[tuple[Pattern, T]]] = {}
        for pattern in sorted(routes, key=lambda pattern: (pattern.rank, pattern.text)):
            self._by_prefix.setdefault(pattern.prefix, []).append((pattern, routes[pattern]))
        self._longest = max(map(len, self._by_prefix), default=0)

    def match(self, path: str) -> tuple[T, dict[str, str]] | None:
        end = len(path)
        while end >= 0:
            for pattern, route in self._by_prefix.get(path[:end], ()):
                if found := pattern.regex.fullmatch(path):
                    return route, dict(zip(pattern.params, found.groups(), strict=True))
            end = path.rfind("/", 0, min(end, self._longest + 1))
        return None
