"""The summary, for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from unstale.cli.advice.edits import Edit, as_line, as_toml
from unstale.cli.common import ROWS, console, say, show_rest, span
from unstale.cli.doctor.findings import Effect
from unstale.cli.doctor.summary import Obstacle, Summary
from unstale.cli.drops import short_sql
from unstale.config import Map
from unstale.store.inbox import printable

EXAMPLES = 3
_EFFECTS = {
    Effect.NOT_STORED: "not stored",
    Effect.SOME_VISITORS: "missed by some visitors",
    Effect.SHORT_LIFE: "on the short life",
    Effect.CUT_LIFE: "with a life that is cut short",
}
_LIVES = {
    "whole": "their whole life, of up to",
    "cut": "a life that the site's headers cut to",
    "short": "the short life of",
}


def show_summary(config: Map, found: Summary) -> None:
    _show_shares(found)
    for number, obstacle in enumerate(found.obstacles, 1):
        _show_obstacle(number, obstacle)
    if not (found.obstacles or found.problems):
        console.print("\nNothing keeps these pages out of the cache, or on the short life.", style="green")
    _show_tables(found)
    _show_map(config, found)
    for problem in found.problems:
        console.print()
        say(f"{problem}.", style="red")


def _show_shares(found: Summary) -> None:
    share = f" ({found.hits * 100 // found.pages}%)" if found.pages else ""
    console.print(
        Text.assemble((f"{found.hits:,} of {_pages(found.pages)} hit{share}", "bold"), f", from {found.url}")
    )
    for life in found.lives:
        console.print(f"{life.pages:>7,}  with {_LIVES[life.kind]} {span(life.seconds)}")
    if found.pages > found.hits:
        console.print(f"{found.pages - found.hits:>7,}  not stored")
    notes = [f"That took {found.requests:,} requests."]
    if found.other_answers:
        notes.append(f"{found.other_answers:,} more URL(s) gave a redirect or a 4xx.")
    if found.skipped:
        notes.append(f"{len(found.skipped):,} link(s) looked unsafe to follow, such as {found.skipped[0]}.")
    if found.unvisited:
        notes.append(f"{found.unvisited:,} link(s) lie past --limit.")
    say(" ".join(notes), style="dim")


def _show_obstacle(number: int, obstacle: Obstacle) -> None:
    effects = [
        f"{_pages(obstacle.effects[e])} {words}" for e, words in _EFFECTS.items() if e in obstacle.effects
    ]
    title = f"{number}. {obstacle.reason}: {', '.join(effects)}"
    console.print(Text(f"\n{title}", "bold yellow"))
    say(f"{obstacle.meaning}.", "   ")
    width = max(78, console.width - 15)
    _show_list("Pages", obstacle.urls)
    _show_list("Statement", [short_sql(sql, width) for sql in obstacle.statements])
    _show_list("Code", obstacle.places)
    for line in obstacle.difference:
        console.print(Text(f"   {line}", "red" if line.startswith("-") else "green"))
    if not obstacle.edits:
        if obstacle.advice:
            say(f"{obstacle.advice}.", "   ")
        return
    # Describe the edit in words. Its own line could overwrite another obstacle's, so only the merged lines at
    # the end are shown for pasting.
    say(f"{obstacle.advice}, {' and '.join(_in_words(obstacle.edits))}.", "   ")
    say(f"The price: {obstacle.gives_up}.", "   ")
    if not obstacle.is_in_map:
        say(
            "The lines below leave that out, since these pages look personal or have another obstacle.", "   "
        )


def _in_words(edits: Iterable[Edit]) -> Iterator[str]:
    for edit in edits:
        if isinstance(edit.value, tuple) and edit.value:
            entries = ", ".join(map(as_toml, edit.value))
            yield f"take {entries} out of `{edit.key}`" if edit.removes else f"add {entries} to `{edit.key}`"
        elif edit.value is not False:  # which only takes a key out of a new route
            yield f"write `{as_line(edit.key, edit.value)}`"


def _show_list(heading: str, items: Sequence[str]) -> None:
    for at, item in enumerate(items[:EXAMPLES]):
        console.print(Text.assemble((f"   {'' if at else heading:<11}", "dim"), item))
    show_rest(len(items) - EXAMPLES, " " * 14)


def _show_tables(found: Summary) -> None:
    if not found.unread_tables:
        return
    console.print(Text("\nTables that take many writes, and that no page was seen to read", "bold yellow"))
    for each in found.unread_tables[:ROWS]:
        console.print(f"{each.rows_written:>14,}  rows written to {printable(each.table)}")
    show_rest(len(found.unread_tables) - ROWS, " " * 16)
    say("Each of those writes pays for a trigger. The lines below leave them out, with `no_trigger`.", "   ")


def _show_map(config: Map, found: Summary) -> None:
    if not found.map:
        return
    console.print(Text(f"\nFor {config.source}", "bold"))
    say("Each line replaces the one of its name under that heading. Leave out any whose price is too high.")
    for section in found.map:
        console.print()
        if section.is_new:
            console.print("# A new route", style="dim")
        console.print(Text(section.heading, "cyan") if section.heading else Text("# At the top", "dim"))
        for gives_up in section.gives_up:
            console.print(f"# {gives_up}.", style="dim")
        for line in section.lines:
            console.print(Text(line, "cyan"))
    console.print()
    say("Then run `unstale install`, restart the worker and the site or its proxy, and run this again.")


def _pages(count: int) -> str:
    return f"{count:,} page{'s' * (count != 1)}"
