"""What to tell someone about one reason for going to the site, and the line for their map if one is safe."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich.text import Text

from unstale.cli.common import console, say
from unstale.config import Map, Route
from unstale.config.cookies import IGNORED_COOKIES
from unstale.reader.target import wildcards
from unstale.reasons import Bypass, Reason
from unstale.store.inbox import printable
from unstale.store.traffic import MAX_NAME

# Visitors choose names. One with a wildcard in it, or one that was cut short, must not reach a map.
_PLAIN_NAME = re.compile(rf"\w[\w.-]{{0,{MAX_NAME - 2}}}", re.ASCII)
_PERSONAL = re.compile(
    r"sess|auth|token|jwt|[cx]srf|log+(ed|in|on)|sign.?in|user|member|account|customer|identity|remember|admin"
    r"|secret|saml|oidc|cart|basket|preview|(sid|sso|pass|key)(?![a-z])|^__(host|secure)-|^_*(u?id|[stu])$",
    re.I,
)
_PREFERENCE = re.compile(r"theme|lang|locale|currency|consent|scheme|dark|time.?zone", re.I)
# Scripts send these to get another response, so a site reads them even if no render has shown it yet.
_ASKS_FOR_MORE = wildcards(
    ("cookie", "origin", "rsc", "next-*", "hx-*", "turbo-*", "x-inertia*", "x-requested-with")
)
_KNOWN_CAUSES = {
    "?_rsc": "Next.js's router fetches pages by URLs of its own, whose first request goes to the site",
    "cookie": "Each value of vary_cookies gets a copy of its own, whose first request goes to the site",
}


@dataclass
class Advice:
    meaning: str
    advice: str | None = None
    line: str | None = None  # to put in the map, if what `advice` says of the site is so


def advise(config: Map, route: Route | None, bypass: Bypass, site_names: Collection[str]) -> Advice:
    """`site_names` are the cookies and headers that the site is known to use."""
    reason, detail = bypass.reason, printable(bypass.detail)
    if reason is Reason.COOKIE and route and _PLAIN_NAME.fullmatch(detail):
        return _about_cookie(config, route, detail, detail in site_names)
    if reason is Reason.COOKIE:
        return Advice(printable(str(bypass)))
    if reason is Reason.NEW_URL and route:
        return _about_new_url(config, route, detail, site_names)
    return Advice(printable(str(bypass)), reason.advice or None)


def show_advice(found: Advice) -> None:
    """What follows its meaning."""
    if found.advice:
        say(found.advice + (":" if found.line else "."), "  ")
    if found.line:
        console.print(Text(f"      {found.line}", "cyan"))


def _about_cookie(config: Map, route: Route, name: str, used: bool) -> Advice:
    if _PERSONAL.search(name):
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


def _about_new_url(config: Map, route: Route, cause: str, site_names: Collection[str]) -> Advice:
    if not cause or cause in _KNOWN_CAUSES:
        return Advice(_KNOWN_CAUSES.get(cause, Reason.NEW_URL.meaning))
    if cause.startswith("?"):
        # No line: nothing here can tell `?page=2`, which makes another page, from a click's id.
        return Advice(
            f"Each value of the parameter {cause[1:]} makes a new URL, whose first request goes to the site",
            "If it never changes the page, add it to ignore_query",
        )
    meaning = f"Each value of {cause} gets a copy of its own, whose first request goes to the site"
    unused = [
        name
        for name in cause.split(", ")
        if len(cause) < MAX_NAME
        and _PLAIN_NAME.fullmatch(name)
        and not (name in site_names or name in route.vary or _ASKS_FOR_MORE.fullmatch(name))
        and not wildcards(config.ignore_headers).fullmatch(name)
    ]
    if not unused:
        return Advice(meaning)
    line = f"ignore_headers = {_toml([*config.ignore_headers, *unused])}"
    return Advice(meaning, "If the site never reads it, put this at the top of the map", line)


def _toml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
