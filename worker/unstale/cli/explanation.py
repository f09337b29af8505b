"""What `explain` finds out about one URL, from Redis, Postgres and if need be the site."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import msgspec
import psycopg

from unstale import capture
from unstale.cli.advice import Advice, advise
from unstale.cli.dependencies import RouteReport, route_report
from unstale.cli.drops import DropReport, drop_report
from unstale.compiler import compile_map
from unstale.config import Map, database_url, redis_url
from unstale.config.environment import agent_secret
from unstale.daemon.origin import Origin
from unstale.daemon.recorded import recorded_queries
from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem
from unstale.reader import machine, serve
from unstale.reader.history import read_history
from unstale.reader.key import Key, Variant, make_key, stored_key
from unstale.reader.lookups import Lookups
from unstale.reader.messages import Request
from unstale.reader.orders import Report
from unstale.reader.page import decode_page
from unstale.reader.reader import Reader
from unstale.reader.request import Visitor
from unstale.reader.target import Target
from unstale.reasons import About, Bypass, Reason
from unstale.release import named_release
from unstale.store import survey, traffic
from unstale.store.drops import last_drop
from unstale.store.inbox import printable
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.pages import Stored
from unstale.store.plans import read_doubt
from unstale.tags import digest

VISITOR_SECONDS = 3600  # for which one visitor's bypass is worth telling


class Copy(msgspec.Struct):
    url: str
    release: str
    headers: dict[str, str]
    status: int
    stored_at: int
    seconds_left: int


@dataclass(kw_only=True)
class Obstacle(Advice):
    reason: Reason
    seconds_ago: float | None = None  # when a reader met it. None if it was found just now


class Explanation(msgspec.Struct):
    url: str
    route: str | None = None
    params: dict[str, str] = {}
    cached: bool = False
    copies: list[Copy] = []
    other_sites: list[str] = []  # URLs of its copies under another scheme or host
    reason: str | None = None  # why not, if the next request would not be stored either
    short_lived: str | None = None  # why it is kept for less than the route's ttl
    meaning: str | None = None
    advice: str | None = None
    line: str | None = None
    met_seconds_ago: float | None = None  # if `reason` is one that a reader met
    also_met: list[Obstacle] = []  # by other requests for it
    unjudged_cookie: str | None = None  # only a render can show whether the page looks it up
    origin_status: int | None = None  # of a render at `origin` that could have been stored
    origin_error: str | None = None  # says nothing of the page, only of `origin` or of this shell
    last_drop: DropReport | None = None
    depends_on: RouteReport | None = None
    recorded: list[str] = []  # the statements that a stored copy's render ran
    depends_on_error: str | None = None


def investigate(config: Map, request: Request, *, own_headers: bool) -> Explanation:
    """`own_headers` says that the question is about this very request, and not about any visitor's."""
    reader, found = Reader(config, None, named_release()), Explanation(request.target)
    if isinstance(target := reader.target(request.target), Bypass):
        _give_reason(found, Obstacle(**vars(advise(config, None, target, ())), reason=target.reason))
    else:
        found.route, found.params = target.route.pattern.text, dict(target.params)
        with closing(Link(reader.redis_url, config.name, timeout=5)) as link:
            _Investigation(reader, link, target, request, found).run(own_headers=own_headers)
    return found


class _Investigation:
    """Fills in what Redis, and if need be the site, can tell of one request."""

    def __init__(
        self, reader: Reader, link: Link, target: Target, request: Request, found: Explanation
    ) -> None:
        self._reader, self._run = reader, link.run
        self._target, self._request, self._found = target, request, found
        self._host = request.headers.get("host", "")
        self._address = Address(target.route, self._host, target.text)
        self._site_names = link.run(traffic.site_names())

    def run(self, *, own_headers: bool) -> None:
        found = self._found
        copy, variant = self._find_copies()
        try:
            found.depends_on = self._dependencies(copy)
        except (Problem, psycopg.Error) as error:  # the rest of the answer needs no database
            found.depends_on_error = describe(error)
        if drop := self._run(last_drop(self._address)):
            found.last_drop = drop_report(drop)
        met, last = [], None
        for bypass, host, moment in self._run(traffic.last_bypasss(self._target.text)):
            ago, about_visitor = max(0, time.time() - moment), bypass.reason.about is About.VISITOR
            if (self._host and host not in ("", self._host)) or (about_visitor and ago > VISITOR_SECONDS):
                continue
            met.append(self._obstacle(bypass, ago))
            # One visitor's headers are no answer to a question about others, nor the cause of a later drop.
            if not (about_visitor and (own_headers or (drop and drop.time > moment))):
                last = last or met[-1]
        obstacle = self._first_obstacle(variant, copy[0].host if copy else "", last)
        found.cached = bool(found.copies) and not obstacle
        found.also_met = [
            o for o in met if not obstacle or (o.reason, o.meaning) != (obstacle.reason, obstacle.meaning)
        ]
        if obstacle:
            _give_reason(found, obstacle)
        elif doubt := self._run(read_doubt(self._address)):
            found.short_lived, found.meaning = doubt.reason, printable(str(doubt))
            found.advice = doubt.reason.advice or None

    def _find_copies(self) -> tuple[tuple[Address, Stored] | None, Variant | None]:
        """Lists them, and returns one of them, with its variant."""
        found, release, last, last_variant = self._found, self._reader.release, None, None
        for address, stored in self._run(survey.served_copies(self._address)):
            if not (key := stored_key(self._reader.config, address.name, stored.request)):
                continue
            if self._host and (self._request.scheme, self._host) != (key.variant.scheme, address.host):
                found.other_sites = sorted({*found.other_sites, key.url})
                continue
            history, variant = self._run(read_history(key)), key.variant
            # A site finds its own release, so with none of ours, the one that last used the URL counts.
            if release == variant.release or (
                not release and history.releases[-1:] in ((), (digest(variant.release),))
            ):
                last, last_variant, page = (address, stored), variant, decode_page(stored.content)
                left, headers = round(self._run(survey.seconds_left(address))), dict(variant.headers)
                found.copies.append(Copy(key.url, variant.release, headers, page.status, page.time, left))
        return last, last_variant

    def _dependencies(self, copy: tuple[Address, Stored] | None) -> RouteReport:
        config, route = self._reader.config, self._target.route
        with capture.connect(database_url()) as conn:
            declared = compile_map(conn, replace(config, routes=(route,)))[route]
        if isinstance(declared, MapError):
            raise declared
        recorded = []
        if copy and route.record:
            plans, tags = self._run(survey.plans_beside(copy[0])), self._run(survey.tags_of(*copy))
            recorded = recorded_queries(config, database_url(), plans, tags)
        self._found.recorded = list(dict.fromkeys(query.sql for query in recorded))
        return route_report(route, (*declared, *recorded))

    def _first_obstacle(
        self, stored_as: Variant | None, host: str, last_met: Obstacle | None
    ) -> Obstacle | None:
        """What stands between this request and a hit. The readers' own machine is asked first."""
        config = self._reader.config
        self._request.headers.setdefault("host", urlsplit(config.origin or "//localhost").netloc)
        visitor = self._reader.visitor(self._request)
        if isinstance(visitor, Bypass):
            return self._obstacle(visitor)
        if stored_as:  # ask as the reader that stored it would
            visitor.variant = stored_as.with_headers({})
            visitor.host = host
        state = self._run(serve.decide(self._reader.context, visitor, may_wait=False))
        if isinstance(state, Bypass):
            return self._obstacle(state)
        if stored_as:
            return None
        assert isinstance(state, machine.RunForVisitor | machine.RunForKey | machine.Serve)
        if last_met:
            return last_met
        report = asyncio.run(_probe(config, state.key)) if config.origin else None
        if report and (bypass := report.bypass):
            if bypass.reason is Reason.NO_ANSWER:
                self._found.origin_error = f"{config.origin} gave no answer: {printable(bypass.detail)}"
            elif bypass.reason is Reason.NO_AGENT and not agent_secret():
                self._found.origin_error = "this shell lacks the proxy's UNSTALE_AGENT_SECRET"
            else:
                return self._obstacle(bypass)
        if report and report.page:
            self._found.origin_status = report.page.status
            return self._personal(visitor, report.page.lookups)
        if isinstance(state, machine.RunForVisitor):
            self._found.unjudged_cookie = printable(visitor.cookies.unknown) or None
        return None

    def _personal(self, visitor: Visitor, lookups: Lookups) -> Obstacle | None:
        self._site_names.update(lookups.cookies)
        bypass = visitor.bypass_for(lookups)
        return self._obstacle(bypass) if bypass else None

    def _obstacle(self, bypass: Bypass, seconds_ago: float | None = None) -> Obstacle:
        advice = advise(self._reader.config, self._target.route, bypass, self._site_names)
        return Obstacle(**vars(advice), reason=bypass.reason, seconds_ago=seconds_ago)


def _give_reason(found: Explanation, obstacle: Obstacle) -> None:
    found.reason, found.met_seconds_ago = obstacle.reason, obstacle.seconds_ago
    found.meaning, found.advice, found.line = obstacle.meaning, obstacle.advice, obstacle.line


async def _probe(config: Map, key: Key) -> Report:
    async with Origin(config, redis_url()) as origin:
        report = await origin.fresh(key)
        if report.bypass and report.bypass.reason == Reason.NO_MIDDLEWARE:
            as_proxy = msgspec.structs.replace(key.variant, proxied=True)
            return await origin.fresh(make_key(key.target, key.address.host, as_proxy))
        return report
