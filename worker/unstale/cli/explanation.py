"""What `explain` finds out about one URL, from Redis, Postgres and if need be the site."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import psycopg

from unstale import capture
from unstale.cli.advice import Advice, advise
from unstale.cli.copies import (
    CopyReport,
    KeyedCopy,
    LookupsReport,
    copy_report,
    current_copies,
    lookups_report,
)
from unstale.cli.dependencies import RouteReport, route_report
from unstale.cli.drops import DropReport, drop_report
from unstale.cli.prediction import Prediction, has_ended, predict, reader_like
from unstale.cli.site_facts import SiteFacts, read_site_facts
from unstale.compiler import compile_map
from unstale.config import Map, database_url, redis_url
from unstale.config.environment import agent_secret
from unstale.daemon.origin import Origin
from unstale.daemon.recorded import recorded_queries
from unstale.daemon.tasks import describe
from unstale.errors import MapError, Problem
from unstale.reader.edge import why_not_at_edge, why_passed_on
from unstale.reader.history import read_history
from unstale.reader.key import Key, make_key
from unstale.reader.machine import FallBack, RunForKey, RunForVisitor, Serve
from unstale.reader.messages import Request
from unstale.reader.orders import Report
from unstale.reader.request import Visitor
from unstale.reader.target import Target, parse_target
from unstale.reasons import About, Bypass, Reason
from unstale.release import named_release
from unstale.store import survey, traffic
from unstale.store.drops import last_drop
from unstale.store.inbox import printable
from unstale.store.keys import Address
from unstale.store.link import Link
from unstale.store.plans import read_doubt
from unstale.store.traffic import ReaderKind

VISITOR_SECONDS = 3600  # for which a bypass that was due to one visitor's request is still reported
_NO_SECRET = "this shell lacks the proxy's UNSTALE_AGENT_SECRET"


@dataclass(kw_only=True)
class Obstacle(Advice):
    reason: Reason
    seconds_ago: float | None = None  # when a reader met it. None if it was found just now


class Explanation(msgspec.Struct):
    url: str
    route: str | None = None
    params: dict[str, str] = {}
    reader: ReaderKind | None = None  # as readers last reported it
    cached: bool = False  # the request would be a hit
    # If it would not, and nothing is in the way: its page's life has ended, or it would store a page,
    # or it would only make its key known.
    next_request: Literal["revalidate", "store", "new-url"] | None = None
    key_headers: dict[str, str] = {}  # those of its headers that its key holds
    copies: list[CopyReport] = []
    other_sites: list[str] = []  # URLs of its copies under another scheme or host
    looked_up: LookupsReport | None = None  # by the render of its copy, or by one at `origin`
    at_edge: bool | None = None  # whether the map's [edge] may keep it. None with no edge, or no hit
    not_at_edge: str | None = None  # why not
    reason: str | None = None  # why not, if the next request would not be stored either
    short_lived: str | None = None  # why it is kept for less than the route's ttl
    meaning: str | None = None
    advice: str | None = None
    line: str | None = None
    where: str | None = None
    gives_up: str | None = None
    met_seconds_ago: float | None = None  # if `reason` is one that a reader met
    also_met: list[Obstacle] = []  # by other requests for it
    # Only a render can show whether the page looks these up.
    unjudged_cookie: str | None = None
    unjudged_parameter: str | None = None
    origin_status: int | None = None  # of a render at `origin` that could have been stored
    origin_error: str | None = None  # says nothing of the page, only of `origin` or of this shell
    last_drop: DropReport | None = None
    depends_on: RouteReport | None = None
    recorded: list[str] = []  # the statements that a stored copy's render ran
    depends_on_error: str | None = None


def investigate(config: Map, request: Request, *, own_headers: bool) -> Explanation:
    """`own_headers` says that the question is about this very request, and not about any visitor's."""
    found, target = Explanation(request.target), parse_target(config, request.target)
    if isinstance(target, Bypass):
        _give_reason(found, Obstacle(**vars(advise(config, None, target, SiteFacts())), reason=target.reason))
        return found
    found.route, found.params = target.route.pattern.text, dict(target.params)
    with closing(Link(redis_url(), config.name, timeout=5)) as link:
        _Investigation(config, link, target, request, own_headers, found).run()
    return found


class _Investigation:
    """Fills in what Redis, and if need be the site, can tell of one request."""

    def __init__(
        self, config: Map, link: Link, target: Target, request: Request, own_headers: bool, found: Explanation
    ) -> None:
        self._config, self._run, self._found = config, link.run, found
        self._target, self._request, self._own_headers = target, request, own_headers
        self._host = request.headers.get("host", "")  # "" for a bare path
        self._address = Address(target.route, self._host, target.text)
        self._site = link.run(read_site_facts())

    def run(self) -> None:
        found = self._found
        found.reader = self._site.reader_kind
        if drop := self._run(last_drop(self._address)):
            found.last_drop = drop_report(drop)

        copies = self._find_copies()
        prediction = self._predict(copies)
        found.cached = isinstance(prediction.state, Serve)
        if self._config.edge and isinstance(prediction.state, Serve):
            assert prediction.visitor
            why = why_not_at_edge(self._config, prediction.state.key, prediction.state.page)
            why = why or why_passed_on(prediction.visitor)
            found.at_edge, found.not_at_edge = not why, printable(why) or None
        copy = _copy_for(prediction, copies)
        if copy:
            found.looked_up = lookups_report(copy.page.lookups)
        try:
            self._find_dependencies(copy)
        except (Problem, psycopg.Error) as error:  # the rest of the answer needs no database
            found.depends_on_error = describe(error)

        met = self._met_by_readers()
        obstacle = self._first_obstacle(prediction, met)
        given = (obstacle.reason, obstacle.meaning) if obstacle else None
        found.also_met = [other for other in met if (other.reason, other.meaning) != given]
        if obstacle:
            _give_reason(found, obstacle)
            return
        self._foretell(prediction)
        if doubt := self._run(read_doubt(self._address)):
            found.short_lived = doubt.reason
            _give_advice(found, self._obstacle(doubt))

    def _find_copies(self) -> list[KeyedCopy]:
        ours, other_sites = [], set()
        for copy in self._run(current_copies(self._config, self._address, named_release())):
            site = copy.key.variant.scheme, copy.key.address.host
            if self._host and site != (self._request.scheme, self._host):
                other_sites.add(copy.key.url)
            else:
                ours.append(copy)
        self._found.copies = [self._run(copy_report(copy)) for copy in ours]
        self._found.other_sites = sorted(other_sites)
        return ours

    def _predict(self, copies: list[KeyedCopy]) -> Prediction:
        # If the reader's kind is unknown, assume a middleware. That presumes no lookups, so a wrong guess
        # blames no cookie. Stored copies and a render at `origin` then show what the page reads.
        reader = reader_like(self._config, self._site.reader_kind or "middleware", named_release())
        return self._run(predict(reader, self._request, copies, own_headers=self._own_headers))

    def _find_dependencies(self, copy: KeyedCopy | None) -> None:
        config, route = self._config, self._target.route
        with capture.connect(database_url()) as conn:
            declared = compile_map(conn, replace(config, routes=(route,)))[route]
        if isinstance(declared, MapError):
            raise declared
        recorded = []
        if copy and route.record:
            plans = self._run(survey.plans_beside(copy.key.address))
            tags = self._run(survey.tags_of(copy.key.address, copy.stored))
            recorded = recorded_queries(config, database_url(), plans, tags)
        self._found.recorded = list(dict.fromkeys(query.sql for query in recorded))
        self._found.depends_on = route_report(route, (*declared, *recorded))

    def _met_by_readers(self) -> list[Obstacle]:
        met = []
        for bypass, host, moment in self._run(traffic.last_bypasses(self._target.text)):
            ago = max(0, time.time() - moment)
            is_elsewhere = self._host and host not in ("", self._host)
            is_too_old = bypass.reason.about is About.VISITOR and ago > VISITOR_SECONDS
            if not (is_elsewhere or is_too_old):
                met.append(self._obstacle(bypass, ago))
        return met

    def _first_obstacle(self, prediction: Prediction, met: list[Obstacle]) -> Obstacle | None:
        """What keeps the page out: by our prediction, else by readers' reports, else by a render now."""
        state, visitor = prediction
        if isinstance(state, Serve):
            return None
        if isinstance(state, FallBack):
            return self._obstacle(Bypass(Reason.OUTAGE))
        met = [obstacle for obstacle in met if self._would_meet(obstacle)]
        if isinstance(state, Bypass):
            # A reader that met the same knows when it did, and may know more of why.
            return next((same for same in met if same.reason is state.reason), self._obstacle(state))
        if met:
            return met[0]
        assert visitor and isinstance(state, RunForVisitor | RunForKey)
        if self._config.origin and not has_ended(state):
            return self._obstacle_at_origin(visitor, state.key)
        return None

    def _would_meet(self, obstacle: Obstacle) -> bool:
        """Whether what a reader met may be why this request is no hit."""
        if obstacle.reason.about is not About.VISITOR:
            return True
        # Another visitor's bypass does not explain this request if the user gave its headers or a click id,
        # if the page has copies, or if it has been dropped since.
        drop = self._found.last_drop
        was_dropped_since = drop is not None and drop.seconds_ago < (obstacle.seconds_ago or 0)
        return not (self._own_headers or self._target.ignored or self._found.copies or was_dropped_since)

    def _obstacle_at_origin(self, visitor: Visitor, key: Key) -> Obstacle | None:
        found = self._found
        if self._site.reader_kind == "agent" and not agent_secret():
            found.origin_error = _NO_SECRET  # a render with no log would blame every cookie
            return None
        report = asyncio.run(_render_at_origin(self._config, key))
        if bypass := report.bypass:
            if bypass.reason is Reason.NO_ANSWER:
                found.origin_error = f"{self._config.origin} gave no answer: {printable(bypass.detail)}"
            elif bypass.reason is Reason.NO_AGENT and not agent_secret():
                found.origin_error = _NO_SECRET
            else:
                return self._obstacle(bypass)
        if not report.page:
            return None
        lookups = report.page.lookups
        found.origin_status, found.looked_up = report.page.status, lookups_report(lookups)
        self._site = replace(self._site, used_names=self._site.used_names | lookups.cookies)
        personal = visitor.bypass_for(lookups)
        return self._obstacle(personal) if personal else None

    def _foretell(self, prediction: Prediction) -> None:
        """What the next request will do, if nothing is in its way."""
        found, (state, visitor) = self._found, prediction
        assert visitor and isinstance(state, Serve | RunForVisitor | RunForKey)
        if self._own_headers:
            found.key_headers = state.key.held
        if isinstance(state, Serve):
            return
        if has_ended(state):
            found.next_request = "revalidate"
        elif isinstance(state, RunForKey):
            found.next_request = "store"
        else:
            found.next_request = "new-url"
        has_been_rendered = found.looked_up or self._run(read_history(state.key)).releases
        if not has_been_rendered and not self._site.has_no_log:
            found.unjudged_cookie = printable(visitor.cookies.unknown) or None
            found.unjudged_parameter = printable(self._target.ignored) or None

    def _obstacle(self, bypass: Bypass, seconds_ago: float | None = None) -> Obstacle:
        is_cut = len(bypass.encode().encode(errors="replace")) == traffic.MAX_DETAIL
        advice = advise(self._config, self._target.route, bypass, self._site, is_cut=is_cut)
        return Obstacle(**vars(advice), reason=bypass.reason, seconds_ago=seconds_ago)


def _copy_for(prediction: Prediction, copies: list[KeyedCopy]) -> KeyedCopy | None:
    """The request's own copy, or else any."""
    state = prediction.state
    if isinstance(state, Serve | RunForVisitor | RunForKey):
        for copy in copies:
            if copy.key.address.name == state.key.address.name:
                return copy
    return copies[0] if copies else None


def _give_reason(found: Explanation, obstacle: Obstacle) -> None:
    found.reason, found.met_seconds_ago = obstacle.reason, obstacle.seconds_ago
    _give_advice(found, obstacle)


def _give_advice(found: Explanation, given: Advice) -> None:
    found.meaning, found.advice = given.meaning, given.advice
    found.line, found.where, found.gives_up = given.line, given.where, given.gives_up


async def _render_at_origin(config: Map, key: Key) -> Report:
    async with Origin(config, redis_url()) as origin:
        report = await origin.fresh(key)
        if report.bypass and report.bypass.reason == Reason.NO_MIDDLEWARE:
            as_proxy = msgspec.structs.replace(key.variant, proxied=True)
            return await origin.fresh(make_key(key.target, key.address.host, as_proxy))
        return report
