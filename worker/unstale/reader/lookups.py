"""What a render read of its request. That decides what its key must hold, and whom its page suits."""

from typing import NamedTuple

from unstale import frameworks
from unstale.config import Map
from unstale.reader.headers import NEVER_KEYED, UNUSUAL
from unstale.reader.key import ALWAYS_KEYED
from unstale.reader.messages import Headers, field, members
from unstale.recording.log import ALL, RenderLog

CONSENT = "(consent)"  # among the cookies: those of consent banners, though ignore_cookies lists them
# Among the parameters: the render had no log of them, so all count as read unless the map sets ignore_query.
# This is not ALL, because a URL's history outlasts a change of the map.
UNWATCHED = "(unwatched)"
MAX_LENGTH = 4000  # characters, of all the names together

Names = frozenset[str]


class Lookups(NamedTuple):
    """The names that a render looked up, whether or not the request had them. ALL means that it read all."""

    headers: Names = frozenset()  # may hold UNUSUAL, and the names of frameworks' reductions
    vary: Names = frozenset()  # those in the response's Vary, which count even if the map ignores them
    cookies: Names = frozenset()  # may hold CONSENT
    parameters: Names = frozenset()  # of the query. May hold UNWATCHED

    def union(self, other: "Lookups") -> "Lookups":
        return Lookups(*(ours | theirs for ours, theirs in zip(self, other, strict=True)))

    @property
    def is_too_long(self) -> bool:
        return sum(len(name.encode(errors="replace")) + 3 for names in self for name in names) > MAX_LENGTH


NO_LOOKUPS = Lookups()


def presumed_lookups(config: Map) -> Lookups:
    """With no render log, a site may have read anything. Only the map can say that it has not."""
    everything = frozenset({ALL})
    parameters = frozenset() if config.sets_ignore_query else frozenset({UNWATCHED})
    return Lookups(headers=everything, cookies=everything, parameters=parameters)


def read_lookups(config: Map, log: RenderLog | None, status: int, response: Headers) -> Lookups:
    """What a render has looked up, from its log so far and from the head of its response."""
    log = log or RenderLog(began=0)  # an empty log, in which nothing was watched
    presumed = presumed_lookups(config)
    vary = set(members(field(response, "vary")))

    headers = set(presumed.headers if log.headers is None else log.headers)
    if log.by_agent:  # an agent need not watch the headers that browsers seldom send
        headers.add(UNUSUAL)

    cookies = set(presumed.cookies if log.cookies is None else log.cookies)
    if log.cookies is None and "cookie" in vary:
        cookies.add(CONSENT)

    parameters = set(presumed.parameters if log.parameters is None else log.parameters)
    if log.parameters is None and status in (301, 308):  # a redirect usually passes the query on
        parameters.add(ALL)

    headers, vary = frameworks.reduced_lookups(log.framework, headers, vary)
    return Lookups(
        headers=frozenset(headers - ALWAYS_KEYED - NEVER_KEYED),
        vary=frozenset(vary - ALWAYS_KEYED),
        cookies=frozenset(cookies),
        parameters=frozenset(parameters),
    )
