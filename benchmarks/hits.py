"""What a hit costs in the site's own process, with no HTTP server around it."""

import asyncio
import time
from functools import partial
from io import BytesIO
from random import Random

import psycopg
import redis.asyncio

from benchmarks.figures import Table
from benchmarks.ours import HOST, HTML, Unstale
from unstale import asgi, wsgi

BODY = Random(0).randbytes(15_000).hex().encode()
# We would store it compressed, and so move fewer bytes than the rivals do.
HEADERS = [*HTML, ("cache-control", "no-transform")]
BROWSER = {
    "host": HOST,
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "accept-language": "en-GB,en;q=0.5",
    "accept-encoding": "gzip, deflate, br",
    "connection": "keep-alive",
}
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
    "headers": asgi.encode_headers(list(BROWSER.items())),
}


def get(app, path="/posts/1", **environ):
    result = app({**_ENVIRON, "PATH_INFO": path, "RAW_URI": path, **environ}, lambda *_: None)
    body = b"".join(result)
    if hasattr(result, "close"):
        result.close()
    return body


def middleware(lab):
    blog, renders, requests = Unstale(lab, lab.database(1000)), [], lab.size(2000)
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

        await asgi_app(dict(_SCOPE), None, send)
        return sent[-1]["body"]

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

    stamps = "select id, updated_at from posts"
    requests_by = {
        "unstale, WSGI": partial(get, wsgi.CacheMiddleware(wsgi_site, **settings)),
        "bare GET": partial(blog.redis.get, "page"),
        "key on read, one post": partial(keyed_on_read, f"{stamps} where id = 1"),
        "key on read, latest ten": partial(keyed_on_read, f"{stamps} order by published_at desc limit 10"),
        "cache_page": partial(get, _django(blog.redis.url, renders)),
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
        .ratio("unstale, WSGI", "bare GET", most=1.5)
        .ratio("unstale, ASGI", "bare GET, asyncio", most=1.5)
        .ratio("unstale, WSGI", "key on read, one post", most=1)
        .ratio("unstale, WSGI", "key on read, latest ten", most=1)
        .ratio("unstale, WSGI", "cache_page", most=1)
    )

    # With the worker stopped, all that Redis hears is ours. A reader reaches SQL only by a render.
    blog.redis.config_resetstat()
    contenders["unstale, WSGI"]()
    contenders["unstale, ASGI"]()
    commands = blog.redis.info()["total_commands_processed"] - 1
    counts = {"Redis commands": [commands / requests / 2], "renders": [len(renders)]}
    yield Table("For each of our hits", counts).limit("Redis commands", most=1).limit("renders", most=0)


def _django(redis_url, renders):
    """With no middleware at all, which is to its advantage."""
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path
    from django.views.decorators.cache import cache_page

    def post(_request, id):
        renders.append(1)
        return HttpResponse(BODY)

    cache = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": redis_url}
    settings.configure(ALLOWED_HOSTS=[HOST], CACHES={"default": cache})
    settings.ROOT_URLCONF = (path("posts/<int:id>", cache_page(3600)(post)),)
    return get_wsgi_application()
