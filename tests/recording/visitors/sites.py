"""The same pages in Django, Flask and FastAPI, each with its usual middleware, and with Sentry.

It runs in a process of its own, since Sentry patches every library. Run as a script, it serves each site
behind the cache, and prints the ports.
"""

import base64
import json
import logging
import os
import sys
from contextlib import ExitStack
from typing import Annotated

import django
import fastapi
import flask
import sentry_sdk
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.middleware.csrf import get_token, rotate_token
from django.middleware.locale import LocaleMiddleware
from django.template import engines
from django.test import override_settings
from django.urls import path
from django.utils.translation import get_language_from_request
from django.views.decorators.csrf import ensure_csrf_cookie
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import PlainTextResponse
from psycopg.conninfo import conninfo_to_dict
from sentry_sdk.transport import Transport
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Mount, Route
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from tests.harness import patient
from tests.reader.rig import AsgiServer, WsgiServer
from tests.recording.visitors.ways import answer
from unstale import asgi, wsgi


class Nowhere(Transport):
    def capture_envelope(self, envelope):
        envelope.serialize()


DATABASE = conninfo_to_dict(os.environ["DATABASE_URL"])
settings.configure(
    DEBUG=True,
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": "visitors", "OPTIONS": DATABASE}
    },
    LANGUAGE_CODE="en",
    LANGUAGES=[("en", "English"), ("fr", "French")],
    CSRF_COOKIE_HTTPONLY=True,
    CSRF_COOKIE_AGE=5000,
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "messages")],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.debug",
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
)
if os.environ.get("WITH_SENTRY"):
    sentry_sdk.init(
        "http://key@127.0.0.1/1", transport=Nowhere, traces_sample_rate=1, data_collection={"user_info": True}
    )
django.setup()
logging.getLogger("site").addHandler(logging.FileHandler(os.devnull))
logging.getLogger("site").propagate = False


def html(request, text):
    return engines["django"].from_string(text).render({}, request)


def django_way(request, kind, name):
    status, text = answer(kind, name, request, lambda: request.COOKIES, lambda: request.GET)
    return HttpResponse(text, status=status)


def with_header(request, name, value):
    return HttpResponse(html(request, "{% csrf_token %}"), headers={name: value})


def only_the_cookie(request):
    get_token(request)
    return HttpResponse("no token")


def rotated(request):
    first = get_token(request)
    rotate_token(request)
    return HttpResponse(f"{first} {get_token(request)}")


def twice(request, change):
    token = get_token(request)
    return HttpResponse(f"{token} {change(token)}")


def in_header(request):
    token = get_token(request)
    return HttpResponse(token, headers={"X-Token": token})


def counted(request):
    with connection.cursor() as cursor:
        cursor.execute("update posts set views = views + 1")
    greeting = "Hallo" if "de" in request.headers.get("Accept-Language", "") else "Hello"
    return HttpResponse(greeting + html(request, "{% csrf_token %}"))


def authored(request):
    with connection.cursor() as cursor:
        cursor.execute("select body from posts")
        return HttpResponse(cursor.fetchone()[0] + html(request, "{% csrf_token %}"))


@LocaleMiddleware
def translated(request):
    """An editor can have it show the header as it came."""
    with connection.cursor() as cursor:
        cursor.execute("select body = 'header' from posts")
        [plain] = cursor.fetchone()
    return HttpResponse(request.headers.get("Accept-Language") if plain else request.LANGUAGE_CODE)


def french_by_default(request):
    """As a site does that gives each tenant a language of its own."""
    with override_settings(LANGUAGE_CODE="fr"):
        return HttpResponse(get_language_from_request(request))


TEMPLATES = {
    "plain": "{{ user }} {{ request.path }} {% url 'page' 'plain' %} {{ request.get_host }}"
    "{% for note in messages %}{{ note }}{% endfor %}",
    "source": "{{ request.GET.utm_source }}",
    "url": "{{ request.build_absolute_uri }}",
    "full-path": "{{ request.get_full_path }}",
    "raw-query": "{{ request.META.QUERY_STRING }}",
    "next-page": "{% querystring page=2 %}" if django.VERSION >= (5, 1) else "?{{ request.GET.urlencode }}",
    "content-type": "{{ request.content_type }}",
    "theme": "{{ request.COOKIES.theme }}",
    "consent": "{{ request.COOKIES.CookieConsent }}",
    "raw-cookie": "{{ request.META.HTTP_COOKIE }}",
    "language": "{{ request.META.HTTP_ACCEPT_LANGUAGE }}",
    "address": "{{ request.META.REMOTE_ADDR }}",
    "form": "<form method=post>{% csrf_token %}</form>",
    "cached-form": "{% load cache %}{% cache 600 form %}{% csrf_token %}{% endcache %}",
    "cached-bare": "{% load cache %}{% cache 600 bare %}<p data-t={{ csrf_token }}>{% endcache %}",
    "cached-hashes": "{% load cache %}{% cache 600 hashes %}"
    f'<script id="{"0a" * 32}" integrity="sha384-{"Zz" * 32}">'
    "{% endcache %}",
    "own-lookup": "{% csrf_token %} {{ request.COOKIES.csrftoken|yesno:'back,new,new' }}",
    "upper": "{{ csrf_token|upper }}",
    "secret": "{% csrf_token %} {{ request.META.CSRF_COOKIE }}",
}
FORM = f'<input type="hidden" name="csrfmiddlewaretoken" value="{"Zz" * 32}">'


def keeps_the_click(request):
    response = HttpResponse("a page")
    if "gclid" in request.GET:
        response.set_cookie("click", request.GET["gclid"])
    return response


VIEWS = {
    "click": keeps_the_click,
    "json-query": lambda request: JsonResponse(request.GET),
    "canonical": lambda request: HttpResponse(request.build_absolute_uri(request.path)),
    "forms": lambda request: HttpResponse(
        html(request, "{% csrf_token %} " * 2) + html(request, "<script>t = '{{ csrf_token }}'</script>")
    ),
    "json-token": lambda request: JsonResponse({"token": get_token(request)}),
    "remembered-in-json": lambda request: JsonResponse({"form": FORM}),
    "json-address": lambda request: JsonResponse({"address": request.META["REMOTE_ADDR"]}),
    "ensured": ensure_csrf_cookie(lambda request: HttpResponse("no token")),
    "only-the-cookie": only_the_cookie,
    "in-header": in_header,
    "counted": counted,
    "translated": translated,
    "chosen": lambda request: HttpResponse(get_language_from_request(request)),
    "french-by-default": french_by_default,
    "authored": authored,
    "signed": lambda request: with_header(request, "Content-Digest", "sha-256=:abc=:"),
    "encoded-too": lambda request: twice(request, lambda token: base64.b64encode(f"={token}".encode())),
    "rotated": rotated,
    "streamed": lambda request: StreamingHttpResponse(iter([html(request, "{% csrf_token %}"), "end"])),
}


def django_page(request, name):
    if request.method == "POST":
        return HttpResponse("accepted")
    if request.method == "OPTIONS":
        settings.CSRF_USE_SESSIONS = name == "with-sessions"
        return HttpResponse()
    return VIEWS[name](request) if name in VIEWS else HttpResponse(html(request, TEMPLATES[name]))


urlpatterns = [path("<kind>/<name>", django_way), path("<name>", django_page, name="page")]
urlpatterns.insert(0, path("deep/in/folder/", django_page, {"name": "plain"}))

flask_site = flask.Flask(__name__)
flask_site.secret_key = "for tests"


@flask_site.get("/<kind>/<name>")
def flask_way(kind, name):
    request = flask.request._get_current_object()
    return answer(kind, name, request, lambda: request.cookies, lambda: request.args)[::-1]


@flask_site.get("/deep/in/folder/")
def flask_folder():
    return "a folder"


@flask_site.get("/click")
def flask_click():
    response = flask.make_response("a page")
    if "gclid" in flask.request.args:
        response.set_cookie("click", flask.request.args["gclid"])
    return response


@flask_site.get("/<name>")
def flask_page(name):
    request = flask.request
    return {
        "plain": lambda: (
            f"{flask.session.get('user')} {flask.url_for('flask_page', name=name, _external=True)}"
        ),
        "source": lambda: flask.render_template_string("{{ request.values.get('utm_source') }}"),
        "url": lambda: request.url,
        "full-path": lambda: request.full_path,
        "raw-query": lambda: request.query_string,
        "next-page": lambda: flask.url_for("flask_page", name=name, **request.args, page=2),
        "json-query": lambda: flask.jsonify(request.args),
        "canonical": lambda: request.base_url,
        "content-type": lambda: request.mimetype,
        "scan-then-address": lambda: flask.render_template_string(
            "{{ request.headers.__len__() }} {{ request.headers.get('X-Real-IP') }}"
        ),
        "theme": lambda: flask.render_template_string("{{ request.cookies.theme }}"),
        "raw-cookie": lambda: str(request.headers.getlist("Cookie")),
        "language": lambda: str(request.accept_languages),
        "address": lambda: flask.render_template_string("{{ request.remote_addr }}"),
        "json-address": lambda: flask.jsonify(address=request.access_route[0]),
    }[name]()


fastapi_site = fastapi.FastAPI()
fastapi_site.add_middleware(SessionMiddleware, secret_key="for tests")
fastapi_site.add_middleware(GZipMiddleware)
fastapi_site.add_middleware(CORSMiddleware, allow_origins=["http://other.test"])


@fastapi_site.middleware("http")
async def access_log(request, call_next):
    logging.getLogger("site").warning(f"{request.method} {request.url.path}")
    return await call_next(request)


@fastapi_site.get("/{kind}/{name}")
def fastapi_way(kind: str, name: str, request: fastapi.Request):
    status, text = answer(kind, name, request, lambda: request.cookies, lambda: request.query_params)
    return PlainTextResponse(text, status)


@fastapi_site.get("/plain")
async def plain(request: fastapi.Request):
    return (
        f"{request.session.get('user')} {request.url_for('plain')} {request.base_url} {request.url.hostname}"
    )


@fastapi_site.get("/deep/in/folder/")
async def folder():
    return "a folder"


@fastapi_site.get("/click")
async def click(response: fastapi.Response, gclid: str = ""):
    if gclid:
        response.set_cookie("click", gclid)
    return "a page"


@fastapi_site.get("/source")
async def source(utm_source: Annotated[list[str], fastapi.Query()] = []):  # noqa: B006
    return utm_source


@fastapi_site.get("/content-type")
async def content_type(content_type: Annotated[str, fastapi.Header()] = ""):
    return content_type


@fastapi_site.get("/theme")
async def theme(theme: Annotated[str, fastapi.Cookie()] = ""):
    return theme


@fastapi_site.get("/raw-cookie")
async def raw_cookie(request: fastapi.Request):
    return dict(request.scope["headers"]).get(b"cookie")


@fastapi_site.get("/language")
async def language(accept_language: Annotated[str, fastapi.Header()] = ""):
    return accept_language


@fastapi_site.get("/address")
async def address(request: fastapi.Request):
    host, _ = request.scope["client"]
    return PlainTextResponse(host)


@fastapi_site.get("/json-address")
async def json_address(request: fastapi.Request):
    return {"address": request.client.host}


@fastapi_site.get("/{name}")
async def fastapi_page(name: str, request: fastapi.Request):
    return {
        "url": lambda: request.url,
        "full-path": lambda: f"{request.url.path}?{request.url.query}",
        "raw-query": lambda: request.scope["query_string"],
        "next-page": lambda: str(request.url.include_query_params(page=2)),
        "json-query": lambda: request.query_params,
        "canonical": lambda: str(request.url.replace(query="")),
    }[name]()


async def starlette_plain(request):
    return PlainTextResponse(f"{request.session.get('user')} {request.url_for('plain')} {request.url.path}")


starlette_site = Starlette(
    routes=[Mount("", routes=[Route("/plain", starlette_plain, name="plain")])],
    middleware=[
        Middleware(TrustedHostMiddleware, allowed_hosts=["*.test"]),
        Middleware(SessionMiddleware, secret_key="for tests"),
    ],
)

SITES = {
    "django": (WsgiServer, wsgi, get_wsgi_application()),
    "django-asgi": (AsgiServer, asgi, get_asgi_application()),
    "flask": (WsgiServer, wsgi, ProxyFix(flask_site)),
    "fastapi": (AsgiServer, asgi, ProxyHeadersMiddleware(fastapi_site, trusted_hosts="*")),
    "starlette": (AsgiServer, asgi, starlette_site),
}
if __name__ == "__main__":
    with ExitStack() as servers:
        ports = {}
        for framework, (server_class, reader, site) in SITES.items():
            server = servers.enter_context(server_class())
            server.app = reader.CacheMiddleware(site, redis_url=patient(os.environ["REDIS_URL"]))
            ports[framework] = server.port
        print(json.dumps(ports), flush=True)
        sys.stdin.read()
