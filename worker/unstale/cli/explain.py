"""`unstale explain`: is this page cached, why not, what dropped it, and what does it depend on?"""

from dataclasses import replace

import click
from rich.text import Text

from unstale.cli.advice import Advice, show_advice
from unstale.cli.common import ROWS, console, json_option, map_option, print_json, say, show_rest, span
from unstale.cli.copies import CopyReport
from unstale.cli.dependencies import TableReport, show_route, show_tables
from unstale.cli.drops import short_sql, show_source
from unstale.cli.explanation import Explanation, investigate
from unstale.cli.urls import read_url
from unstale.config import Map
from unstale.store.inbox import printable


@click.command(short_help="Say why a page is not cached, or what dropped it.")
@map_option
@click.argument("url")
@click.option("--header", "-H", "headers", multiple=True, metavar="'NAME: VALUE'", help="Of the request.")
@json_option
def explain(config: Map, url: str, headers: tuple[str, ...], as_json: bool) -> None:
    """Say whether a page is cached, why not, what last dropped it, and what it depends on.

    URL may be a bare path, for any host. With -H, the answer is for a request with just those headers. If a
    page is not cached and no reader has met a reason, it is rendered at `origin`, where the map has one, to
    look at the response. Nothing is stored.
    """
    request = read_url(config, url)
    for header in headers:
        name, colon, value = header.partition(":")
        if not colon:
            raise click.BadParameter(f"{header!r} is not NAME: VALUE", param_hint="--header")
        request.headers[name.strip().lower()] = value.strip().encode(errors="replace").decode("latin-1")
    found = investigate(config, request, own_headers=bool(headers))
    if as_json:
        print_json(found)
    else:
        _show_state(found)
        _show_copies(found)
        _show_lookups(found)
        _show_past(found)
        _show_dependencies(found)


def _show_state(found: Explanation) -> None:
    state = Text("is cached", "green") if found.cached else Text("is not cached", "yellow")
    console.print(Text.assemble((found.url, "bold"), " ", state))
    if why := _why(found):
        say(why, "  ")
    show_advice(Advice("", found.advice, found.line, found.where, found.gives_up))
    if found.at_edge:
        say("The edge may keep it too.", "  ")
    if found.not_at_edge:
        say(f"It is served by the reader, and not by the edge: {found.not_at_edge}.", "  ")
    if found.origin_error:
        say(f"It could not be rendered to look at, since {found.origin_error}", "  ")
    if found.unjudged_cookie:
        say(f"The cookie {found.unjudged_cookie} will matter only if the page's render looks it up.", "  ")
    if found.unjudged_parameter:
        say(f"The parameter {found.unjudged_parameter} will matter only if the page's render reads it.", "  ")


def _why(found: Explanation) -> str:
    if found.reason and found.met_seconds_ago is not None:
        return f"{found.meaning}. A reader met this {span(found.met_seconds_ago)} ago."
    if found.reason:
        return f"{found.meaning}."
    if found.short_lived:
        return f"It is kept only briefly. {found.meaning}."
    if found.cached:
        return ""
    if found.next_request == "revalidate":
        return "Its life has ended, so it is rendered again before it is served."
    if found.copies:
        held = printable(", ".join(found.key_headers))
        which = (
            f"this request's values of {held}" if held else "a request without the headers that these have"
        )
        when = "The next such request" if found.next_request == "store" else "The second such request"
        return f"No copy is for {which}. {when} should store one."
    if found.last_drop and found.last_drop.pages:
        return "It has not been stored since it was last dropped. The next request should store it."
    if found.next_request == "store":
        return "It has had its first request. The next one should store it."
    if found.origin_status:
        return (
            f"The site answers it with a {found.origin_status} that can be stored."
            " A URL is stored on its second request."
        )
    return "No reader has lately met a reason not to store it. Ask for it twice, and then run this again."


def _show_copies(found: Explanation) -> None:
    several_releases = len({copy.release for copy in found.copies}) > 1
    for copy in found.copies[:ROWS]:
        variant = ({"release": copy.release} if several_releases else {}) | copy.headers
        notes = "".join(f", {name} {value!r}" for name, value in variant.items())
        say(printable(f"{copy.url}   status {copy.status}, {_time_left(copy)}{notes}"), "  ")
    show_rest(len(found.copies) - ROWS, "  ")
    if found.other_sites and not found.copies:
        say(f"It is cached under another scheme or host: {', '.join(found.other_sites[:3])}", "  ")


def _time_left(copy: CopyReport) -> str:
    ttl = f"{span(copy.seconds_left)} left of its ttl"
    if copy.life_seconds is None:
        return ttl
    if not copy.life_seconds_left:
        return f"its life of {span(copy.life_seconds)} has ended, {ttl}"
    return f"{span(copy.life_seconds_left)} left of a life of {span(copy.life_seconds)}, {ttl}"


def _show_lookups(found: Explanation) -> None:
    if not found.looked_up:
        return
    console.print()
    kinds = found.looked_up.in_words()
    if not kinds:
        say("Its render looked up nothing in the request, so all visitors share it.")
    elif found.reader == "bare-proxy":
        say("With no agent, its render counts as having looked up these, but for what the map ignores:")
    else:
        say("Its render looked up:")
    for heading, names in kinds.items():
        say(printable(names), Text(f"  {heading:<12}", "dim"))


def _show_past(found: Explanation) -> None:
    if drop := found.last_drop:
        # The journal cannot tell whether the page was there at a flush.
        dropped = "Last dropped" if drop.pages else "If it was cached then, it was dropped"
        console.print()
        say(f"{dropped} {span(drop.seconds_ago)} ago, by {drop.meaning}")
        show_source(drop)
    for met in found.also_met:
        console.print(f"\nA request for it went to the site {span(met.seconds_ago)} ago")
        say(f"{met.meaning}.", "  ")
        show_advice(met)


def _cures_by_index(table: TableReport) -> tuple[str, ...]:
    """The reasons for widening that an index would cure.

    The others need a change to the SQL, which an ORM wrote. They are shown only in --json.
    """
    if not table.tracking.startswith("any "):
        return ()
    unlogged = (note for note in table.widened if note.startswith("the trigger does not log"))
    return tuple(f"{note}. Index it, and run `unstale install`" for note in unlogged)


def _show_dependencies(found: Explanation) -> None:
    if not found.route:
        return
    console.print()
    if not (route := found.depends_on):
        say(f"What {found.route} depends on cannot be shown. {found.depends_on_error}")
    elif found.recorded:
        say(f"Its route is {found.route}. As recorded, it depends on:")
        tables = dict.fromkeys(replace(table, widened=_cures_by_index(table)) for table in route.tables)
        show_tables(sorted(tables, key=lambda table: table.name))
        console.print("\nFrom these statements, which --json has in full:")
        for sql in found.recorded[:ROWS]:
            console.print(f"  {short_sql(sql, max(78, console.width - 2))}", style="dim")
        show_rest(len(found.recorded) - ROWS, "  ")
    elif route.record and not route.queries:
        say(f"Its route is {found.route}. What it depends on is recorded when it is stored.")
    else:
        console.print("Its route, and what it depends on:")
        show_route(route)
        if found.params:
            say("with " + ", ".join(f"{name} = {value!r}" for name, value in found.params.items()), "  ")
