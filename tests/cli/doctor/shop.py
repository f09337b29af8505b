"""A Django site with the habits that keep real ones out of the cache, often several on a page."""

import secrets
from pathlib import Path

import dj_database_url
import django
from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from unstale.wsgi import CacheMiddleware

settings.configure(
    SECRET_KEY="for tests",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": dj_database_url.config(conn_max_age=None)},
    TEMPLATES=[
        {"BACKEND": "django.template.backends.django.DjangoTemplates", "DIRS": [Path(__file__).parent]}
    ],
)
django.setup()


class Product(models.Model):
    name = models.TextField()
    views = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "products"


def menu():
    return cache.get_or_set("menu:1", lambda: cache.get_or_set("labels:1", labels))


def labels():
    with connection.cursor() as cursor:
        cursor.execute("select label from menu")
        return [label for (label,) in cursor.fetchall()]


def page(request, **context):
    request.headers.get("User-Agent")  # as for statistics
    return render(request, "shop.html", {"menu": menu(), **context})


def home(request):
    return page(request, products=Product.objects.order_by("id"))


def product(request, id):
    Product.objects.filter(id=id).update(views=models.F("views") + 1)
    return page(request, title=Product.objects.get(id=id).name, trace=secrets.token_hex(8) + "1")


def counted_by_beacon(request, id):
    return page(request, title=Product.objects.get(id=id).name)


@csrf_exempt
def seen(_request, id):
    Product.objects.filter(id=id).update(views=models.F("views") + 1)
    return HttpResponse(status=204)


def members(request):
    return page(request, title="Closed" if cache.get("closed") else "Open")


def greeting(request):
    response = page(request, title="Hallo" if "de" in request.headers.get("Accept-Language", "") else "Hello")
    response["Cache-Control"] = "no-store"
    response.set_cookie("edition", "north")
    return response


def about(_request):
    response = HttpResponse("About us")
    response.set_cookie("edition", "north")
    response["Cache-Control"] = "max-age=60"
    return response


def picks(request):
    return render(request, "shop.html", {"picks": Product.objects.order_by("?")})


def account(request):
    response = page(request, title=request.META["REMOTE_ADDR"] and "Sign in")
    response.write('<input type="password">')
    response.set_cookie("visitor", secrets.token_hex(8))
    response["Cache-Control"] = "private"
    return response


urlpatterns = [
    path("", home),
    path("products/<int:id>", product),
    path("beaconed/<int:id>", counted_by_beacon),
    path("seen/<int:id>", seen),
    *(path(view.__name__, view) for view in (members, greeting, about, picks, account)),
]
cache.set("closed", False, None)
application = CacheMiddleware(get_wsgi_application())
