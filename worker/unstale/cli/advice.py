"""What to tell someone about one reason for going to the site, and the line for their map if one is safe."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.text import Text

from unstale.cli.common import console, say
from unstale.cli.site_facts import SiteFacts
from unstale.config import Map, Route
from unstale.config.cookies import IGNORED_COOKIES
from unstale.reader.headers import PERSONAL, is_ignored
from unstale.reader.target import wildcards
from unstale.reasons import Bypass, Reason
from unstale.store.inbox import printable
from unstale.store.traffic import MAX_NAME

# Visitors choose names. One with a wildcard in it, or one that was cut short, must not reach a map.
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


@dataclass
class Advice:
    meaning: str
    advice: str | None = None
    line: str | None = None  # to put in the map, if what `advice` says of the site is so


def advise(
    config: Map, route: Route | None, bypass: Bypass, site: SiteFacts, *, is_constant: bool = False
) -> Advice:
    """`is_constant` says that nearly all of the route's requests meet this very bypass."""
    reason, detail = bypass.reason, printable(bypass.detail)
    if reason is Reason.COOKIE and route and _PLAIN_NAME.fullmatch(detail):
        return _about_cookie(config, route, detail, detail in site.used_names)
    if reason is Reason.COOKIE:
        return Advice(printable(str(bypass)))
    if reason is Reason.NEW_URL and route:
        return _about_new_url(config, route, detail, site, is_constant)
    if reason is Reason.QUERY:
        return _about_query(config, detail, site)
    if reason is Reason.ADDRESS and route and detail:
        return _about_not_found(route, detail, site)
    return Advice(printable(str(bypass)), reason.advice or None)


def may_be_ignored(config: Map, route: Route, header: str) -> bool:
    """False if it has no place in ignore_headers, whatever the site's pages show."""
    if not _PLAIN_NAME.fullmatch(header) or _ASKS_FOR_MORE.fullmatch(header):
        return False
    return header not in route.vary and not is_ignored(config, header)


def ignore_headers_line(config: Map, headers: Iterable[str]) -> str:
    return f"ignore_headers = {_toml([*config.ignore_headers, *headers])}"


def show_advice(found: Advice) -> None:
    """What follows its meaning."""
    if found.advice:
        say(found.advice + (":" if found.line else "."), "  ")
    if found.line:
        console.print(Text(f"      {found.line}", "cyan"))


def _about_cookie(config: Map, route: Route, name: str, used: bool) -> Advice:
    if _SESSION.search(name):
        meaning = (
            f"The cookie {name} looks like a session's, so its holders rightly get the site's own answer"
        )
        return Advice(meaning, "To see the cache as others do, use a private window")
    if name in route.vary_cookies:
        return Advice(f"The cookie {name} came twice, or before the route had it in vary_cookies")
    if used and _PREFERENCE.search(name):
        return Advice(
            f"The site uses the cookie {name}, so its holders get the site's own answer",
            f"If it has few values, keep a copy for each. Under [routes.{_toml(route.pattern.text)}]",
            f"vary_cookies = {_toml([*route.vary_cookies, name])}",
        )
    if used:
        return Advice(
            f"The site uses the cookie {name}, so its holders get the site's own answer",
            "Set it for fewer visitors, or look it up on fewer pages",
        )
    if wildcards(config.ignore_cookies).fullmatch(name):
        return Advice(f"The cookie {name} was not ignored then", "It is now, by readers that have this map")
    ignored = list(config.ignore_cookies)
    if set(ignored) >= set(IGNORED_COOKIES):
        ignored = ["...", *(pattern for pattern in ignored if pattern not in IGNORED_COOKIES)]
    return Advice(
        f"Nothing shows whether the page depends on the cookie {name}",
        "If only scripts use it, and it signs no one in, put this at the top of the map",
        f"ignore_cookies = {_toml([*ignored, name])}",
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
    # Those that every browser sends do get copies, so splits.py has better evidence about them.
    unusual = [
        name for name in headers if may_be_ignored(config, route, name) and not PERSONAL.fullmatch(name)
    ]

    always_new = [name for name in unusual if _REQUEST_ID.search(name)]
    if not always_new and is_constant and len(unusual) == 1:
        always_new = unusual
    if always_new:
        return Advice(
            f"The key holds {', '.join(always_new)}, which seems to have a new value on each request,"
            " so no page is ever stored or found",
            "If the site only logs it, and does not name it in Vary, put this at the top of the map",
            ignore_headers_line(config, always_new),
        )

    listed = ", ".join(headers)
    found = Advice(f"Each value of {listed} gets a copy of its own, whose first request goes to the site")
    if unused := [name for name in unusual if name not in site.used_names]:
        found.advice = f"If the site never reads {', '.join(unused)}, put this at the top of the map"
        found.line = ignore_headers_line(config, unused)
    elif site.has_no_log and any(map(PERSONAL.fullmatch, headers)):
        found.advice = "With no agent, only ignore_headers can say that a header changes no page"
    return found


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
    return Advice(
        f"With no agent, nothing shows whether the page depends on {named}",
        "If only scripts read click ids, put this at the top of the map",
        'ignore_query = ["..."]',
    )


def _about_not_found(route: Route, status: str, site: SiteFacts) -> Advice:
    why = "With no agent" if site.has_no_log else "With no log of the headers that it read"
    return Advice(
        f"The site answered {status}. {why}, that may be how it hides a page from some addresses",
        f"If it answers every address alike, store these too. Under [routes.{_toml(route.pattern.text)}]",
        f"accept = {_toml(sorted({*route.accept, 'address'}))}",
    )


def _toml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
