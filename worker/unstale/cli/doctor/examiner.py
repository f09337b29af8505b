"""Has the site render a page for `doctor`, outside the cache, and finds every obstacle to storing it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from unstale.cli.doctor.browsers import CHROME, OTHERS, SEARCH_ENGINE, with_headers_of
from unstale.cli.doctor.findings import (
    IN_A_FORM,
    Effect,
    Finding,
    Judged,
    Rendering,
    allowed_life,
    in_log,
    in_response,
)
from unstale.cli.doctor.pace import Pace
from unstale.cli.doctor.varying import are_times, differ_in_a_form, varying_text
from unstale.cli.drops import drop_report
from unstale.cli.prediction import reader_like
from unstale.cli.splits import binding_headers, differing_headers
from unstale.config import Map
from unstale.daemon.origin import Origin
from unstale.reader.comparison import Ignored, is_same, pieces, staleness
from unstale.reader.history import read_history
from unstale.reader.key import Key
from unstale.reader.lookups import Lookups
from unstale.reader.messages import Request
from unstale.reader.page import Page
from unstale.reader.request import Visitor
from unstale.reader.set_cookies import cookie_digests
from unstale.reasons import Bypass, Reason
from unstale.recording.clues import NOT_RECOMPUTED
from unstale.recording.log import ALL
from unstale.release import named_release
from unstale.store.drops import last_drop
from unstale.store.keys import plan_id
from unstale.store.operation import SHARDS
from unstale.store.pages import Lease
from unstale.store.plans import RefusedPlan, RoutePlan, fetch_plans
from unstale.store.traffic import ReaderKind

MAX_TRIALS = 4  # of `recompute`, for one page. A cached value may be made of others
MANY_VALUED = frozenset({"user-agent", "referer"})  # a copy for each value is nearly one for each visitor
# The share of a browser's words that a crawler's page must have. An error page has far fewer.
SHARED_WORDS = 0.5
NOT_WORKED_OUT = ", which the site was not seen to work out again"

_TAKEN_KEY = re.compile(r'a key that starts with "([^"]+)"')
_TABLE = re.compile(r"[^.,]+\.[^.,]+")  # with its schema, and no column
_WORDS = re.compile(rb"\w+")


class NotExamined(Exception):
    """Its argument is the bypass that says why."""


@dataclass
class Examination:
    request: Request
    rendering: Rendering  # as it would be with `recompute`
    recompute: tuple[str, ...]  # prefixes of cache keys that the site was seen to work out again
    life: float  # the most that it could earn
    findings: list[Finding]
    keyed: set[str] = field(default_factory=set)  # headers that split it, and that a map could ignore
    difference: list[str] = field(default_factory=list)  # between two of its renders, as - and + lines


class Examiner:
    def __init__(self, config: Map, origin: Origin, kind: ReaderKind, pace: Pace) -> None:
        self._config, self._origin, self._pace = config, origin, pace
        self._reader, self._run = reader_like(config, kind, named_release()), origin.link.run
        self.headers_that_matter: set[str] = set()  # those that changed a page, or might
        self._cookie_values: dict[str, set[tuple[str, str]]] = {}  # by name: URLs, and digests of values

    @property
    def steady_cookies(self) -> frozenset[str]:
        """The cookies that several pages have set, all to the same value."""
        return frozenset(
            name
            for name, seen in self._cookie_values.items()
            if len(seen) > 1 and len({value for _, value in seen}) == 1
        )

    async def examine(self, request: Request, guest_cookies: set[str]) -> Examination:
        rendering = await self._render_as_a_reader_would(request)
        findings, ends_in = await self._in_log(rendering)
        life = min(allowed_life(rendering), ends_in)
        rendering, recompute, findings = await self._try_recomputing(rendering, findings)
        findings += in_response(self._config, rendering)
        if not rendering.is_unwatched:
            findings += self._about_visitors(request, rendering, guest_cookies)
        return Examination(request, rendering, recompute, life, list(dict.fromkeys(findings)))

    async def compare(self, examination: Examination, seconds_ago: float) -> None:
        """Renders it again, a second or more later, and then for other clients."""
        first = examination.rendering
        ignored = first.key.target.route.ignore_text
        again = await self._render(first.key, examination.recompute)
        if first.page and again.page and not is_same(first.page, again.page, ignored):
            drop = await self._run(last_drop(first.key.address))
            last = drop_report(drop) if drop else None
            if not (last and last.table and last.seconds_ago < seconds_ago):  # or else a commit explains it
                self._note_unsteady(examination, first.page, again.page)
        for other in () if first.is_unwatched else OTHERS:
            await self._compare_with(other, examination, [first.page, again.page])

    async def _render_as_a_reader_would(self, request: Request) -> Rendering:
        visitor = self._visitor(request, CHROME)
        history = await self._run(read_history(_key(visitor, visitor.presumed)))
        known = history.lookups.union(visitor.presumed)
        rendering = await self._render(_key(visitor, known))
        if visitor.agrees_with(rendering.key, rendering.examined.lookups):
            return rendering
        return await self._render(_key(visitor, known.union(rendering.examined.lookups)))

    async def _try_recomputing(
        self, rendering: Rendering, findings: list[Finding]
    ) -> tuple[Rendering, tuple[str, ...], list[Finding]]:
        """Renders the page again, with the keys that it took from the site's own cache made to miss.

        A cached value hides the SQL behind it, and any obstacle in that SQL. The trial also shows whether the
        site works the value out again, which `[record] recompute` needs.
        """
        worked_out: dict[str, Finding] = {}
        needed: set[str] = set()
        for _ in range(MAX_TRIALS):
            taken = {prefix: found for found in findings if (prefix := _prefix_of(found))}
            untried = {prefix: taken[prefix] for prefix in taken.keys() - needed - worked_out.keys()}
            if not untried:
                break
            trial = await self._render(rendering.key, (*worked_out, *untried))
            if left_missing := _left_missing(trial, set(untried)):
                needed |= left_missing
            else:
                had_no_sql = _has_no_sql(findings)
                rendering, findings = trial, (await self._in_log(trial)).findings
                if had_no_sql and not _has_no_sql(findings):  # these keys hid all of it
                    untried = {
                        key: replace(found, effect=Effect.NOT_STORED) for key, found in untried.items()
                    }
                worked_out |= untried
        rest = [as_not_worked_out(found) if _prefix_of(found) else found for found in findings]
        return rendering, tuple(worked_out), [*worked_out.values(), *rest]

    async def _in_log(self, rendering: Rendering) -> Judged:
        address = rendering.key.address
        shard = address.shard(await self._origin.link.perform(SHARDS))
        (plan,) = await self._run(fetch_plans(shard, [plan_id(address.route.id)]))
        if isinstance(plan, RefusedPlan):
            raise NotExamined(Bypass(Reason.UNTRACKED, plan.refusal))
        if not isinstance(plan, RoutePlan):
            raise NotExamined(Bypass(Reason.UNKNOWN_ROUTE))
        # A real lease would be refused for ten seconds after each render that could not be stored.
        lease = Lease(address, shard, plan, holder="", tokens=b"", stamp=b"", replicas=False)
        return await self._run(in_log(self._config, rendering, lease))

    def _about_visitors(
        self, request: Request, rendering: Rendering, guest_cookies: set[str]
    ) -> Iterator[Finding]:
        """Finds the visitors who would bypass the cache, given what the render looked up."""
        lookups, log = rendering.examined.lookups, rendering.examined.log

        def finding(effect: Effect, bypass: Bypass) -> Finding:
            where = rendering.where(*bypass) or rendering.where(bypass.reason, ALL)
            return Finding(effect, bypass, where=where)

        if bypass := self._visitor(request, CHROME).bypass_for(lookups):
            yield finding(Effect.NOT_STORED, bypass)
        for name in sorted(guest_cookies):
            if bypass := self._visitor(request, {"cookie": f"{name}=1"}).bypass_for(lookups):
                yield finding(Effect.SOME_VISITORS, bypass)
        if log and log.cookies and ALL in log.cookies:
            yield finding(Effect.SOME_VISITORS, Bypass(Reason.COOKIE, "(all of them)"))
        clicked = replace(
            request, target=f"{request.target}{'&' if '?' in request.target else '?'}utm_source=x"
        )
        if bypass := self._visitor(clicked, {}).bypass_for(lookups):
            yield finding(Effect.SOME_VISITORS, bypass)
        for name in sorted(MANY_VALUED & lookups.vary):
            yield Finding(Effect.SOME_VISITORS, Bypass(Reason.NEW_URL, f"{name}, which is in Vary"))

    def _note_unsteady(self, examination: Examination, one: Page, other: Page) -> None:
        route = examination.rendering.key.target.route
        ignored, reasons = route.ignore_text, {found.bypass.reason for found in examination.findings}
        patterns = varying_text(one, other, ignored)
        if not are_times(patterns):
            # It may show the key of the row that it wrote, such as a captcha's or a basket's.
            examination.findings = list(map(as_showing_its_write, examination.findings))
        if route.may_lag:
            return
        if differ_in_a_form(one, other, ignored):
            details = [IN_A_FORM.detail]
        elif Reason.RANDOM in reasons:
            return
        else:
            details = [f"text like {pattern}" for pattern in patterns]
        examination.difference = staleness(pieces(one, ignored), [pieces(other, ignored)])
        # If the page is known to read something that changes, the difference is not a second obstacle.
        is_explained = Reason.UNTRACKED_SQL in reasons or any(
            found.effect is Effect.SHORT_LIFE and not _prefix_of(found) for found in examination.findings
        )
        for detail in details or ([] if is_explained else [""]):
            examination.findings.append(Finding(Effect.SHORT_LIFE, Bypass(Reason.MISSED_INPUT, detail)))

    async def _compare_with(
        self, other: dict[str, str], examination: Examination, ours: list[Page | None]
    ) -> None:
        """Finds out which of the headers that split the page do change it."""
        key, lookups = examination.rendering.key, examination.rendering.examined.lookups

        def key_with(names: set[str]) -> Key:
            return _key(self._visitor(examination.request, with_headers_of(other, names)), lookups)

        async def is_alike(names: set[str]) -> bool:
            theirs = await self._render(key_with(names), examination.recompute)
            if other is SEARCH_ENGINE and _has_our_words(theirs.page, ours[0]):
                return True
            return _is_like(theirs.page, ours, key.target.route.ignore_text)

        theirs = _key(self._visitor(examination.request, other), lookups)
        # A map cannot take a framework's reduction of a header out of the key, but it can its exact value.
        held_anyway = lookups.vary if ALL in lookups.headers else binding_headers(lookups) - lookups.headers
        names = set(differing_headers(key, theirs)) - held_anyway - lookups.vary
        examination.keyed |= names
        # If code looks a header up by name, assume that it matters: we cannot guess the value that changes
        # the page. The exception is User-Agent, which is so often looked up to no effect that we try a few
        # values.
        self.headers_that_matter |= (names & lookups.headers) - {"user-agent"}
        names -= self.headers_that_matter
        if not names or await is_alike(names):
            return
        guilty = {name for name in sorted(names) if len(names) > 1 and not await is_alike({name})}
        self.headers_that_matter |= guilty or names

    def _visitor(self, request: Request, headers: Mapping[str, str]) -> Visitor:
        visitor = self._reader.visitor(replace(request, headers={**request.headers, **headers}))
        if isinstance(visitor, Bypass):
            raise NotExamined(visitor)
        return visitor

    async def _render(self, key: Key, recompute: tuple[str, ...] = ()) -> Rendering:
        await self._pace.wait()
        report = await self._origin.examine(key, recompute)
        if not report.examined:
            raise NotExamined(report.bypass or Bypass(Reason.NO_MIDDLEWARE, "its release is older than ours"))
        self._pace.note(report.examined.status)
        for name, value in cookie_digests(report.examined.headers).items():
            self._cookie_values.setdefault(name, set()).add((key.url, value))
        return Rendering(key, report.examined, report.page, report.bypass)


def as_not_worked_out(found: Finding) -> Finding:
    return replace(found, bypass=Bypass(found.bypass.reason, found.bypass.detail + NOT_WORKED_OUT))


def as_showing_its_write(found: Finding) -> Finding:
    is_of_a_row = found.bypass.reason is Reason.WRITES and _TABLE.fullmatch(found.bypass.detail)
    if not is_of_a_row:
        return found
    return replace(
        found, bypass=Bypass(Reason.WRITES, f"{found.bypass.detail}, and shows something new each time")
    )


def _key(visitor: Visitor, lookups: Lookups) -> Key:
    key = visitor.key(lookups)
    if isinstance(key, Bypass):
        raise NotExamined(key)
    return key


def _has_no_sql(findings: list[Finding]) -> bool:
    return any(found.bypass.reason is Reason.NO_SQL for found in findings)


def _prefix_of(found: Finding) -> str:
    """The key's prefix, if the finding is about a value from the framework's cache. Otherwise it is empty."""
    taken = _TAKEN_KEY.fullmatch(found.bypass.detail)
    return taken[1] if taken and found.bypass.reason is Reason.FRAMEWORK_CACHE else ""


def _left_missing(trial: Rendering, prefixes: set[str]) -> set[str]:
    """The prefixes under which the trial missed a key and never set it. All of them, if the trial failed."""
    log = trial.examined.log
    if trial.examined.status != 200 or not log or log.by_agent:  # an agent is not told of `recompute`
        return prefixes
    return {clue.name for clue in log.clues or () if clue.kind == NOT_RECOMPUTED} & prefixes


def _has_our_words(page: Page | None, ours: Page | None) -> bool:
    """Whether a crawler's page has only our page's words, and at least SHARED_WORDS of them.

    React sends a crawler the same page in one piece, without the placeholders that a browser gets first.
    """
    if not (page and ours) or page.status != ours.status:
        return False
    words, our_words = (set(_WORDS.findall(each.body)) for each in (page, ours))
    return words <= our_words and len(words) >= SHARED_WORDS * len(our_words)


def _is_like(page: Page | None, ours: list[Page | None], ignored: Ignored) -> bool:
    """Whether the page is the same as our two renders, apart from what differs between those two."""
    one, other = ours
    if not (page and one and other):
        return False
    if is_same(one, other, ignored):
        return is_same(one, page, ignored)
    return not staleness(pieces(page, ignored), [pieces(one, ignored), pieces(other, ignored)])
