"""One piece of advice, and how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from unstale.cli.advice.edits import Edit, as_line, heading, is_made, new_values
from unstale.cli.common import console, say
from unstale.config import Map, Route


@dataclass
class Advice:
    meaning: str
    advice: str | None = None
    line: str | None = None  # to put in the map, if the condition in `advice` holds. It may be several lines
    where: str | None = None  # in the map, in words
    gives_up: str | None = None  # what the line costs
    edits: tuple[Edit, ...] = ()  # that the line makes


def offer(
    config: Map, route: Route | None, meaning: str, condition: str, edits: Sequence[Edit], gives_up: str
) -> Advice:
    """Makes advice that changes the map. `condition` says what must be true of the site first."""
    if all(is_made(config, route, edit) for edit in edits):
        return Advice(meaning, "The map allows for that now, so this is from before it did")
    by_heading: dict[str, list[Edit]] = {}
    for edit in edits:
        by_heading.setdefault(heading(edit.part, route), []).append(edit)
    lines = []
    for title, own in by_heading.items():
        if len(by_heading) > 1 and title:
            lines.append(title)
        lines += [as_line(key, value) for key, value in new_values(config, route, own).items()]
    first, *others = by_heading
    where = "in the map" if others else f"under {first}" if first else "at the top of the map"
    return Advice(meaning, condition, "\n".join(lines), where, gives_up, tuple(edits))


def show_advice(found: Advice) -> None:
    """Prints the advice, its lines and their price. The caller has printed the meaning."""
    if not found.line:
        if found.advice:
            say(f"{found.advice}.", "  ")
        return
    say(f"{found.advice}, put this {found.where}:", "  ")
    for line in found.line.splitlines():
        console.print(Text(f"      {line}", "cyan"))
    say(f"The price: {found.gives_up}.", "  ")
