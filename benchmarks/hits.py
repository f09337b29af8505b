"""What a hit costs in the site's own process, with no HTTP server around it."""

import asyncio
import gzip
import time
from functools import partial
from io import BytesIO
from itertools import cycle
from random import Random
from unittest.mock import patch
from uuid import UUID

import psycopg
import redis.asyncio

from benchmarks.figures import Table
from benchmarks.lab import execute, wait_for
from benchmarks.ours import HOST, HTML, POST, Unstale
from unstale import asgi, wsgi
from unstale.reader import memory

BODY = Random(0).randbytes(15_000).hex().encode()
# We would store it compressed, and so move fewer bytes than the rivals do.
HEADERS = [*HTML, ("cache-control", "no-transform")]
# Chrome's, on following a link.
BROWSER = {
    "host": HOST,
    "connection": "keep-alive",
    "sec-ch-ua": '"Google Chrome";v="141", "Not?A_Brand";v="8", "Chromium";v="141"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Windows"',
    "upgrade-insecure-requests": "1",
    "user-agent": "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/141.0.0.0 Safari/537.36",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,"
    "*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    "sec-fetch-site": "same-origin",
    "sec-fetch-mode": "navigate",
    "sec-fetch-user": "?1",
    "sec-fetch-dest": "document",
    "referer": f"http://{HOST}/",
    "accept-encoding": "gzip, deflate, br, zstd",
    "accept-language": "en-GB,en-US;q=0.9,en;q=0.8",
    "priority": "u=0, i",
}
VISITORS = 5000  # more than anything in a reader remembers
FORMS = '[routes."/forms/{id:int}"]\nrecord = true\n'
_ENVIRON = {
    "REQUEST_METHOD": "GET",
    "SCRIPT_NAME": "",
    "QUERY_STRING": "",
    "SERVER_NAME": HOST,
    "SERVER_PORT": "80",
    "SERVER_PROTOCOL": "HTTP/1.1",
    "REMOTE_ADDR": "127.0.0.1",
    "wsgi.url_scheme": "http",
    "wsgi.input": BytesIO(),
    **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in BROWSER.items()},
}
_SCOPE = {
    "type": "http",
    "method": "GET",
    "scheme": "http",
    "path": "/posts/2",
    "raw_path": b"/posts/2",
    "query_string": b"",
    "client": ("127.0.0.1", 1),
}
_SCOPE_HEADERS = asgi.encode_headers(list(BROWSER.items()))


def cookies(visitor):
    """Those of a consent banner and of analytics, with this visitor's own values."""
    random = Random(visitor)
    client, consent = (
        f"{random.getrandbits(30)}.17{random.getrandbits(26)}",
        UUID(int=random.getrandbits(128)),
    )
    return (
        f"OptanonAlertBoxClosed=2025-10-01T09:30:00.000Z; OptanonConsent=isGpcEnabled=0&version=202409.1.0"
        f"&consentId={consent}&interactionCount=1&groups=C0001%3A1%2CC0002%3A1%2CC0004%3A1; "
        f"_ga=GA1.1.{client}; _ga_X1Y2Z3=GS2.1.s{client}$o3$g1$j60$l0$h0; _fbp=fb.1.{client}"
    )


def get(app, path="/posts/1", start_response=lambda *_: None, **environ):
    result = app({**_ENVIRON, "PATH_INFO": path, "RAW_URI": path, **environ}, start_response)
    body = b"".join(result)
    if hasattr(result, "close"):
        result.close()
    return body


def middleware(lab):
    from benchmarks.django_sites import make_sites

    blog, renders, requests = Unstale(lab, lab.database(1000), POST + FORMS), [], lab.size(2000)
    cache_page, form_site = make_sites(blog.url, blog.redis.url, BODY)
    jars = cycle([cookies(visitor) for visitor in range(VISITORS)])
    conn = lab.enter_context(psycopg.connect(blog.url, autocommit=True))
    runner = lab.enter_context(asyncio.Runner())
    async_redis = redis.asyncio.from_url(blog.redis.url)
    lab.callback(lambda: runner.run(async_redis.aclose()))

    def wsgi_site(_environ, start_response):
        renders.append(1)
        start_response("200 OK", HEADERS)
        return [BODY]

    async def asgi_site(_scope, _receive, send):
        renders.append(1)
        await send({"type": "http.response.start", "status": 200, "headers": asgi.encode_headers(HEADERS)})
        await send({"type": "http.response.body", "body": BODY})

    settings = {"config": blog.config, "redis_url": blog.redis.url}
    asgi_app = asgi.CacheMiddleware(asgi_site, **settings)

    async def asgi_get():
        sent = []

        async def send(message):
            sent.append(message)

        await asgi_app({**_SCOPE, "headers": [*_SCOPE_HEADERS, (b"cookie", next(jars).encode())]}, None, send)
        return sent[-1]["body"]

    def wsgi_get(app):
        return get(app, HTTP_COOKIE=next(jars))

    def keyed_on_read(query):
        key = repr(conn.execute(query, prepare=True).fetchall())
        return blog.redis.get(key) or (blog.redis.set(key, BODY) and BODY)

    def blocking(request):
        began = time.perf_counter()
        for _ in range(requests):
            body = request()
        assert body == BODY
        return (time.perf_counter() - began) / requests * 1e6

    async def awaiting(request):
        began = time.perf_counter()
        for _ in range(requests):
            body = await request()
        assert body == BODY
        return (time.perf_counter() - began) / requests * 1e6

    with patch.object(memory, "MAX_HOT_BYTES", 0):
        forgetful = wsgi.CacheMiddleware(wsgi_site, **settings)
    stamps = "select id, updated_at from posts"
    requests_by = {
        "unstale, WSGI": partial(wsgi_get, wsgi.CacheMiddleware(wsgi_site, **settings)),
        "unstale, WSGI, not hot": partial(wsgi_get, forgetful),
        "bare GET": partial(blog.redis.get, "page"),
        "key on read, one post": partial(keyed_on_read, f"{stamps} where id = 1"),
        "key on read, latest ten": partial(keyed_on_read, f"{stamps} order by published_at desc limit 10"),
        "cache_page": partial(wsgi_get, cache_page),
    }
    contenders = {name: partial(blocking, request) for name, request in requests_by.items()} | {
        "unstale, ASGI": lambda: runner.run(awaiting(asgi_get)),
        "bare GET, asyncio": lambda: runner.run(awaiting(partial(async_redis.get, "page"))),
    }
    blog.redis.set("page", BODY)
    with blog.running():
        lab.rounds(1, contenders)
        renders.clear()
        samples = lab.rounds(7, contenders)
    yield (
        Table("Microseconds for a 30 kB hit", samples)
        .ratio("unstale, WSGI", "bare GET", most=1.25)
        .ratio("unstale, ASGI", "bare GET, asyncio", most=1.25)
        .ratio("unstale, WSGI, not hot", "bare GET")
        .ratio("unstale, WSGI", "key on read, one post", most=1)
        .ratio("unstale, WSGI", "key on read, latest ten", most=1)
        .ratio("unstale, WSGI", "cache_page", most=1)
    )

    # With the worker stopped, all that Redis hears is ours. A reader reaches SQL only by a render.
    blog.redis.config_resetstat()
    contenders["unstale, WSGI"]()
    contenders["unstale, ASGI"]()
    trips = blog.redis.info()["total_reads_processed"] - 1
    counts = {"round trips to Redis": [trips / requests / 2], "renders": [len(renders)]}
    # Beside the hits, each reader reports its counts once a second.
    yield (
        Table("For each of our hits", counts)
        .limit("round trips to Redis", most=1.01)
        .limit("renders", most=0)
    )
    yield _form(lab, blog, form_site, wsgi.CacheMiddleware(form_site, **settings))


def _form(lab, blog, site, cached):
    """Every other visitor has a CSRF cookie already."""
    random = Random(0)
    words = [random.randbytes(random.randint(1, 4)).hex() for _ in range(2000)]
    text = "\n\n".join(" ".join(random.choices(words, k=100)) for _ in range(15))
    execute(
        blog.url,
        f"update posts set body = '{text}' where id = 1",
        "insert into comments (post_id, body) select 1, repeat('Good. ', n) from generate_series(1, 10) n",
    )
    jars = cycle(
        [cookies(n) + f"; csrftoken={random.randbytes(16).hex()}" * (n % 2) for n in range(VISITORS)]
    )

    def is_hit():
        headers = {}
        get(cached, "/forms/1", lambda _, given, *__: headers.update(given), HTTP_COOKIE=next(jars))
        return headers["cache-status"] == "unstale; hit"

    def timed(app, requests, decode):
        began = time.perf_counter()
        for _ in range(requests):
            body = get(app, "/forms/1", HTTP_COOKIE=next(jars))
        took = time.perf_counter() - began
        assert b"csrfmiddlewaretoken" in decode(body)
        return took / requests * 1e6

    contenders = {
        "unstale": partial(timed, cached, lab.size(2000), gzip.decompress),
        "render": partial(timed, site, lab.size(100), bytes),
    }
    with blog.running():
        wait_for(is_hit)
        lab.rounds(1, contenders)
        samples = lab.rounds(7, contenders)
    title = f"Microseconds for a {len(get(site, '/forms/1')) / 1000:.0f} kB Django page with a CSRF token"
    return Table(title, samples).ratio("unstale", "render", most=0.05)
