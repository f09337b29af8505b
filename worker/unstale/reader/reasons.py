"""Each reason for not caching, as Cache-Status and the metrics name it: what it means, and what to do."""

ADVICE = {
    # The request
    "method": ("Only GET and HEAD are cached", ""),
    "no-route": ("No route of the map matches the path", "Add a route for it"),
    "ambiguous-url": ("Frameworks differ on how they read this URL", "Link to a plainer spelling"),
    "url-too-long": (
        "The URL is too long, or has too many parameters",
        "Add those that no page shows to ignore_query",
    ),
    "secret-in-url": (
        "A query parameter is named like a secret",
        "If it is none, name it in the route's `query`",
    ),
    "bad-host": (
        "The host is missing or malformed, or forwarded headers disagree",
        "Have the proxy in front overwrite them",
    ),
    "untrusted-proxy": (
        "Forwarded headers came from an unknown address",
        "Add that address to trusted_proxies",
    ),
    "authorization": ("The request has an Authorization header", ""),
    "header": (
        "A request header may be a credential",
        "Remove it in front of the cache, or add it to the route's `vary`",
    ),
    "cookie": (
        "The request has a cookie that may change the page",
        "Add it to ignore_cookies if it does not, or else to the route's vary_cookies",
    ),
    "identity": (
        "The server or an outer middleware attached something to the request",
        "Put CacheMiddleware outermost",
    ),
    "variant-too-long": (
        "The headers and cookies that the page varies on are too long",
        "Vary on shorter ones",
    ),
    "range": ("The request is for a part of the page", ""),
    "precondition": ("The request has a precondition that only the site can judge", ""),
    "upgrade": ("The request asks for another protocol", ""),
    "request-body": ("The request has a body", ""),
    "stream": ("It is an event stream", ""),
    # The response
    "status": ("Only 200, 301, 308, 404 and 410 are stored", ""),
    "error": ("The site failed", "See its log. It is asked with no cookies and few headers"),
    "set-cookie": (
        "The response sets a cookie",
        "Start sessions and issue CSRF tokens only on pages that need them",
    ),
    "cache-control": (
        "The response forbids shared caching, or is stale at once",
        "Remove that header if the page is the same for everyone",
    ),
    "vary": ("The response varies on something that no two visitors share", "Name fewer headers in Vary"),
    "encoded": ("The site compressed the response unasked", "Have it respect Accept-Encoding"),
    "redirect": ("The redirect leads back to its own URL, or would lose click ids", ""),
    "too-large": ("The body is over the size limit", "Serve it from a file server"),
    "too-slow": ("The render, or its stream, went on for too long", ""),
    "unframed": (
        "Nothing marks the end of the body, so a crash would pass for it",
        "Have the site send Content-Length or chunks",
    ),
    "recorded": (
        "The route has record = true, which needs the middleware",
        "List the route's `reads` instead",
    ),
    # Recording
    "learning": (
        "It ran a statement that was new to the worker",
        "The next render is stored. If not, see whether `unstale status` shows the most statements allowed",
    ),
    "forgotten": (
        "The render read what the route's queries do not",
        "Add it to `reads`, or to [record] ignore if no page shows it, or set record = true",
    ),
    "no-sql": (
        "The render ran no SQL that could be recorded",
        "If it reads nothing, give it a route with reads = []",
    ),
    "untracked-sql": (
        "The render ran SQL that cannot be tracked",
        "Change that, or list the route's `reads`",
    ),
    "unhooked-driver": (
        "The site uses a database driver that cannot be recorded",
        "Use psycopg or asyncpg, or psycopg2 under Django or SQLAlchemy, or list the route's `reads`",
    ),
    "writes": (
        "The render wrote to the database",
        "If it always does, and no page shows what it writes, add that to [record] ignore",
    ),
    "other-database": (
        "The render read a database that the worker does not watch",
        "List the route's `reads`",
    ),
    "replica": ("The render read a replica, which may lag", "Name it in the map's `replicas`"),
    "search-path": (
        "The site and the worker may mean different tables by one name",
        "Give them the same search_path, or list the route's `reads`",
    ),
    "old-snapshot": (
        "The render read from a transaction that began before it",
        "End transactions with their requests",
    ),
    "old-session": (
        "The render used a SQLAlchemy session that held objects from before it",
        "Use one session for each request",
    ),
    # Stored, but only briefly
    "clock": (
        "The render put a time near the present into a query",
        'Compare with the database\'s now() instead, or give the route accept = ["now"]',
    ),
    "framework-cache": (
        "The render took something from the framework's cache",
        "If the site works it out again when it is missing, add the key's prefix to [record] recompute",
    ),
    "unchecked": (
        "The render could not be checked against the route's queries in time",
        "See `unstale status`",
    ),
    # The cache
    "overtaken": (
        "Its data changed during the render",
        "If that is always so, the page may write to a table that it reads",
    ),
    "busy": ("Another reader is rendering it", ""),
    "stored": ("Another reader has just stored it", ""),
    "too-many-variants": ("The page has as many copies as it may", "Vary on fewer headers and cookies"),
    "unconfirmed": (
        "No worker has confirmed the cache lately",
        "Start `unstale run`, or see `unstale status`",
    ),
    "unknown-route": (
        "The worker's map lacks this route, or defines it differently",
        "Restart the worker with this map",
    ),
    "untracked": (
        "The worker cannot see every change to what the route reads",
        "Run `unstale check`, then `unstale install`",
    ),
    "unavailable": ("Redis did not answer, or refused", "See `unstale status`"),
    "no-middleware": (
        "No CacheMiddleware on this Redis answered at `origin`",
        "Point `origin` at the site itself",
    ),
}

# A recorded page's first renders may bring new statements, or write what later ones only read.
SETTLING = ("learning", "writes")
