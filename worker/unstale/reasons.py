"""Each reason for not caching, as Cache-Status and the metrics name it, with all that follows from it."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import partial
from typing import NamedTuple, Self


class About(Enum):
    """What a reason tells of."""

    REQUEST = auto()  # this request, and not the next one for its URL
    VISITOR = auto()  # every request of this visitor's, and no one else's
    URL = auto()  # every request for the URL, whatever the site would answer
    PAGE = auto()  # the site answered properly, with something that no cache may keep
    SITE = auto()  # the site is in trouble, which says nothing of the page
    CACHE = auto()  # the page is as good as any, and the obstacle is ours


class Retry(Enum):
    """Whether asking again may get the page stored."""

    NEVER = auto()
    AT_ONCE = auto()  # this render has itself removed the obstacle
    LATER = auto()


@dataclass(frozen=True)
class _Properties:
    text: str
    meaning: str
    advice: str = ""  # for logs, and for commands where cli/advice/table.toml has no row that fits
    about: About = About.PAGE
    retry: Retry = Retry.NEVER
    # Seconds for which later requests for the key go straight to the site, with no wait for each other.
    hit_for_pass: float = 0
    counted_by_name: bool = False  # its detail is a name, never a visitor's value, so metrics may hold it
    momentary: bool = False  # `explain` is not told of it, since it may be over by then
    logged_once: bool = False  # it can keep a whole site uncached, so the reader's log names it
    # Recording lost track of what the render read. A recorded page is then not stored. One whose route has
    # `reads` is stored, with the short life.
    reads_cover_it: bool = False
    notice_seconds: float = 0  # how long `status` shows it, once a reader has told the worker
    notice_lists: bool = False  # its notices' details add up. Otherwise the latest example is kept


_request = partial(_Properties, about=About.REQUEST, momentary=True)
_visitor = partial(_Properties, about=About.VISITOR)
_url = partial(_Properties, about=About.URL)
_page = partial(_Properties, about=About.PAGE, hit_for_pass=10)
_site = partial(_Properties, about=About.SITE, hit_for_pass=1, retry=Retry.LATER)
_cache = partial(_Properties, about=About.CACHE)
_short_life = _page


class Reason(StrEnum):
    meaning: str
    advice: str
    about: About
    retry: Retry
    hit_for_pass: float
    counted_by_name: bool
    momentary: bool
    logged_once: bool
    reads_cover_it: bool
    notice_seconds: float
    notice_lists: bool

    def __new__(cls, properties: _Properties | str) -> Self:
        assert not isinstance(properties, str)  # `Reason("cookie")` finds a member, and never comes here
        reason = str.__new__(cls, properties.text)
        reason._value_ = properties.text
        vars(reason).update(vars(properties))
        return reason

    # fmt: off
    # The request
    METHOD = _request("method", "Only GET and HEAD are cached")
    SPECIAL_REQUEST = _request("special-request",
        "The request has a body, or asks for a range, a precondition or another protocol")
    HEAD = _request("head", "The URL is new to the cache, and a HEAD does not make it known", "Ask with GET")
    NEW_URL = _cache("new-url", "A URL's first request goes to the site, and the second stores its page",
        "Ask again", retry=Retry.AT_ONCE, counted_by_name=True)
    NO_ROUTE = _url("no-route", "No route of the map matches the path", "Add a route for it")
    AMBIGUOUS_URL = _url("ambiguous-url", "Frameworks differ on how they read this URL",
        "Link to a plainer spelling")
    URL_TOO_LONG = _url("url-too-long", "The URL is too long, or has too many parameters",
        "Add those that no page shows to ignore_query")
    SECRET_IN_URL = _url("secret-in-url", "A query parameter is named like a secret",
        "If it is none, name it in the route's `query`", counted_by_name=True)
    BAD_HOST = _visitor("bad-host", "The host is missing or malformed, or forwarded headers disagree",
        "Have the proxy in front overwrite them")
    UNTRUSTED_PROXY = _visitor("untrusted-proxy", "Forwarded headers came from an unknown address",
        "Add that address to trusted_proxies", logged_once=True)
    AUTHORIZATION = _visitor("authorization", "The request has an Authorization header")
    HEADER = _visitor("header", "A request header may be a credential, or is too long for a key",
        "Remove it in front of the cache, or add it to ignore_headers or to the route's `vary`",
        counted_by_name=True, logged_once=True)
    COOKIE = _visitor("cookie", "The request has a cookie that may change the page",
        "Add it to ignore_cookies if it does not, or else to the route's vary_cookies", counted_by_name=True)
    SESSION = _visitor("session", "The visitor's Rails session holds something that the page reads, such as a"
        " sign-in or a flash, or the site turns their browser away")
    QUERY = _visitor("query", "The URL has a parameter of ignore_query that may change the page",
        "With no agent, set ignore_query in the map. Otherwise have the page read only the parameters that"
        " it needs", counted_by_name=True)
    IDENTITY = _visitor("identity", "The server or an outer middleware attached something to the request",
        "Put CacheMiddleware outermost", counted_by_name=True, logged_once=True)

    # The response
    STATUS = _page("status", "Only 200, 301, 308, 404 and 410 are stored", counted_by_name=True)
    STREAM = _page("stream", "It is an event stream")
    NONCE = _page("nonce", "The page has a CSP nonce that cannot be replaced with each visitor's own",
        "Draw it in each render, under a middleware or an agent, and write it unescaped. Or use hashes")
    SET_COOKIE = _page("set-cookie", "The response sets a cookie",
        "Start sessions and issue CSRF tokens only on pages that need them."
        " If every render sets the same value, add the cookie to the route's vary_cookies",
        counted_by_name=True)
    CSRF = _page("csrf", "The page holds a CSRF token that cannot be replaced with each visitor's own",
        "Write {% csrf_token %} unchanged and outside {% cache %}, with CSRF_USE_SESSIONS off."
        " In Rails, write form_authenticity_token unchanged")
    CACHE_CONTROL = _page("cache-control", "The response forbids shared caching, or is stale at once",
        "An admin's or an account's pages rightly do."
        " Remove that header if the page is the same for everyone")
    VARY = _page("vary", "The page varies on something that no two visitors share, or on too much",
        "Name fewer headers in Vary", counted_by_name=True)
    ADDRESS = _page("address", "The page may depend on the client's address",
        'If it is the same for every address, give the route accept = ["address"]', counted_by_name=True)
    ENCODED = _page("encoded", "The site compressed the response unasked", "Have it respect Accept-Encoding")
    REDIRECT = _page("redirect", "The redirect leads back to its own URL")
    TOO_LARGE = _page("too-large", "The body is over the size limit", "Serve it from a file server")
    UNFRAMED = _page("unframed", "Nothing marks the end of the body, so a crash would pass for it",
        "Have the site send Content-Length or chunks")

    # The site
    ERROR = _site("error", "The site failed", "See its log. It is asked with no cookies and few headers")
    OUTAGE = _site("outage", "The site failed, so its last page was served past its life",
        "See the site's log", momentary=True)
    TOO_SLOW = _site("too-slow", "The render, or its stream, went on for too long",
        hit_for_pass=10, retry=Retry.NEVER)
    NO_AGENT = _site("no-agent", "The proxy needs a render log, and no agent in the site sent one",
        "Run the agent, with the proxy's and the worker's UNSTALE_AGENT_SECRET, or list the route's `reads`",
        notice_seconds=600)
    NO_ANSWER = _site("no-answer", "Nothing answered at `origin`",
        "Point `origin` at the site itself, as the worker can reach it")
    NO_MIDDLEWARE = _site("no-middleware", "No CacheMiddleware on this Redis answered at `origin`",
        "Point `origin` at the site itself, as the worker can reach it")

    # Recording
    LEARNING = _cache("learning", "It ran a statement that the worker does not follow yet",
        "The next render is stored. If not, see whether `unstale status` shows the most statements allowed",
        retry=Retry.AT_ONCE)
    FORGOTTEN = _page("forgotten", "The render read what the route's queries do not",
        "Add it to `reads`, or to [record] ignore if no page shows it, or set record = true",
        counted_by_name=True, notice_seconds=600, notice_lists=True)
    NO_SQL = _page("no-sql", "The render ran no SQL that could be recorded",
        "If it reads nothing, give it a route with reads = []")
    UNFOLLOWED = _page("unfollowed", "The render ran no SQL, and read from a service that is not followed",
        "If that is your own API, run an agent in it, and add its origin to UNSTALE_FOLLOW in the"
        " environment of the Node or Ruby site: see docs/apis.md. Otherwise list the route's `reads`")
    UNTRACKED_SQL = _page("untracked-sql", "The render ran SQL that cannot be tracked",
        "Change that, or list the route's `reads`", reads_cover_it=True)
    UNHOOKED_DRIVER = _page("unhooked-driver", "The site uses a database driver that cannot be recorded",
        "Use psycopg, psycopg2 or asyncpg (in Node, pg or postgres.js), or list the route's `reads`",
        reads_cover_it=True)
    WRITES = _page("writes", "The render wrote to the database",
        retry=Retry.AT_ONCE, hit_for_pass=0, counted_by_name=True)
    OTHER_DATABASE = _page("other-database", "The render read a database that the worker does not watch",
        "List the route's `reads`", reads_cover_it=True)
    REPLICA = _page("replica", "The render read a replica, which may lag", "Name it in the map's `replicas`")
    SEARCH_PATH = _page("search-path", "The site and the worker may mean different tables by one name",
        "Give them the same search_path, or list the route's `reads`", reads_cover_it=True)
    OLD_SNAPSHOT = _page("old-snapshot", "The render read from a transaction that began before it",
        "End transactions with their requests")
    OLD_SESSION = _page("old-session", "The render used an ORM's session that held objects from before it",
        "Use one SQLAlchemy session for each request", reads_cover_it=True)
    UNCOMMITTED = _page("uncommitted", "The render could see a write that was not committed",
        "Commit before rendering", hit_for_pass=0)
    FROZEN_CLOCK = _page("frozen-clock",
        "The render used now() in an older transaction, where it stands still",
        "End transactions with their requests, or render before one begins", hit_for_pass=0)
    PRERENDERED = _page("prerendered", "Next.js answered with its own copy, which was not renewed",
        "That is usual for an optimized image. For a page, supply the file or the API that it lacks",
        reads_cover_it=True)
    UNFIT_LIBRARY = _page("unfit-library", "A library's integration is off, or does not fit its version",
        "Only pages that use it lose by that. Use a version that fits, or see docs/integrations.md",
        reads_cover_it=True, notice_seconds=600, notice_lists=True)
    HOOK_FAILED = _page("hook-failed", "A hook could not follow what a library did",
        "Upgrade unstale, and if that does not help, report the library and its version")

    # Stored, but only briefly
    CLOCK = _short_life("clock",
        "The render put a time near the present into a query, or read the clock beside a row's time")
    RANDOM = _short_life("random", "The render sorted rows by random()")
    FRAMEWORK_CACHE = _short_life("framework-cache",
        "The render took something from the framework's cache, or looked there for something that may come")
    IGNORED_TABLE = _short_life("ignored-table", "The render read a table in [record] no_trigger or ignore")
    SERVICE = _short_life("service", "The render read from another service or process")
    FILE = _short_life("file", "The render read or looked for a file that may change without a deploy")
    SIGNATURE = _short_life("signature", "The render made, checked or linked to a signature that expires",
        "That keeps it from being served expired. For a longer life, link to a view that signs and redirects")
    TIME_AHEAD = _short_life("time-ahead", "The render read a time that lay ahead, so the page ends then")
    UNCHECKED = _short_life("unchecked", "The render was not checked against the route's queries in time",
        "See `unstale status`")
    MISSED_INPUT = _short_life("missed-input",
        "A page differed from its last render and no commit explained it, so its life starts again",
        "See `unstale status`",
        notice_seconds=86_400)

    # The cache
    OVERTAKEN = _cache("overtaken", "Its data changed during the render",
        "If that is always so, the page may write to a table that it reads", retry=Retry.LATER)
    BUSY = _cache("busy", "Another reader is rendering it, or has just stored it",
        retry=Retry.LATER, momentary=True)
    UNCONFIRMED = _cache("unconfirmed", "No worker has confirmed the cache lately",
        "Start `unstale run`, or see `unstale status`", retry=Retry.LATER, momentary=True)
    UNKNOWN_ROUTE = _cache("unknown-route", "The worker's map lacks this route, or defines it differently",
        "Restart the worker with this map")
    EDGE_RULES = _cache("edge-rules", "The edge lacks this map's rules, so it is given no page to keep",
        "Load what `unstale edge` prints", notice_seconds=180)
    UNTRACKED = _cache("untracked", "The worker cannot see every change to what the route reads",
        "Run `unstale check`, then `unstale install`")
    UNAVAILABLE = _cache("unavailable", "Redis did not answer, or refused", "See `unstale status`",
        retry=Retry.LATER)
    # fmt: on


class Bypass(NamedTuple):
    """Why a request goes to the site, or why a response is not stored, or not for long."""

    reason: Reason
    detail: str = ""  # for the operator, never for the visitor

    def __str__(self) -> str:
        return f"{self.reason.meaning} ({self.detail})" if self.detail else self.reason.meaning

    def encode(self) -> str:
        return f"{self.reason} {self.detail}"

    @classmethod
    def decode(cls, text: str) -> Self:
        reason, _, detail = text.partition(" ")
        return cls(Reason(reason), detail)
