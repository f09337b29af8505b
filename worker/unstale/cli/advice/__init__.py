"""What `status`, `explain` and `doctor` say about a reason, and the line for the map if there is one.

| File | Holds |
|---|---|
| `table.toml`, `table` | The advice, by reason and kind of route. To add some, add a row |
| `visitors` | Advice about a cookie, a header or a click id, which depends on the site's use of it |
| `edits`, `offer` | A change to the map, and how it is written and shown |
"""

from unstale.cli.advice.offer import Advice, offer, show_advice
from unstale.cli.advice.table import RouteKind, filled, rows
from unstale.cli.advice.visitors import about_visitor, may_be_ignored, offer_to_ignore
from unstale.cli.site_facts import SiteFacts
from unstale.config import Map, Route
from unstale.reasons import Bypass
from unstale.store.inbox import printable

__all__ = ["Advice", "advise", "may_be_ignored", "offer", "offer_to_ignore", "show_advice"]


def advise(
    config: Map,
    route: Route | None,
    bypass: Bypass,
    site: SiteFacts,
    *,
    is_constant: bool = False,
    is_cut: bool = False,
    knows_pages: bool = False,
) -> Advice:
    """Chooses the advice for a bypass: the first row of the table that fits, or else a general one.

    `is_constant` says that nearly all of the route's requests meet this same bypass. `is_cut` says that its
    detail may have been cut short, so no name in it may go into a map. `knows_pages` says that the caller
    knows which pages meet it, and so can give them a route of their own.
    """
    bypass = Bypass(bypass.reason, printable(bypass.detail))
    for row in rows() if route else ():
        names = row.fit(bypass, _kind_of(route, site), most_pages=is_constant)
        if names is None or (names and is_cut) or (row.own_route and not knows_pages):
            continue
        meaning, advice = filled(row.meaning, names) or str(bypass), filled(row.advice, names)
        if edits := list(row.edits(names)):
            return offer(config, route, meaning, advice, edits, filled(row.gives_up, names))
        return Advice(meaning, advice)
    found = about_visitor(config, route, bypass, site, is_constant)
    return found or Advice(str(bypass), bypass.reason.advice or None)


def _kind_of(route: Route | None, site: SiteFacts) -> RouteKind:
    if route and route.record:
        return "recorded"
    return "no-log" if site.has_no_log else "declared"
