import dj_database_url
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse, HttpResponseRedirect
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from unstale import asgi, wsgi

settings.configure(
    SECRET_KEY="for tests",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["site.test"],
    DATABASES={"default": dj_database_url.config()},
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
)


@csrf_exempt
def post(request, slug):
    with connection.cursor() as cursor:
        if request.method == "POST":
            cursor.execute("update posts set title = %s where slug = %s", [request.body.decode(), slug])
            return HttpResponseRedirect(request.path, status=303)
        cursor.execute("select slow_title(%s)", [slug])
        (title,) = cursor.fetchone()
    name = request.session.get("name", "stranger")
    return HttpResponse(f"<h1>{title}</h1><p>{name}</p>", status=200 if title else 404)


def login(request, name):
    request.session["name"] = name
    return HttpResponseRedirect("/")


urlpatterns = [path("posts/<slug>", post), path("login/<name>", login)]
wsgi_application = wsgi.CacheMiddleware(get_wsgi_application())
asgi_application = asgi.CacheMiddleware(get_asgi_application())
