"""Changes to the map, as lines of TOML. Each line replaces the map's own, so it repeats its entries."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from unstale.config import Map, Route
from unstale.config.cookies import IGNORED_COOKIES
from unstale.config.load import DEFAULTS, parse_duration

Part = Literal["top", "record", "route", "own_route"]
Value = tuple[str, ...] | str | bool


@dataclass(frozen=True)
class Edit:
    part: Part
    key: str
    value: Value  # entries to add to a list, or else the key's new value
    removes: bool = False  # the value names tables, and the list's entries that match them are removed


def heading(part: Part, route: Route | None) -> str:
    """The TOML heading of a part of the map. The top of the map has none."""
    if part == "top":
        return ""
    return "[record]" if part == "record" or not route else route_heading(route.pattern.text)


def route_heading(pattern: str) -> str:
    return f"[routes.{as_toml(pattern)}]"


def new_values(config: Map, route: Route | None, edits: Iterable[Edit]) -> dict[str, Value]:
    """The new value of each key that these edits change, in one part of the map."""
    values: dict[str, Value] = {}
    for edit in edits:
        before = values.get(edit.key)
        if isinstance(edit.value, tuple):
            entries = before if isinstance(before, tuple) else _entries(config, route, edit)
            kept = [entry for entry in entries if not (edit.removes and _names_any(entry, edit.value))]
            if edit.removes and len(kept) == len(entries):
                continue
            after = dict.fromkeys(kept if edit.removes else [*kept, *edit.value])
            values[edit.key] = tuple(sorted(after) if edit.key == "accept" else after)  # which has no order
        elif edit.key == "ttl" and route:
            # A ttl limits the harm that an edit can do, so keep the shortest, counting the map's own.
            ttl = min(str(edit.value), str(before or edit.value), key=parse_duration)
            if not (route.sets_ttl and route.ttl <= parse_duration(ttl)):
                values["ttl"] = ttl
        else:
            values[edit.key] = edit.value
    return values


def is_made(config: Map, route: Route | None, edit: Edit) -> bool:
    """Whether the map is already as the edit would have it."""
    if edit.part == "own_route" or isinstance(edit.value, bool):
        return False
    after = new_values(config, route, [edit]).get(edit.key)
    if isinstance(after, tuple):
        return set(after) == set(_entries(config, route, edit))
    return after is None


def as_line(key: str, value: Value) -> str:
    return f"{key} = {as_toml(value)}"


def as_toml(value: Sequence[str] | bool) -> str:
    if isinstance(value, str):
        # A regular expression reads better with single backslashes.
        is_literal = "\\" in value and "'" not in value and value.isprintable()
        return f"'{value}'" if is_literal else json.dumps(value, ensure_ascii=False)
    return json.dumps(value) if isinstance(value, bool) else f"[{', '.join(map(as_toml, value))}]"


def _entries(config: Map, route: Route | None, edit: Edit) -> Sequence[str]:
    """The entries that the map has now, in the list that the edit changes."""
    if edit.key == "ignore_cookies" and set(config.ignore_cookies) >= set(IGNORED_COOKIES):
        return [DEFAULTS, *(name for name in config.ignore_cookies if name not in IGNORED_COOKIES)]
    if edit.key == "ignore_query" and not config.sets_ignore_query:
        return []
    if edit.key == "ignore_text" and route:
        return route.ignore_text_as_written
    holder = {"top": config, "record": config.record}.get(edit.part, route)
    return list(getattr(holder, edit.key))


def _names_any(entry: str, tables: Iterable[str]) -> bool:
    """Whether the entry matches one of the tables. They come with a schema, which an entry may omit."""
    pattern = entry.replace('"', "")
    return any(fnmatchcase(table if "." in pattern else table.partition(".")[2], pattern) for table in tables)
