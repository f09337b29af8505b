"""A Django site whose query works on psycopg2, and is a syntax error on psycopg 3."""

import os
from urllib.parse import urlsplit

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

from unstale.wsgi import CacheMiddleware


def post(_request, slug):
    with connection.cursor() as cursor:
        cursor.execute("select title from posts where slug in %s", [(slug,)])
        return HttpResponse(cursor.fetchone()[0])


urlpatterns = [path("posts/<slug>", post)]
url = urlsplit(os.environ["DATABASE_URL"])
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
)
application = CacheMiddleware(get_wsgi_application())
