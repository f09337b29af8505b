"""`unstale explain`."""

import asyncio
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from urllib.parse import urlsplit

import click
import msgspec
import psycopg
from rich.text import Text

from unstale import capture
from unstale.cli.check import RouteReport, route_report, show_route
from unstale.cli.common import console, json_option, map_option, print_json
from unstale.cli.urls import read_url
from unstale.compiler import compile_map
from unstale.config import Map, Route, database_url, redis_url
from unstale.daemon.origin import Origin
from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem
from unstale.reader.flow import Reader
from unstale.reader.history import History, decode_history
from unstale.reader.key import Key, make_key, stored_key
from unstale.reader.messages import Request
from unstale.reader.page import StoredPage, decode_page
from unstale.reader.target import Target
from unstale.reasons import Reason, Refusal
from unstale.release import named_release
from unstale.store import history as histories
from unstale.store import pages, survey
from unstale.store.keys import Address, split_name
from unstale.store.link import Link
from unstale.store.operation import Operation
from unstale.store.plans import read_doubt
from unstale.tags import digest


class Copy(msgspec.Struct):
    url: str
    release: str
    headers: dict[str, str]
    status: int
    stored_at: int
    seconds_left: int


class Explanation(msgspec.Struct):
    url: str
    route: str | None = None
    params: dict[str, str] = {}
    cached: bool = False
    copies: list[Copy] = []
    reason: str | None = None  # why not, if the next request would not be stored either
    short_lived: str | None = None  # why it is kept for less than the route's ttl
    meaning: str | None = None
    advice: str | None = None
    depends_on: RouteReport | None = None
    depends_on_error: str | None = None


@click.command()
@map_option
@click.argument("url")
@click.option("--header", "-H", "headers", multiple=True, metavar="'NAME: VALUE'", help="Of the request.")
@json_option
def explain(config: Map, url: str, headers: tuple[str, ...], as_json: bool) -> None:
    """Say whether a page is cached, why not, and what it depends on.

    URL may be a bare path, for any host. A page that is not cached is rendered at `origin`, to
    look at the response. Nothing is stored.
    """
    request, reader = read_url(config, url), Reader(config, None, named_release())
    for header in headers:
        name, colon, value = header.partition(":")
        if not colon:
            raise click.BadParameter(f"{header!r} is not NAME: VALUE", param_hint="--header")
        request.headers[name.strip().lower()] = value.strip().encode(errors="replace").decode("latin-1")
    target, found = reader.target(request.target), Explanation(request.target)
    if isinstance(target, Refusal):
        refusal: Refusal | None = target
    else:
        found.route, found.params = target.route.pattern.text, dict(target.params)
        with closing(Link(reader.redis_url, config.name, timeout=5)) as link:
            refusal = _look(reader, link, target, request, found)
            doubt = link.run(read_doubt(Address(target.route, "", target.text)))
        if doubt and not refusal:
            found.short_lived, found.meaning = doubt.reason, str(doubt)
            found.advice = doubt.reason.advice or None
        found.cached = bool(found.copies) and not refusal
        try:
            found.depends_on = _tracking(config, target.route)
        except (Problem, psycopg.Error) as error:  # the rest of the answer needs no database
            found.depends_on_error = describe(error)
    if refusal:
        found.reason, found.meaning = refusal.reason, str(refusal)
        found.advice = refusal.reason.advice or None
    if as_json:
        print_json(found)
    else:
        _print(found)


def _look(reader: Reader, link: Link, target: Target, request: Request, found: Explanation) -> Refusal | None:
    """Fills in the copies, and returns what stands between this request and a hit."""
    history, cookies = History(), None
    for key, page in link.run(_copies(reader, target, request)):
        history = decode_history(link.run(histories.read(key.address)), None)
        # A site finds its own release, so with none of ours, the one that last used the URL counts.
        if reader.release == key.variant.release or (
            not reader.release and history.releases[-1:] in ((), (digest(key.variant.release),))
        ):
            left, cookies = round(link.run(survey.seconds_left(key.address))), page.cookies
            found.copies.append(
                Copy(key.url, key.variant.release, dict(key.variant.headers), page.status, page.time, left)
            )
    request.headers.setdefault("host", urlsplit(reader.config.origin or "//localhost").netloc)
    if isinstance(visitor := reader.visitor(request), Refusal):
        return visitor
    if isinstance(plain := visitor.key({}), Refusal):
        return plain
    if not found.copies and (encoded := link.run(histories.read(plain.address))):
        history = decode_history(encoded, None)
        cookies = history.cookies
    if cookie := visitor.cookie_among(cookies):
        return Refusal(Reason.COOKIE, cookie)
    if history.barred_until > time.time():
        return Refusal(Reason.REQUEST_MATTERS)
    if found.copies:
        return None
    lease = link.run(pages.lease(plain.address, exclusive=False))  # which holds nothing
    if isinstance(lease, pages.Denial):
        return None if lease.reason == "stored" else lease.refusal
    return asyncio.run(_probe(reader.config, plain)) if reader.config.origin else None


def _copies(reader: Reader, target: Target, request: Request) -> Operation[list[tuple[Key, StoredPage]]]:
    """Those on the request's site, if it names one."""
    copies, site = [], (request.scheme, request.headers.get("host"))
    for name in (yield from survey.list_copies(Address(target.route, "", target.text))):
        page = yield from pages.get(Address(target.route, *split_name(name)))
        key = stored_key(reader.config, name, page.request) if page else None
        if page and key and (site[1] is None or site == (key.variant.scheme, key.address.host)):
            copies.append((key, decode_page(page.content)))
    return copies


async def _probe(config: Map, key: Key) -> Refusal | None:
    async with Origin(config, redis_url()) as origin:
        refusal = (await origin.fresh(key)).refusal
        if refusal and refusal.reason == Reason.NO_MIDDLEWARE:
            as_proxy = make_key(
                key.target, key.address.host, msgspec.structs.replace(key.variant, proxied=True)
            )
            refusal = (await origin.fresh(as_proxy)).refusal
        return refusal


def _tracking(config: Map, route: Route) -> RouteReport:
    with capture.connect(database_url()) as conn:
        queries = compile_map(conn, replace(config, routes=(route,)))[route]
    if isinstance(queries, MapError):
        raise queries
    return route_report(route, queries)


def _print(found: Explanation) -> None:
    state = Text("is cached", "green") if found.cached else Text("is not cached", "yellow")
    console.print(Text.assemble((found.url, "bold"), " ", state))
    if found.reason:
        console.print(f"  {found.meaning}." + (f"\n  {found.advice}." if found.advice else ""))
    elif found.short_lived:
        console.print(f"  It is kept only briefly. {found.meaning}.\n  {found.advice}.")
    elif not found.cached:
        console.print("  No one has asked for it since it was last dropped. Nothing seen here keeps it out.")
    for copy in found.copies if found.cached else ():
        variant = {"release": copy.release} | copy.headers
        notes = "".join(f", {name} {value!r}" for name, value in variant.items() if value)
        console.print(
            f"  {copy.url}   status {copy.status}, {timedelta(seconds=copy.seconds_left)} left{notes}"
        )
    if found.depends_on:
        console.print()
        show_route(found.depends_on)
    elif found.route:
        console.print(f"\nWhat {found.route} depends on cannot be shown. {found.depends_on_error}")
    if found.params:
        console.print("  with " + ", ".join(f"{name} = {value!r}" for name, value in found.params.items()))
