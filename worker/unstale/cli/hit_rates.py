"""Each route's hit rate and its main reasons for going to the site, from the readers' counts."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from unstale.cli.advice import Advice, advise, show_advice
from unstale.cli.common import ROWS, console, say, show_rest
from unstale.cli.site_facts import SiteFacts
from unstale.config import Map, Route
from unstale.reasons import Bypass, Reason
from unstale.store.traffic import MAX_NAME, Series

MAX_NAMES = 5  # of one reason. The requests of the others count under the reason alone
MAIN_REASONS = 6  # that are explained. If only one route has requests, the table shows this many too
# A bypass is constant if this share of a route's requests meet it, and they are this many at least.
CONSTANT_SHARE, CONSTANT_REQUESTS = 0.8, 20
_RENDERED = "The page was new or had been dropped, or its life had ended, so it was rendered and stored"
_KNOWN = frozenset(Reason)


@dataclass(kw_only=True)
class Trips(Advice):
    """Requests that went to the site for one reason, or that hit a page which had the short life for it."""

    reason: str
    name: str | None  # of the cookie or header
    requests: int


@dataclass
class HitRate:
    requests: int = 0
    hits: int = 0
    hit_rate: float | None = None
    reasons: list[Trips] = field(default_factory=list)  # the commonest first
    # Hits of pages on the short life, in the same order.
    short_life: list[Trips] = field(default_factory=list)

    @property
    def short_hits(self) -> int:
        return sum(trips.requests for trips in self.short_life)


class Row(NamedTuple):
    route: str
    pages: str
    rate: HitRate


def hit_rate(config: Map, route: Route | None, counts: Mapping[Series, int], site: SiteFacts) -> HitRate:
    """`counts` are those of the route, or of the requests that had none."""
    hits = sum(count for series, count in counts.items() if series.result == "hit" and not series.name)
    requests = sum(count for series, count in counts.items() if not series.name)

    def by_reason(is_wanted: Callable[[Series], bool]) -> list[Trips]:
        found = []
        for (reason, name), count in _by_name({s: counts[s] for s in counts if is_wanted(s)}).items():
            if reason in _KNOWN:
                is_constant = count >= max(CONSTANT_SHARE * requests, CONSTANT_REQUESTS)
                bypass, is_cut = Bypass(Reason(reason), name), len(name.encode()) >= MAX_NAME
                advice = advise(config, route, bypass, site, is_constant=is_constant, is_cut=is_cut)
            else:
                advice = Advice("A later release knows this reason" if reason else _RENDERED)
            found.append(Trips(**vars(advice), reason=reason or "miss", name=name or None, requests=count))
        return sorted(found, key=lambda trips: (-trips.requests, trips.reason, trips.name or ""))

    reasons = by_reason(lambda series: series.result != "hit")
    short_life = by_reason(lambda series: series.result == "hit" and series.reason not in ("", Reason.OUTAGE))
    return HitRate(requests, hits, hits / requests if requests else None, reasons, short_life)


def _by_name(counts: Mapping[Series, int]) -> dict[tuple[str, str], int]:
    """Each request once, by its reason and its name. Rare names count under the reason alone."""
    totals, names = Counter[str](), dict[str, Counter[str]]()
    for (_, _, reason, name), count in counts.items():
        if name:
            names.setdefault(reason, Counter())[name] += count
        else:
            totals[reason] += count
    found: dict[tuple[str, str], int] = {}
    for reason, total in totals.items():
        named = dict(names.get(reason, Counter()).most_common(MAX_NAMES))
        named[""] = total - sum(named.values())
        found |= {(reason, name): count for name, count in named.items() if count > 0}
    return found


def short_life_share(rates: Sequence[HitRate]) -> str:
    """The share of all hits that were of pages on the short life, as text. Empty if there were none."""
    short_hits = sum(rate.short_hits for rate in rates)
    return _share(short_hits, sum(rate.hits for rate in rates)) if short_hits else ""


def show_short_life(rows: Sequence[Row]) -> None:
    if not (share := short_life_share([row.rate for row in rows])):
        return
    console.print(f"\n{share} of hits were of pages on the short life, which are rendered again and again.")
    shown = sorted(
        ((row, trips) for row in rows for trips in row.rate.short_life), key=lambda p: -p[1].requests
    )
    for row, trips in shown[:MAIN_REASONS]:
        share = f"{_share(trips.requests, row.rate.hits)} of the hits of {row.route}"
        console.print(Text.assemble("\n", (trips.reason, "yellow"), (f", {share}", "dim")))
        say(f"{trips.meaning}.", "  ")
        show_advice(trips)
    show_rest(len(shown) - MAIN_REASONS)


def show_hit_rates(rows: Sequence[Row]) -> None:
    requests, hits = sum(row.rate.requests for row in rows), sum(row.rate.hits for row in rows)
    total = f"{_share(hits, requests)} of {requests:,} requests were hits"
    console.print(f"\nIn the last hour, {total if requests else 'no reader has reported a request'}.\n")
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Route", overflow="fold")
    for heading in ("Pages", "Requests", "Hits"):
        table.add_column(heading, justify="right")
    table.add_column("Went to the site for", overflow="fold")
    # The map that `init` writes has one route, whose three commonest reasons are often nothing to mend.
    most = MAIN_REASONS if sum(bool(row.rate.requests) for row in rows) == 1 else 3
    for route, pages, rate in rows[:ROWS]:
        reasons = (
            f"{_share(trips.requests, rate.requests):>3} {_label(trips)}" for trips in _main(rate, most)
        )
        cells = (route, pages, f"{rate.requests:,}", _share(rate.hits, rate.requests), "\n".join(reasons))
        table.add_row(*map(Text, cells))
    console.print(table)
    show_rest(len(rows) - ROWS)
    _explain([trips for row in rows for trips in _main(row.rate, most)])


def _main(rate: HitRate, most: int) -> list[Trips]:
    """The commonest reasons, and any other above 1% that needs a look.

    Those are the ones that a line in the map would end, and `learning`, which should have passed by itself.
    """
    return [
        trips
        for place, trips in enumerate(rate.reasons)
        if place < most or (_needs_a_look(trips) and trips.requests >= rate.requests / 100)
    ]


def _needs_a_look(trips: Trips) -> bool:
    return bool(trips.line) or trips.reason == Reason.LEARNING


def _explain(reasons: Sequence[Trips]) -> None:
    """Prints the advice for each reason once, however many routes have it."""
    alike: dict[tuple[str, str | None], list[Trips]] = {}
    for trips in reasons:
        alike.setdefault((_label(trips), trips.line), []).append(trips)
    groups = sorted(alike.values(), key=lambda group: -sum(trips.requests for trips in group))
    shown = [
        trips for place, (trips, *_) in enumerate(groups) if place < MAIN_REASONS or _needs_a_look(trips)
    ]
    if shown:
        console.print()
    for trips in shown[:ROWS]:
        console.print(Text(_label(trips), "yellow"))
        say(f"{trips.meaning}.", "  ")
        show_advice(trips)


def _label(trips: Trips) -> str:
    return f"{trips.reason} {trips.name}" if trips.name else trips.reason


def _share(part: int, whole: int) -> str:
    if not whole:
        return ""
    return "<1%" if 0 < part / whole < 0.01 else ">99%" if 0.99 < part / whole < 1 else f"{part / whole:.0%}"
