"""A Django site in three languages, which a setting in its environment can close."""

import os

import dj_database_url
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

from unstale.wsgi import CacheMiddleware

settings.configure(
    SECRET_KEY="for tests",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["site.test"],
    DATABASES={"default": dj_database_url.config()},
    MIDDLEWARE=["django.middleware.locale.LocaleMiddleware", "django.middleware.common.CommonMiddleware"],
    LANGUAGES=[("de", "German"), ("en", "English"), ("fr", "French")],
    LANGUAGE_CODE="de",
)


def post(request, slug):
    if os.environ.get("CLOSED"):
        return HttpResponse("closed", status=403)
    with connection.cursor() as cursor:
        if slug == "counted":
            cursor.execute("insert into views default values")
        cursor.execute("select title from posts where slug = %s", [slug])
        (title,) = cursor.fetchone()
    return HttpResponse(f"{request.LANGUAGE_CODE}: {title}")


urlpatterns = [path("posts/<slug>", post)]
application = CacheMiddleware(get_wsgi_application())
