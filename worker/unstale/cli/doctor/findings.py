"""Every obstacle in one render. A reader stops at the first, so here each part is judged by itself."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from unstale.config import Map
from unstale.reader.key import CLIENT, Key
from unstale.reader.life import has_signed_url
from unstale.reader.messages import Headers
from unstale.reader.orders import Examined
from unstale.reader.page import Page
from unstale.reader.response import judge, lifetime
from unstale.reasons import Bypass, Reason
from unstale.recording.asking import Plans, ask
from unstale.recording.clues import STATEMENT
from unstale.recording.dependencies import Dependencies, Rendered, decide
from unstale.recording.log import Query, RenderLog
from unstale.store import inbox
from unstale.store.operation import Operation
from unstale.store.pages import Lease
from unstale.store.plans import followed_replicas

PLAN_WAITS = 5  # for the worker to compile a page's statements
LONG_ENOUGH_SECONDS = 3600  # for a lifetime that the site itself sets
IN_A_FORM = Bypass(Reason.MISSED_INPUT, "in a form's field")

_PASSWORD_FIELD = re.compile(rb"type=.?password", re.I)
PERSONAL_PATH = re.compile(
    r"/(admin|accounts?|log-?in|sign.?(in|up)|password[\w-]*|basket|cart|checkout)([/?]|$)", re.I
)


class Effect(StrEnum):
    NOT_STORED = "not-stored"
    SOME_VISITORS = "some-visitors"  # go to the site, or each need a copy of their own
    SHORT_LIFE = "short-life"
    CUT_LIFE = "cut-life"  # it is longer than the short life, but the response's own headers end it early


@dataclass(frozen=True)
class Finding:
    effect: Effect
    bypass: Bypass
    statement: str = ""
    where: str = field(default="", compare=False)  # in the site's code


@dataclass(frozen=True)
class Rendering:
    """A render that `doctor` ordered."""

    key: Key
    examined: Examined
    page: Page | None
    why_no_page: Bypass | None

    @property
    def is_unwatched(self) -> bool:
        """Whether the framework could not be hooked, so the render counts as reading all the request."""
        return self.why_no_page is not None and self.why_no_page.reason is Reason.UNFIT_LIBRARY

    def where(self, kind: str, name: str = "") -> str:
        """Where in the site's code it happened, by the clue that best matches this kind and name."""
        log = self.examined.log
        clues = [clue for clue in (log and log.clues) or () if clue.where]
        exact = [clue for clue in clues if (clue.kind, clue.name) == (kind, name)]
        same_name = [clue for clue in clues if name and clue.name == name]
        nameless = [clue for clue in clues if clue.kind == kind and not clue.name]
        return next((clue.where for clue in (*exact, *same_name, *nameless)), "")


class Judged(NamedTuple):
    """The findings of one render log."""

    findings: list[Finding]
    ends_in: float = math.inf  # seconds, if it has no findings and read a time that lies ahead


def in_response(config: Map, rendering: Rendering) -> Iterator[Finding]:
    route, examined, page = rendering.key.target.route, rendering.examined, rendering.page
    objections = [judge(route, examined.status, headers) for headers in _apart(examined.headers)]
    if "address" not in route.accept and not rendering.is_unwatched:
        if page and CLIENT.encode() in page.body:
            objections.append(Bypass(Reason.ADDRESS))
        elif examined.log and examined.log.address:
            objections.append(Bypass(Reason.ADDRESS, "it is looked up"))
    for bypass in filter(None, [*objections, rendering.why_no_page]):
        where = rendering.where(*bypass)
        if bypass.reason is Reason.CACHE_CONTROL and _looks_personal(rendering):
            bypass = Bypass(bypass.reason, f"{bypass.detail}, on what looks like a personal page")
        yield Finding(Effect.NOT_STORED, bypass, where=where)

    allowed = allowed_life(rendering)
    if 0 < allowed < min(route.ttl, LONG_ENOUGH_SECONDS):
        effect = Effect.SHORT_LIFE if allowed <= config.short_life else Effect.CUT_LIFE
        bypass = Bypass(Reason.CACHE_CONTROL, "for under an hour")
        yield Finding(effect, bypass, where=rendering.where(Reason.CACHE_CONTROL))
    if page and not route.trusts_signatures and has_signed_url(page.body, page.headers):
        yield Finding(Effect.SHORT_LIFE, Bypass(Reason.SIGNATURE, "a signed link"))


def allowed_life(rendering: Rendering) -> float:
    """The longest life that the route and the response's own headers allow."""
    route = rendering.key.target.route
    return route.ttl if route.sets_ttl else min(route.ttl, lifetime(route, rendering.examined.headers))


def in_log(config: Map, rendering: Rendering, lease: Lease) -> Operation[Judged]:
    """Finds the obstacles in a render's log. Of the lease, only its address, shard and plan are used."""
    log = rendering.examined.log
    if not log:
        return Judged([])
    replicas = (yield from followed_replicas(lease.shard)) if config.replicas else []

    def rendered(part: RenderLog) -> Rendered:
        return Rendered(part, config, lease, rendering.key.target.params, replicas)

    verdict = yield from _verdict(rendered(log))
    whole = _finding(config, verdict)
    if not whole:
        return Judged([], verdict.within if isinstance(verdict, Dependencies) else math.inf)
    findings = []
    for part, query in _parts(log):
        found = _finding(config, (yield from _verdict(rendered(part))))
        if found and query:
            statement, where = _as_shown(query), rendering.where(STATEMENT, query.sql)
            findings.append(Finding(found.effect, _with_writes(found.bypass, log), statement, where))
        elif found:
            findings.append(Finding(found.effect, found.bypass, where=rendering.where(*found.bypass)))
    # Some faults are of the whole, such as running no SQL at all.
    if whole.bypass.reason not in {finding.bypass.reason for finding in findings}:
        findings.append(whole)
    return Judged(findings)


def _looks_personal(rendering: Rendering) -> bool:
    if PERSONAL_PATH.search(rendering.key.address.target):
        return True
    return bool(rendering.page and _PASSWORD_FIELD.search(rendering.page.body))


def _apart(headers: Headers) -> Iterator[Headers]:
    """Groups of headers, each of which can stop a page by itself."""
    yield from ([header] for header in headers if header[0] == "set-cookie")
    yield [header for header in headers if header[0] == "vary"]
    yield [header for header in headers if header[0] not in ("set-cookie", "vary")]


def _parts(log: RenderLog) -> Iterator[tuple[RenderLog, Query | None]]:
    """Splits a log into logs of one thing each: a statement, a connection, a refusal or a doubt."""

    def only(**fields: Any) -> RenderLog:
        nothing: dict[str, Any] = {
            "queries": [],
            "connections": [],
            "refusals": {},
            "doubts": {},
            "calls": [],
            "expires": None,
        }
        # A prefetch needs no SQL, so none of the parts is blamed for having none.
        return msgspec.structs.replace(log, **(nothing | fields), partial=False, prefetch=True)

    runs: dict[tuple[str, ...], list[Query]] = {}
    for query in log.queries:
        runs.setdefault(tuple(statement.shape for statement in query.statements), []).append(query)
    for queries in runs.values():
        yield only(queries=queries), queries[0]
    for view in dict.fromkeys(log.connections):
        yield only(connections=[view]), None
    for kind in ("refusals", "doubts"):
        for reason, first in getattr(log, kind).items():
            # The log has the first detail of each reason, and its clues have the rest.
            details = [first, *(clue.name for clue in log.clues or () if clue.kind == reason)]
            for detail in dict.fromkeys(details):
                yield only(**{kind: {reason: detail}}), None


def _verdict(page: Rendered) -> Operation[Dependencies | Bypass]:
    plans: Plans = {}
    for _ in range(PLAN_WAITS):
        plans, _in_time = yield from ask(page.config, page.lease.shard, page.plans_needed())
        if all(plans.values()):
            break
        yield from inbox.wait_until_fresh(2)
    return decide(page, plans)


def _finding(config: Map, verdict: Dependencies | Bypass) -> Finding | None:
    if isinstance(verdict, Bypass):
        return Finding(Effect.NOT_STORED, verdict)
    if not verdict.doubt:
        return None
    # A page that ends at a time in its rows, such as an offer's end, is no obstacle unless that is very soon.
    if verdict.doubt.reason is Reason.TIME_AHEAD and verdict.within > config.short_life:
        return None
    return Finding(Effect.SHORT_LIFE, verdict.doubt)


def _with_writes(bypass: Bypass, log: RenderLog) -> Bypass:
    """Marks an ignored table that the render also writes, since watching it would keep the page out."""
    if bypass.reason is not Reason.IGNORED_TABLE:
        return bypass
    written = set(re.findall(r"\w+", " ".join(log.shapes("write"))))
    if any(table.rpartition(".")[2].strip('"') in written for table in bypass.detail.split(", ")):
        return Bypass(bypass.reason, f"{bypass.detail}, which it also writes")
    return bypass


def _as_shown(query: Query) -> str:
    """The statement to show. A read is shown without its values, so that it is the same for every page."""
    first = query.statements[0] if len(query.statements) == 1 else None
    return first.shape if first and first.kind == "read" else query.sql
