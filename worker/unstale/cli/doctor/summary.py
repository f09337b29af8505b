"""What `doctor` reports, which is also its JSON: each page's findings, gathered into obstacles."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from unstale.cli.advice import Advice, advise
from unstale.cli.advice.edits import Edit
from unstale.cli.doctor.findings import IN_A_FORM, PERSONAL_PATH, Effect, Finding
from unstale.cli.doctor.prescription import Change, Section, prescribe
from unstale.cli.doctor.tables import UnreadTable
from unstale.cli.hit_rates import CONSTANT_SHARE
from unstale.cli.site_facts import SiteFacts
from unstale.config import Map, Route
from unstale.reasons import Bypass, Reason
from unstale.recording.dependencies import SHORT_TTL
from unstale.store.inbox import printable

# The weight of one page, for ranking obstacles. A page on the short life still hits, so it weighs less.
COST = {Effect.NOT_STORED: 1.0, Effect.SOME_VISITORS: 0.5, Effect.SHORT_LIFE: 0.25, Effect.CUT_LIFE: 0.125}
FEWEST_FOR_MOST = 3  # pages, below which "nearly all of them" means nothing
UNREAD_GIVES_UP = "A page that does read one of the much-written tables gets the short life"

LifeKind = Literal["whole", "cut", "short"]


@dataclass
class CheckedPage:
    target: str
    route: Route | None
    is_hit: bool
    life: float | None  # the most that it can earn, if that is known
    findings: list[Finding]
    difference: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def effect_of(self, bypass: Bypass) -> Effect:
        return max((found.effect for found in self.findings if found.bypass == bypass), key=COST.__getitem__)


@dataclass(kw_only=True)
class Obstacle(Advice):
    reason: Reason
    detail: str
    effects: dict[Effect, int] = field(default_factory=dict)  # how many pages it does each to
    urls: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # in the site's code
    difference: list[str] = field(default_factory=list)  # between two renders, as - and + lines
    is_in_map: bool = False  # the summary's lines have its edits

    @property
    def cost(self) -> float:
        return sum(COST[effect] * pages for effect, pages in self.effects.items())


@dataclass
class Life:
    seconds: float
    pages: int
    kind: LifeKind


@dataclass
class Summary:
    url: str
    pages: int = 0
    hits: int = 0
    lives: list[Life] = field(default_factory=list)  # of those that hit, the longest first
    obstacles: list[Obstacle] = field(default_factory=list)  # the costliest first
    unread_tables: list[UnreadTable] = field(default_factory=list)
    map: list[Section] = field(default_factory=list)
    requests: int = 0
    other_answers: int = 0  # URLs that gave a redirect or a 4xx
    unvisited: int = 0
    skipped: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why it could not see everything


def summarize(found: Summary, config: Map, site: SiteFacts, pages: Sequence[CheckedPage]) -> None:
    """Fills in all that follows from the pages, and from the unread tables that `found` has."""
    hits = [page for page in pages if page.is_hit]
    found.pages, found.hits, found.lives = len(pages), len(hits), _lives(config, hits)

    advised = list(_advised(config, site, pages))
    # Suggest no line for a page that another obstacle keeps out anyway, such as a basket. Nor for a page
    # whose form may hold a visitor's own value, which must not get a longer life.
    hopeless = {
        page.target
        for _, advice, its_pages, bypass in advised
        for page in its_pages
        if not advice.edits and (page.effect_of(bypass) is Effect.NOT_STORED or bypass == IN_A_FORM)
    }
    hopeless |= {page.target for page in pages if not page.is_hit and PERSONAL_PATH.search(page.target)}
    obstacles: dict[tuple[Bypass, str | None], Obstacle] = {}
    changes = []
    for route, advice, its_pages, bypass in advised:
        # Routes that get the same advice share an obstacle.
        obstacle = obstacles.setdefault((bypass, advice.advice), _obstacle(advice, bypass))
        _add_pages(obstacle, bypass, its_pages)
        helped = {page.path: route for page in its_pages if route and page.target not in hopeless}
        if advice.edits and helped:
            obstacle.is_in_map = True
            changes.append(Change(advice.edits, advice.gives_up or "", helped))
    found.obstacles = sorted(obstacles.values(), key=lambda obstacle: -obstacle.cost)

    if tables := tuple(each.table for each in found.unread_tables):
        changes.append(Change([Edit("record", "no_trigger", tables)], UNREAD_GIVES_UP, {}))
    found.map = prescribe(config, changes, {page.path: page.route for page in pages if page.route})


def _advised(
    config: Map, site: SiteFacts, pages: Sequence[CheckedPage]
) -> Iterator[tuple[Route | None, Advice, list[CheckedPage], Bypass]]:
    """The advice for each route and each bypass that some of its pages meet."""
    met: dict[tuple[Route | None, Bypass], list[CheckedPage]] = {}
    for page in pages:
        for bypass in dict.fromkeys(found.bypass for found in page.findings):
            met.setdefault((page.route, bypass), []).append(page)
    sizes = Counter(page.route for page in pages)
    for (route, bypass), its_pages in met.items():
        is_constant = len(its_pages) >= max(CONSTANT_SHARE * sizes[route], FEWEST_FOR_MOST)
        advice = advise(config, route, bypass, site, is_constant=is_constant, knows_pages=True)
        yield route, advice, its_pages, bypass


def _lives(config: Map, hits: Iterable[CheckedPage]) -> list[Life]:
    counts: Counter[tuple[float, LifeKind]] = Counter()
    for page in hits:
        effects = {found.effect for found in page.findings}
        if Effect.SHORT_LIFE in effects:
            counts[min(config.short_life, SHORT_TTL), "short"] += 1
        elif page.life is not None:
            counts[_rounded(page.life), "cut" if Effect.CUT_LIFE in effects else "whole"] += 1
    return [Life(seconds, pages, kind) for (seconds, kind), pages in sorted(counts.items(), reverse=True)]


def _rounded(seconds: float) -> int:
    """As it is shown, so that pages which all end at midnight share a line."""
    unit = 1 if seconds < 120 else 60 if seconds < 7200 else 3600
    return round(seconds / unit) * unit


def _obstacle(advice: Advice, bypass: Bypass) -> Obstacle:
    return Obstacle(**vars(advice), reason=bypass.reason, detail=printable(bypass.detail))


def _add_pages(obstacle: Obstacle, bypass: Bypass, pages: Sequence[CheckedPage]) -> None:
    findings = [found for page in pages for found in page.findings if found.bypass == bypass]
    obstacle.effects = dict(Counter(obstacle.effects) + Counter(page.effect_of(bypass) for page in pages))
    obstacle.urls += [printable(page.target) for page in pages]
    obstacle.statements = _distinct([*obstacle.statements, *(found.statement for found in findings)])
    obstacle.places = _distinct([*obstacle.places, *(found.where for found in findings)])
    if bypass.reason is Reason.MISSED_INPUT:
        obstacle.difference = obstacle.difference or pages[0].difference


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(printable(" ".join(text.split())) for text in texts if text))
