"""The steps of `doctor`: crawl, examine each page, compare each with later renders, and sum up."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import psycopg

from unstale import capture
from unstale.cli.advice import may_be_ignored
from unstale.cli.doctor.crawl import Crawl, Crawler, Visited
from unstale.cli.doctor.examiner import (
    MANY_VALUED,
    Examination,
    Examiner,
    NotExamined,
    as_not_worked_out,
    as_showing_its_write,
)
from unstale.cli.doctor.findings import Effect, Finding
from unstale.cli.doctor.pace import Pace, SiteInTrouble
from unstale.cli.doctor.summary import CheckedPage, Summary, summarize
from unstale.cli.doctor.tables import unread_tables
from unstale.cli.site_facts import SiteFacts, read_site_facts
from unstale.cli.visits import CACHED, NO_READER, Client
from unstale.config import Map, database_url, redis_url
from unstale.config.environment import agent_secret
from unstale.daemon.origin import Origin
from unstale.daemon.tasks import describe
from unstale.errors import Problem
from unstale.reader.tally import REPORT_SECONDS
from unstale.reader.target import Target, parse_target
from unstale.reasons import Bypass, Reason
from unstale.recording.log import ALL
from unstale.store import survey, traffic
from unstale.store.inbox import printable
from unstale.store.link import Link
from unstale.store.operation import SHARDS
from unstale.store.plans import RefusedPlan, ShapePlan, all_plans

READER_SECONDS = 10  # for a reader to tell Redis what kind it is
APART_SECONDS = 1.1  # between two renders that are compared, so that a time in seconds differs
MAX_PATTERNS = 10  # for `ignore_text`. With more, each probably fits one page only, so none is offered
_FIRST_ONLY = "Each page shows only the first of its obstacles, since"

Show = Callable[[str, int, int], None]  # is told of progress: the step, how much is done, and of how much


@dataclass(frozen=True)
class Options:
    url: str
    sitemap: str | None
    via: str | None
    limit: int
    rate: float


def check_up(config: Map, options: Options, show: Show) -> Summary:
    with closing(Link(redis_url(), config.name, timeout=5)) as link:
        if not link.run(survey.freshness()).serving:
            raise Problem("no worker is confirming the cache, so no page can hit. `unstale status` says why")
        return asyncio.run(_Checkup(config, link, options, show).run())


class _Checkup:
    def __init__(self, config: Map, link: Link, options: Options, show: Show) -> None:
        self._config, self._link, self._options, self._show = config, link, options, show
        self._pace, self._found = Pace(options.rate), Summary(options.url)
        self._crawl, self._site = Crawl(), SiteFacts()
        self._examined: dict[str, Examination] = {}  # by the page's target
        self._not_examined: dict[str, Bypass] = {}  # likewise
        self._needless_headers: set[str] | None = None  # None until every page has been compared

    async def run(self) -> Summary:
        found, options = self._found, self._options
        async with Client(self._config, options.via) as client:
            crawler = Crawler(self._config, client, self._pace, client.request(options.url))
            crawl = self._crawl = crawler.found
            found.url = crawler.start_url
            try:
                await self._visit(crawler)
                await self._examine()
                await self._visit_again(crawler)
            except SiteInTrouble as trouble:
                found.problems.append(f"It stopped early, since {trouble}")
        if not (crawl.pages or found.problems):
            raise Problem(f"{found.url} is no page, and leads to none on its own host. Give the URL of one")
        found.requests, found.other_answers = self._pace.requests, crawl.others
        found.unvisited, found.skipped = crawl.unvisited, crawl.skipped
        self._find_unread_tables()
        _reconcile(list(self._examined.values()))
        summarize(found, self._config, self._site, [self._checked(page) for page in crawl.pages])
        return found

    async def _visit(self, crawler: Crawler) -> None:
        options, crawl = self._options, self._crawl
        async for _ in crawler.visit_all(options.sitemap, options.limit):
            done = len(crawl.pages) + crawl.others
            self._show("Visiting", done, min(options.limit, done + crawl.unvisited))

    async def _visit_again(self, crawler: Crawler) -> None:
        """Visits again the pages that did not hit, although the examination found no obstacle."""
        pages = [
            page
            for page in self._crawl.pages
            if page.outcome != CACHED
            and (examination := self._examined.get(page.request.target))
            and not _keep_it_out(examination.findings)
        ]
        for done, page in enumerate(pages):
            self._show("Visiting again", done, len(pages))
            await crawler.visit_again(page)

    async def _examine(self) -> None:
        pages = [page for page in self._crawl.pages if page.status == 200 and page.outcome != Reason.STREAM]
        if not pages:
            return
        await self._learn_about_site()
        kind = self._site.reader_kind
        if not kind:
            self._found.problems.append(f"{_FIRST_ONLY} no reader reports to this Redis. Compare REDIS_URL")
            return
        if kind == "agent" and not agent_secret():
            self._found.problems.append(f"{_FIRST_ONLY} this shell lacks the proxy's UNSTALE_AGENT_SECRET")
            return
        # A middleware takes orders wherever it is reached.
        start = pages[0].request
        address = self._config.origin or self._options.via or f"{start.scheme}://{start.headers['host']}"
        async with Origin(replace(self._config, origin=address), redis_url()) as origin:
            await self._examine_with(Examiner(self._config, origin, kind, self._pace), pages)
        for bypass in set(self._not_examined.values()):
            if bypass.reason in (Reason.NO_ANSWER, Reason.NO_MIDDLEWARE):
                self._found.problems.append(
                    f"{_FIRST_ONLY} {address} could not be asked. {printable(str(bypass))}"
                )
                break

    async def _examine_with(self, examiner: Examiner, pages: list[Visited]) -> None:
        began: dict[str, float] = {}
        for done, page in enumerate(pages):
            self._show("Examining", done, len(pages))
            target = page.request.target
            try:
                self._examined[target] = await examiner.examine(page.request, self._crawl.guest_cookies)
                began[target] = time.monotonic()
            except NotExamined as error:
                self._not_examined[target] = error.args[0]

        is_complete = True
        for done, (target, examination) in enumerate(self._examined.items()):
            self._show("Comparing", done, len(self._examined))
            await asyncio.sleep(began[target] + APART_SECONDS - time.monotonic())
            try:
                await examiner.compare(examination, time.monotonic() - began[target])
            except NotExamined:
                is_complete = False
        self._site = replace(self._site, steady_cookies=examiner.steady_cookies)
        keyed = {name for examination in self._examined.values() for name in examination.keyed}
        self._needless_headers = keyed - examiner.headers_that_matter if is_complete else set()

    async def _learn_about_site(self) -> None:
        # Wait for a fresh report: the last may be from before the site had an agent.
        await asyncio.sleep(REPORT_SECONDS)
        deadline = time.monotonic() + READER_SECONDS
        while not (site := self._link.run(read_site_facts())).reader_kind and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        cookies = frozenset(self._crawl.guest_cookies)
        self._site = replace(site, used_names=site.used_names | cookies, guest_cookies=cookies)

    def _find_unread_tables(self) -> None:
        """Finds the tables that no page reads, by our own renders and by the worker's recorded plans."""
        if not self._examined or not any(route.record for route in self._config.routes):
            return
        logs = (examination.rendering.examined.log for examination in self._examined.values())
        statements = {shape for log in logs if log for shape in log.shapes("read")}
        for shard in self._link.perform(SHARDS):
            plans = self._link.run(all_plans(shard)).values()
            statements |= {p.shape.sql for p in plans if isinstance(p, ShapePlan | RefusedPlan) and p.shape}
        try:
            with capture.connect(database_url()) as conn:
                self._found.unread_tables = unread_tables(conn, self._config, statements)
        except (Problem, psycopg.Error) as error:
            self._found.problems.append(f"It could not look for tables that no page reads: {describe(error)}")

    def _checked(self, page: Visited) -> CheckedPage:
        target, examination = page.request.target, self._examined.get(page.request.target)
        parsed = parse_target(self._config, target)
        route = parsed.route if isinstance(parsed, Target) else None
        checked = CheckedPage(target, route, page.outcome == CACHED, None, [])
        if examination:
            checked.life, checked.difference = examination.life, examination.difference
            checked.findings = [*examination.findings, *self._splits(examination)]
        if not (checked.is_hit or _keep_it_out(checked.findings)):
            checked.findings.append(Finding(Effect.NOT_STORED, self._met_by_reader(page, parsed)))
        return checked

    def _splits(self, examination: Examination) -> list[Finding]:
        if self._needless_headers is None:
            return []
        rendering = examination.rendering
        route = rendering.key.target.route
        needless = {name for name in self._needless_headers if may_be_ignored(self._config, route, name)}
        details = {
            name: f"{name}, which may change a page" for name in examination.keyed & MANY_VALUED - needless
        }
        if own := sorted(examination.keyed & needless):
            details[own[0]] = f"{', '.join(own)}, which changed no page"
        return [
            Finding(
                Effect.SOME_VISITORS,
                Bypass(Reason.NEW_URL, detail),
                where=rendering.where(Reason.HEADER, name) or rendering.where(Reason.HEADER, ALL),
            )
            for name, detail in sorted(details.items())
        ]

    def _met_by_reader(self, page: Visited, target: Target | Bypass) -> Bypass:
        """Why the page did not hit. Cache-Status has only the reason, so the detail comes from Redis."""
        if page.outcome == NO_READER:
            return Bypass(Reason.NO_MIDDLEWARE, "the response has no Cache-Status of ours")
        if not isinstance(target, Target):
            return target
        met = [each.bypass for each in self._link.run(traffic.last_bypasses(target.text))]
        if isinstance(page.outcome, Reason):
            return next((bypass for bypass in met if bypass.reason is page.outcome), Bypass(page.outcome))
        # The page was rendered on each visit. Either it was a stream that could not be stored, or something
        # dropped it at once.
        return met[0] if met else Bypass(Reason.OVERTAKEN)


def _reconcile(examinations: list[Examination]) -> None:
    """Withdraws the advice that would help one page, but does not suit the site as a whole."""
    met = {found.bypass for each in examinations for found in each.findings}
    patterns = {bypass for bypass in met if bypass.detail.startswith("text like ")}

    def reconciled(found: Finding) -> Finding:
        if found.bypass in patterns and len(patterns) > MAX_PATTERNS:
            return replace(found, bypass=Bypass(Reason.MISSED_INPUT))
        # [record] is for every page, so one page that a line would harm rules it out.
        for doubted in (as_not_worked_out(found), as_showing_its_write(found)):
            if doubted != found and doubted.bypass in met:
                return doubted
        return found

    for each in examinations:
        each.findings = list(map(reconciled, each.findings))


def _keep_it_out(findings: list[Finding]) -> bool:
    return any(found.effect is Effect.NOT_STORED for found in findings)
