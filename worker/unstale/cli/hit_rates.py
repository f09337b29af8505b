"""From the readers' counts to each route's hit rate, and its main reasons for going to the site."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from unstale.cli.advice import Advice, advise
from unstale.config import Map, Route
from unstale.reasons import Reason, Refusal
from unstale.store.traffic import Series

MAX_NAMES = 5  # of one reason. The requests of the others count under the reason alone
_RENDERED = "The page was new, or had been dropped or had expired, so it was rendered and stored"
_KNOWN = frozenset(Reason)


@dataclass(kw_only=True)
class Trips(Advice):
    """Requests that went to the site for one reason."""

    reason: str
    name: str | None  # of the cookie or header
    requests: int


@dataclass
class HitRate:
    requests: int = 0
    hits: int = 0
    hit_rate: float | None = None
    reasons: list[Trips] = field(default_factory=list)  # the commonest first


def hit_rate(
    config: Map, route: Route | None, counts: Mapping[Series, int], site_names: Collection[str]
) -> HitRate:
    """`counts` are those of the route, or of the requests that had none."""
    hits, totals, names = 0, Counter[str](), dict[str, Counter[str]]()
    for (_, result, reason, name), count in counts.items():
        if result == "hit":
            hits += count
        elif name:
            names.setdefault(reason, Counter())[name] += count
        else:
            totals[reason] += count

    reasons = []
    for reason, total in totals.items():
        named = dict(names.get(reason, Counter()).most_common(MAX_NAMES))
        for name, count in (*named.items(), ("", total - sum(named.values()))):
            if count <= 0:
                continue
            if reason in _KNOWN:
                advice = advise(config, route, Refusal(Reason(reason), name), site_names)
            else:
                advice = Advice("A later release knows this reason" if reason else _RENDERED)
            reasons.append(Trips(**vars(advice), reason=reason or "miss", name=name or None, requests=count))
    requests = hits + totals.total()
    reasons.sort(key=lambda trips: (-trips.requests, trips.reason, trips.name or ""))
    return HitRate(requests, hits, hits / requests if requests else None, reasons)
