"""Reads table.toml, whose head says what each field of a row means."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Literal, get_args

import msgspec

from unstale.cli.advice.edits import Edit, Part, Value
from unstale.reasons import Bypass, Reason

RouteKind = Literal["recorded", "declared", "no-log"]

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    reason: Reason | tuple[Reason, ...]
    advice: str
    routes: tuple[RouteKind, ...] = get_args(RouteKind)
    detail: str = ".*"
    most_pages: bool = False
    meaning: str = ""
    top: dict[str, Value] = {}
    record: dict[str, Value] = {}
    route: dict[str, Value] = {}
    own_route: dict[str, Value] = {}
    stop_ignoring: tuple[str, ...] = ()
    gives_up: str = ""

    def fit(self, bypass: Bypass, kind: RouteKind, *, most_pages: bool) -> dict[str, str] | None:
        """The values of the row's placeholders, or None if the row does not fit this bypass."""
        reasons = self.reason if isinstance(self.reason, tuple) else (self.reason,)
        if bypass.reason not in reasons or kind not in self.routes or (self.most_pages and not most_pages):
            return None
        found = re.fullmatch(self.detail, bypass.detail)
        return found.groupdict("") if found else None

    def edits(self, names: Mapping[str, str]) -> Iterator[Edit]:
        for part in get_args(Part):
            for key, value in getattr(self, part).items():
                yield Edit(part, key, _entries(value, names) if isinstance(value, tuple) else value)
        if self.stop_ignoring:
            for key in ("no_trigger", "ignore"):
                yield Edit("record", key, _entries(self.stop_ignoring, names), removes=True)


@cache
def rows() -> list[Row]:
    table = files("unstale.cli.advice").joinpath("table.toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, list[Row]])["advice"]


def filled(text: str, names: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: names[found[1]], text)


def _entries(given: tuple[str, ...], names: Mapping[str, str]) -> tuple[str, ...]:
    entries: list[str] = []
    for entry in given:
        entries += names["names"].split(", ") if entry == "{names}" else [filled(entry, names)]
    return tuple(entries)
