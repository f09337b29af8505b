"""Merges the changes that the obstacles call for into one set of lines for the map.

A change to a route affects all of its pages. So if only a few need it, they get a new route of their own.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, unquote

from unstale.cli.advice.edits import Edit, Value, as_line, as_toml, new_values, route_heading
from unstale.config import Map, Route
from unstale.config.patterns import parse_pattern

MAX_NEW_ROUTES = 5  # for one change. If it takes more, it goes in the route that the pages have
_REST = "{rest:path}"

Paths = Mapping[str, Route]  # each page's route, by its path as a URL spells it


class Change(NamedTuple):
    edits: Sequence[Edit]
    gives_up: str
    pages: Paths  # that need it


@dataclass
class Section:
    heading: str  # "" for the top of the map
    is_new: bool = False
    lines: list[str] = field(default_factory=list)  # each replaces the line of its key, if the map has one
    gives_up: list[str] = field(default_factory=list)


class _Scoped(NamedTuple):
    """A change, for the pages of a route that a pattern matches."""

    route: Route
    pattern: str
    edit: Edit
    gives_up: str


def prescribe(config: Map, changes: Sequence[Change], crawled: Paths) -> list[Section]:
    sections = []
    for part, heading in (("top", ""), ("record", "[record]")):
        found = [(edit, change.gives_up) for change in changes for edit in change.edits if edit.part == part]
        values = new_values(config, None, (edit for edit, _ in found))
        sections.append(Section(heading, False, _lines(values), _once(gives_up for _, gives_up in found)))

    scoped = list(_scope(changes, crawled))
    for route, pattern in dict.fromkeys((each.route, each.pattern) for each in scoped):
        # A page matches only its most specific route, so that route also needs the wider ones' changes.
        own = [each for each in scoped if each.route is route and _takes_in(each, pattern)]
        values = new_values(config, route, (each.edit for each in own))
        is_new = pattern != route.pattern.text
        wider = (each.edit for each in own if each.pattern != pattern)
        if is_new and values == new_values(config, route, wider):
            continue
        lines = _copy_of(route, values) if is_new else _lines(values)
        sections.append(Section(route_heading(pattern), is_new, lines, _once(each.gives_up for each in own)))
    return sorted((section for section in sections if section.lines), key=lambda section: section.is_new)


def _scope(changes: Sequence[Change], crawled: Paths) -> Iterable[_Scoped]:
    # Pool the pages first: ten obstacles may each ask for the same edits, for a tenth of the site.
    needed_by: dict[tuple[Route, tuple[Edit, ...], str], set[str]] = {}
    for change in changes:
        edits = tuple(edit for edit in change.edits if edit.part in ("route", "own_route"))
        for path, route in change.pages.items() if edits else ():
            needed_by.setdefault((route, edits, change.gives_up), set()).add(path)
    for (route, edits, gives_up), paths in needed_by.items():
        if edits[0].part == "own_route":
            patterns = [_as_pattern(path) for path in sorted(paths)]
        else:
            patterns = _patterns(route, paths, crawled)
        yield from (_Scoped(route, pattern, edit, gives_up) for pattern in patterns for edit in edits)


def _patterns(route: Route, paths: Collection[str], crawled: Paths) -> list[str]:
    """A few patterns that match these pages and no other crawled one, or else the route's own pattern."""
    is_most = 2 * len(paths) > sum(own is route for own in crawled.values())
    if is_most or not route.record or route.reads:  # `reads` needs the parameters of its own pattern
        return [route.pattern.text]
    patterns = _once(_widest_pattern(path, paths, crawled) for path in sorted(paths))
    return patterns if len(patterns) <= MAX_NEW_ROUTES else [route.pattern.text]


def _widest_pattern(path: str, paths: Collection[str], crawled: Paths) -> str:
    segments = path.split("/")
    for depth in range(2, len(segments)):
        folder = "/".join(segments[:depth]) + "/"
        inside = [other for other in crawled if other.startswith(folder)]
        if len(inside) > 1 and all(other in paths for other in inside):
            return _as_pattern(folder) + _REST
        # A list is often the one page of its folder that differs from the rest.
        below = [other for other in inside if other != folder]
        is_child = depth == len(segments) - 1 - path.endswith("/")
        if path != folder and is_child and len(below) > 1 and all(other in paths for other in below):
            return _as_pattern(folder) + "{name}" + "/" * path.endswith("/")
    return _as_pattern(path)


def _takes_in(scoped: _Scoped, pattern: str) -> bool:
    if scoped.pattern in (pattern, scoped.route.pattern.text):
        return True
    if scoped.pattern.endswith(_REST):
        return pattern.startswith(scoped.pattern.removesuffix(_REST))
    return bool(parse_pattern(scoped.pattern).regex.fullmatch(unquote(pattern))) and _REST not in pattern


def _copy_of(route: Route, changed: dict[str, Value]) -> list[str]:
    """The lines of a new route: the old route's settings, with these changes."""
    settings: dict[str, Value] = {"record": True}
    if route.sets_ttl:
        settings["ttl"] = f"{route.ttl:.10g}s"
    if route.on_change == "delete":
        settings["on_change"] = "delete"
    lists = {"vary": route.vary, "vary_cookies": route.vary_cookies, "accept": sorted(route.accept)}
    lists["ignore_text"] = route.ignore_text_as_written
    settings |= {key: tuple(entries) for key, entries in lists.items() if entries}
    lines = _lines({key: value for key, value in (settings | changed).items() if value is not False})
    if route.query:
        defaults = ", ".join(as_line(as_toml(name), value) for name, value in route.query.items())
        lines.append(f"query = {{ {defaults} }}")
    return lines


def _as_pattern(path: str) -> str:
    """The path as a pattern. It is percent-encoded, so that no brace is taken for a parameter."""
    return quote(unquote(path), "/!$&'()+,=@")


def _lines(values: Mapping[str, Value]) -> list[str]:
    return [as_line(key, value) for key, value in values.items()]


def _once(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
