"""Each reason for not caching, as Cache-Status and the metrics name it: what it means, and what to do."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple, Self

SKIP_SECONDS = 10.0  # how long a page that proved unstorable goes straight to the site
ERROR_SKIP_SECONDS = 1.0  # or one whose render failed


class Retry(Enum):
    """Whether asking again may get the page stored."""

    NEVER = auto()
    AT_ONCE = auto()  # this render has itself removed the obstacle
    LATER = auto()


class Reason(StrEnum):
    meaning: str
    advice: str
    retry: Retry

    def __new__(cls, name: str, meaning: str = "", advice: str = "", retry: Retry = Retry.NEVER) -> Self:
        reason = str.__new__(cls, name)
        reason._value_, reason.meaning, reason.advice, reason.retry = name, meaning, advice, retry
        return reason

    # fmt: off
    # The request
    METHOD = ("method", "Only GET and HEAD are cached")
    NO_ROUTE = ("no-route", "No route of the map matches the path", "Add a route for it")
    AMBIGUOUS_URL = ("ambiguous-url", "Frameworks differ on how they read this URL",
        "Link to a plainer spelling")
    URL_TOO_LONG = ("url-too-long", "The URL is too long, or has too many parameters",
        "Add those that no page shows to ignore_query")
    SECRET_IN_URL = ("secret-in-url", "A query parameter is named like a secret",
        "If it is none, name it in the route's `query`")
    BAD_HOST = ("bad-host", "The host is missing or malformed, or forwarded headers disagree",
        "Have the proxy in front overwrite them")
    UNTRUSTED_PROXY = ("untrusted-proxy", "Forwarded headers came from an unknown address",
        "Add that address to trusted_proxies")
    AUTHORIZATION = ("authorization", "The request has an Authorization header")
    HEADER = ("header", "A request header may be a credential",
        "Remove it in front of the cache, or add it to the route's `vary`")
    COOKIE = ("cookie", "The request has a cookie that may change the page",
        "Add it to ignore_cookies if it does not, or else to the route's vary_cookies")
    IDENTITY = ("identity", "The server or an outer middleware attached something to the request",
        "Put CacheMiddleware outermost")
    VARIANT_TOO_LONG = ("variant-too-long", "The headers and cookies that the page varies on are too long",
        "Vary on shorter ones")
    RANGE = ("range", "The request is for a part of the page")
    PRECONDITION = ("precondition", "The request has a precondition that only the site can judge")
    UPGRADE = ("upgrade", "The request asks for another protocol")
    REQUEST_BODY = ("request-body", "The request has a body")
    STREAM = ("stream", "It is an event stream")
    HEAD = ("head", "The page needs a spot check, and a HEAD cannot be one", "Ask with GET")
    SPOT_CHECK = ("spot-check", "It went to the site, so that the response could be compared with the page",
        "Ask again", Retry.AT_ONCE)

    # The response
    NONCE = ("nonce", "The response has a nonce in its Content-Security-Policy", "Use hashes instead")
    STATUS = ("status", "Only 200, 301, 308, 404 and 410 are stored")
    ERROR = ("error", "The site failed", "See its log. It is asked with no cookies and few headers",
        Retry.LATER)
    SET_COOKIE = ("set-cookie", "The response sets a cookie",
        "Start sessions and issue CSRF tokens only on pages that need them")
    CSRF = ("csrf", "The page holds a CSRF token that cannot be replaced with each visitor's own",
        "Write {% csrf_token %} unchanged and outside {% cache %}, with CSRF_USE_SESSIONS off")
    CACHE_CONTROL = ("cache-control", "The response forbids shared caching, or is stale at once",
        "An admin's or an account's pages rightly do."
        " Remove that header if the page is the same for everyone")
    VARY = ("vary", "The response varies on something that no two visitors share",
        "Name fewer headers in Vary")
    ENCODED = ("encoded", "The site compressed the response unasked", "Have it respect Accept-Encoding")
    REDIRECT = ("redirect", "The redirect leads back to its own URL, or would lose click ids")
    TOO_LARGE = ("too-large", "The body is over the size limit", "Serve it from a file server")
    TOO_SLOW = ("too-slow", "The render, or its stream, went on for too long")
    UNFRAMED = ("unframed", "Nothing marks the end of the body, so a crash would pass for it",
        "Have the site send Content-Length or chunks")
    NO_AGENT = ("no-agent", "The proxy needs a render log, and no agent in the site sent one",
        "Run the agent, with the proxy's and the worker's UNSTALE_AGENT_SECRET, or list the route's `reads`",
        Retry.LATER)

    # Recording
    LEARNING = ("learning", "It ran a statement that was new to the worker",
        "The next render is stored. If not, see whether `unstale status` shows the most statements allowed",
        Retry.AT_ONCE)
    FORGOTTEN = ("forgotten", "The render read what the route's queries do not",
        "Add it to `reads`, or to [record] ignore if no page shows it, or set record = true")
    NO_SQL = ("no-sql", "The render ran no SQL that could be recorded",
        "If it reads nothing, give it a route with reads = []")
    UNTRACKED_SQL = ("untracked-sql", "The render ran SQL that cannot be tracked",
        "Change that, or list the route's `reads`")
    UNHOOKED_DRIVER = ("unhooked-driver", "The site uses a database driver that cannot be recorded",
        "Use psycopg, psycopg2 or asyncpg (in Node, pg or postgres.js), or list the route's `reads`")
    WRITES = ("writes", "The render wrote to the database",
        "If it always does, and no page shows what it writes, add that to [record] ignore", Retry.AT_ONCE)
    OTHER_DATABASE = ("other-database", "The render read a database that the worker does not watch",
        "List the route's `reads`")
    REPLICA = ("replica", "The render read a replica, which may lag", "Name it in the map's `replicas`")
    SEARCH_PATH = ("search-path", "The site and the worker may mean different tables by one name",
        "Give them the same search_path, or list the route's `reads`")
    OLD_SNAPSHOT = ("old-snapshot", "The render read from a transaction that began before it",
        "End transactions with their requests")
    OLD_SESSION = ("old-session", "The render used a SQLAlchemy session that held objects from before it",
        "Use one session for each request")
    UNCOMMITTED = ("uncommitted", "The render could see a write that was not committed",
        "Commit before rendering")
    FROZEN_CLOCK = ("frozen-clock", "The render used now() in an older transaction, where it stands still",
        "End transactions with their requests, or render before one begins")
    ADDRESS = ("address", "The render used the client's address",
        'If the page is the same for every address, give the route accept = ["address"]')
    PRERENDERED = ("prerendered", "Next.js keeps the page, or its shell, in a cache of its own",
        'Have it rendered for each request: export const dynamic = "force-dynamic", with cacheComponents off')
    HOOK_FAILED = ("hook-failed", "A hook could not follow what a library did",
        "Upgrade unstale, and if that does not help, report the library and its version")

    # Stored, but only briefly
    SIGNED_URL = ("signed-url", "The page holds a link that is signed for a while",
        'Give the route a shorter `ttl` than the link lasts, and accept = ["unseen"]')
    CLOCK = ("clock", "The render put a time near the present into a query",
        'Compare with the database\'s now() instead, or give the route accept = ["now"]')
    FRAMEWORK_CACHE = ("framework-cache", "The render took something from the framework's cache",
        "If the site works it out again when it is missing, add the key's prefix to [record] recompute")
    IGNORED_TABLE = ("ignored-table", "The render read a table that is in [record] ignore",
        "Take it out of that list, and run `unstale install`."
        ' If the page may outlive what it read there, give the route accept = ["unseen"]')
    SERVICE = ("service", "The render read from another service or process",
        'If the page may outlive what it read there, give the route accept = ["unseen"]')
    FILE = ("file", "The render read a file that may change without a deploy",
        'If the page may outlive that file, give the route accept = ["unseen"]')
    SIGNATURE = ("signature", "The render made or checked a signature that expires",
        'If the page may outlive the signature, give the route accept = ["unseen"]')
    TIME_AHEAD = ("time-ahead", "The render read a time that lay ahead, so the page ends then")
    UNCHECKED = ("unchecked", "The render could not be checked against the route's queries in time",
        "See `unstale status`")

    # Found by spot checks
    MISSED_INPUT = ("missed-input",
        "A cached page differed from a fresh render and no commit explained it, so it has been replaced",
        'Look for a query that `reads` lacks, or an outside input. For a timestamp, accept = ["unseen"]')
    UNSTEADY = ("unsteady", "The page differs on every render, so it is kept only briefly",
        'If any one render will do for its whole ttl, give the route accept = ["unseen"]')
    REQUEST_MATTERS = ("request-matters",
        "The page depends on something in the request that no key can hold, so it is not stored",
        "Make it the same for every visitor, or leave it out of the map")
    NEEDLESS_CHECKS = ("needless-checks", "A header has cost many checks, and has never made a difference",
        "If the site never reads it, add it to ignore_headers")

    # The cache
    OVERTAKEN = ("overtaken", "Its data changed during the render",
        "If that is always so, the page may write to a table that it reads", Retry.LATER)
    BUSY = ("busy", "Another reader is rendering it", "", Retry.LATER)
    STORED = ("stored", "Another reader has just stored it")
    TOO_MANY_VARIANTS = ("too-many-variants", "The page has as many copies as it may",
        "Add the headers that the site never reads to ignore_headers, or vary on fewer cookies")
    UNCONFIRMED = ("unconfirmed", "No worker has confirmed the cache lately",
        "Start `unstale run`, or see `unstale status`", Retry.LATER)
    UNKNOWN_ROUTE = ("unknown-route", "The worker's map lacks this route, or defines it differently",
        "Restart the worker with this map")
    UNTRACKED = ("untracked", "The worker cannot see every change to what the route reads",
        "Run `unstale check`, then `unstale install`")
    UNAVAILABLE = ("unavailable", "Redis did not answer, or refused", "See `unstale status`", Retry.LATER)
    NO_MIDDLEWARE = ("no-middleware", "No CacheMiddleware on this Redis answered at `origin`",
        "Point `origin` at the site itself", Retry.LATER)
    # fmt: on


class Bypass(NamedTuple):
    """Why a page is not stored, or why a request goes to the site untouched."""

    reason: Reason
    detail: str = ""  # for the operator, never for the visitor
    seconds: float = 0  # how long requests for the page skip the cache

    def __str__(self) -> str:
        return f"{self.reason.meaning} ({self.detail})" if self.detail else self.reason.meaning

    def encode(self) -> str:
        return f"{self.reason} {self.detail}"

    @classmethod
    def decode(cls, text: str) -> Self:
        reason, _, detail = text.partition(" ")
        return cls(Reason(reason), detail)
