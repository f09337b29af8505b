"""A Django site in a process of its own. It answers each path on its input with a line of JSON."""

import asyncio
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import urlsplit

import httpx
import sentry_sdk

driver, interface = sys.argv[1:]
if driver == "psycopg2":
    sys.modules["psycopg"] = None  # or Django would prefer it

from django.apps import apps  # noqa: E402
from django.conf import settings  # noqa: E402
from django.core.asgi import get_asgi_application  # noqa: E402
from django.core.cache import cache  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.template import Context, Engine  # noqa: E402
from django.urls import path  # noqa: E402

from unstale import asgi, wsgi  # noqa: E402


def title(slug):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("select title from posts where slug = %s and title not like '%%?'", [slug])
        return cursor.fetchone()[0]


def bare_cursor(slug):
    connection.ensure_connection()
    with connection.connection.cursor() as cursor:
        cursor.execute("select title from posts where slug = %s", [slug])
        return cursor.fetchone()[0]


def count(_slug):
    cache.add("visits", 0)
    return cache.incr("visits")


def template(slug):
    engine = Engine(libraries={"cache": "django.templatetags.cache"})
    source = "{% load cache %}{% cache 3600 title %}{{ title }}{% endcache %}"
    return engine.from_string(source).render(Context({"title": lambda: title(slug)}))


def cold_cache(_slug):
    cache.delete("cold")
    return cache.get("cold"), cache.set("cold", 1)


def reported(_slug):
    sentry_sdk.capture_message("seen")
    sentry_sdk.flush(30)
    return Sentry.events > 0


class Sentry(BaseHTTPRequestHandler):
    events = 0

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        Sentry.events += 1
        self.send_response(200)
        self.end_headers()


VIEWS = {
    "raw": title,
    "bare": bare_cursor,
    "count": count,
    "template": template,
    "cold": cold_cache,
    "sentry": reported,
    "site": lambda _: apps.get_model("sites.Site").objects.get_current().name,
    "cacheops": lambda _: apps.get_model("auth.Group").objects.get(id=1).name,
}


def page(_request, kind, slug, **_):
    text = VIEWS[kind](slug) if kind in VIEWS else cache.get_or_set(f"{kind}:{slug}", lambda: title(slug))
    return HttpResponse(f"{text} {title('three')}")


sentry = HTTPServer(("127.0.0.1", 0), Sentry)
Thread(target=sentry.serve_forever, daemon=True).start()
sentry_sdk.init(f"http://key@127.0.0.1:{sentry.server_port}/1", release="1", http_proxy="")
urlpatterns = [path("<kind>/<slug>", page), path("declared/<kind>/<slug>", page)]
url, redis_url = urlsplit(os.environ["DATABASE_URL"]), os.environ["REDIS_URL"]
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    ALLOWED_HOSTS=["*"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    INSTALLED_APPS=["cacheops", *(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sites"))],
    SITE_ID=1,
    CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": redis_url}},
    CACHEOPS={"auth.group": {"ops": "all", "timeout": 3600}},
    CACHEOPS_REDIS=redis_url,
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
)
with asyncio.Runner() as runner:
    if interface == "wsgi":
        connection.ensure_connection()  # before any hook
        get = httpx.Client(transport=httpx.WSGITransport(wsgi.CacheMiddleware(get_wsgi_application()))).get
    else:
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(asgi.CacheMiddleware(get_asgi_application()))
        )

        def get(url):
            return runner.run(client.get(url))

    for line in sys.stdin:
        response = get(line.strip())
        print(json.dumps([response.headers["cache-status"], response.text]), flush=True)
