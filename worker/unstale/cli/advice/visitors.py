"""Advice about a visitor's cookie, header or click id, by its name and by the site's use of it."""

import re
from collections.abc import Iterable

from unstale.cli.advice.edits import Edit
from unstale.cli.advice.offer import Advice, offer
from unstale.cli.site_facts import SiteFacts
from unstale.config import Map, Route
from unstale.config.load import DEFAULTS
from unstale.reader.headers import PERSONAL, is_ignored
from unstale.reader.target import wildcards
from unstale.reasons import Bypass, Reason
from unstale.store.traffic import MAX_NAME

# Visitors choose these names. One that has a wildcard, or that was cut short, must not go into a map.
_PLAIN_NAME = re.compile(rf"\w[\w.-]{{0,{MAX_NAME - 2}}}", re.ASCII)
_SESSION = re.compile(
    r"sess|auth|token|jwt|[cx]srf|log+(ed|in|on)|sign.?in|user|member|account|customer|identity|remember|admin"
    r"|secret|saml|oidc|cart|basket|preview|(sid|sso|pass|key)(?![a-z])|^__(host|secure)-|^_*(u?id|[stu])$",
    re.I,
)
_PREFERENCE = re.compile(r"theme|lang|locale|currency|consent|scheme|dark|time.?zone", re.I)
# Scripts send these to get another response, so a site reads them even if no render has shown it yet.
_ASKS_FOR_MORE = wildcards(
    ("cookie", "origin", "rsc", "next-*", "hx-*", "turbo-*", "x-inertia*", "x-requested-with")
)
# Load balancers and tracers give these a new value for each request.
_REQUEST_ID = re.compile(r"request-(id|start)$|correlation-id$|trace|^(cf-ray|b3|x-b3-.*|x-amz-cf-id)$")
_KNOWN_CAUSES = {
    "?_rsc": "Next.js's router fetches pages by URLs of its own, whose first request goes to the site",
    "cookie": "Each value of vary_cookies gets a copy of its own, whose first request goes to the site",
}


def about_visitor(
    config: Map, route: Route | None, bypass: Bypass, site: SiteFacts, is_constant: bool
) -> Advice | None:
    """None if the reason is of another kind."""
    reason, detail = bypass
    if reason is Reason.SET_COOKIE and route and _may_join_key(route, detail, site):
        return _offer_copies(config, route, str(bypass), "If every render sets the same value", detail)
    if reason is Reason.COOKIE and route and _PLAIN_NAME.fullmatch(detail):
        return _about_cookie(config, route, detail, site)
    if reason is Reason.COOKIE:
        return Advice(str(bypass))
    if reason is Reason.NEW_URL and route:
        return _about_new_url(config, route, detail, site, is_constant)
    if reason is Reason.QUERY:
        return _about_query(config, detail, site)
    return None


def may_be_ignored(config: Map, route: Route, header: str) -> bool:
    """Whether we may suggest the header for ignore_headers, given pages that it does not change."""
    if not _PLAIN_NAME.fullmatch(header) or _ASKS_FOR_MORE.fullmatch(header):
        return False
    return header not in route.vary and not is_ignored(config, header)


def offer_to_ignore(config: Map, meaning: str, condition: str, headers: Iterable[str]) -> Advice:
    edit = Edit("top", "ignore_headers", tuple(headers))
    gives_up = "A page that does differ by such a header, now or later, is the same for everyone"
    return offer(config, None, meaning, condition, [edit], gives_up)


def _about_cookie(config: Map, route: Route, name: str, site: SiteFacts) -> Advice:
    if name in site.guest_cookies and not _may_join_key(route, name, site):
        return Advice(
            f"The site gives guests the cookie {name}, and from then on they get the site's own answer",
            "Set it only once a visitor signs in or fills a basket, or look it up on fewer pages",
        )
    if _SESSION.search(name):
        meaning = (
            f"The cookie {name} looks like a session's, so its holders rightly get the site's own answer"
        )
        return Advice(meaning, "To see the cache as others do, use a private window")
    if name in route.vary_cookies:
        return Advice(f"The cookie {name} came twice, or before the route had it in vary_cookies")
    if name in site.used_names:
        meaning = f"The site uses the cookie {name}, so its holders get the site's own answer"
        if _may_join_key(route, name, site):
            return _offer_copies(config, route, meaning, "If it has few values", name)
        return Advice(meaning, "Set it for fewer visitors, or look it up on fewer pages")
    if wildcards(config.ignore_cookies).fullmatch(name):
        return Advice(f"The cookie {name} was not ignored then", "It is now, by readers that have this map")
    return offer(
        config,
        route,
        f"Nothing shows whether the page depends on the cookie {name}",
        "If only scripts use it, and it signs no one in",
        [Edit("top", "ignore_cookies", (name,))],
        "Should the server read it after all, its holders get the page for those who have none",
    )


def _may_join_key(route: Route, cookie: str, site: SiteFacts) -> bool:
    if not _PLAIN_NAME.fullmatch(cookie) or _SESSION.search(cookie) or cookie in route.vary_cookies:
        return False
    return bool(_PREFERENCE.search(cookie)) or cookie in site.steady_cookies


def _offer_copies(config: Map, route: Route, meaning: str, condition: str, cookie: str) -> Advice:
    edit = Edit("route", "vary_cookies", (cookie,))
    return offer(
        config, route, meaning, condition, [edit], "Each value of the cookie gets a copy of each page"
    )


def _about_new_url(config: Map, route: Route, cause: str, site: SiteFacts, is_constant: bool) -> Advice:
    if not cause or cause in _KNOWN_CAUSES:
        return Advice(_KNOWN_CAUSES.get(cause, Reason.NEW_URL.meaning))
    if cause.startswith("?"):
        # No line: nothing here can tell `?page=2`, which makes another page, from a click's id.
        return Advice(
            f"Each value of the parameter {cause[1:]} makes a new URL, whose first request goes to the site",
            "If it never changes the page, add it to ignore_query",
        )
    headers = cause.split(", ")
    if len(cause) >= MAX_NAME:
        headers[-1] = "…"  # the list was cut short
    return _about_keyed_headers(config, route, headers, site, is_constant)


def _about_keyed_headers(
    config: Map, route: Route, headers: list[str], site: SiteFacts, is_constant: bool
) -> Advice:
    # Leave out the headers that every browser sends. Those get stored copies, which splits.py can compare.
    unusual = [
        name for name in headers if may_be_ignored(config, route, name) and not PERSONAL.fullmatch(name)
    ]

    always_new = [name for name in unusual if _REQUEST_ID.search(name)]
    if not always_new and is_constant and len(unusual) == 1:
        always_new = unusual
    if always_new:
        return offer_to_ignore(
            config,
            f"The key holds {', '.join(always_new)}, which seems to have a new value on each request,"
            " so no page is ever stored or found",
            "If the site only logs it, and does not name it in Vary",
            always_new,
        )

    listed = ", ".join(headers)
    meaning = f"Each value of {listed} gets a copy of its own, whose first request goes to the site"
    if unused := [name for name in unusual if name not in site.used_names]:
        return offer_to_ignore(config, meaning, f"If the site never reads {', '.join(unused)}", unused)
    if site.has_no_log and any(map(PERSONAL.fullmatch, headers)):
        return Advice(meaning, "With no agent, only ignore_headers can say that a header changes no page")
    return Advice(meaning)


def _about_query(config: Map, parameter: str, site: SiteFacts) -> Advice:
    named = f"the parameter {parameter}" if parameter else "a parameter of ignore_query"
    if not site.has_no_log:
        return Advice(
            f"The page reads {named}, or the query as a whole, so those who carry it go to the site",
            "Have the page look up only the parameters that it needs, and leave click ids to scripts",
        )
    if config.sets_ignore_query:
        return Advice(
            f"A redirect may pass on {named}, so those who carry it get the site's own answer."
            " Or the reader's map lacked ignore_query then"
        )
    return offer(
        config,
        None,
        f"With no agent, nothing shows whether the page depends on {named}",
        "If only scripts read click ids",
        [Edit("top", "ignore_query", (DEFAULTS,))],
        "The server no longer sees utm_source, gclid and their kin",
    )
