"""A Django site in a process of its own. It answers each path on its input with a line of JSON."""

import asyncio
import json
import os
import sys
from urllib.parse import urlsplit

import httpx

driver, interface = sys.argv[1:]
if driver == "psycopg2":
    sys.modules["psycopg"] = None  # or Django would prefer it

from django.conf import settings  # noqa: E402
from django.core.asgi import get_asgi_application  # noqa: E402
from django.core.cache import cache  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.urls import path  # noqa: E402

from unstale import asgi, wsgi  # noqa: E402


def title(slug):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("select title from posts where slug = %s and title not like '%%?'", [slug])
        return cursor.fetchone()[0]


def page(_request, kind, slug):
    if kind == "count":
        cache.add("visits", 0)
        text = cache.incr("visits")
    else:
        text = title(slug) if kind == "raw" else cache.get_or_set(f"{kind}:{slug}", lambda: title(slug))
    return HttpResponse(f"{text} {title('three')}")


urlpatterns = [path("<kind>/<slug>", page)]
url = urlsplit(os.environ["DATABASE_URL"])
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    ALLOWED_HOSTS=["*"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
)
with asyncio.Runner() as runner:
    if interface == "wsgi":
        connection.ensure_connection()  # before any hook, yet Django's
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
