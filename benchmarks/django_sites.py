"""Two Django sites in this process: a view under `cache_page`, and a post with its comments and a form."""

import django
from django import forms
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import models
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path
from django.views.decorators.cache import cache_page
from psycopg.conninfo import conninfo_to_dict

from benchmarks.ours import HOST

# As `startproject` has them.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = {
    "base.html": """<!doctype html><html lang="en"><title>{% block title %}{% endblock %}</title>
<nav>{% for other in latest %}<a href="{% url 'post' other.id %}">{{ other.title }}</a>{% endfor %}</nav>
<main>{% block main %}{% endblock %}</main></html>""",
    "post.html": """{% extends "base.html" %}{% block title %}{{ post.title }}{% endblock %}{% block main %}
<h1>{{ post.title }}</h1><p>By {{ post.author.name }}, {{ post.published_at|date }}</p>
{{ post.body|linebreaks }}
{% for comment in comments %}<blockquote>{{ comment.body }}</blockquote>{% endfor %}
<form method="post">{% csrf_token %}{{ form }}<button>Send</button></form>{% endblock %}""",
}


class CommentForm(forms.Form):
    name = forms.CharField(max_length=80)
    email = forms.EmailField()
    body = forms.CharField(widget=forms.Textarea)


def make_sites(database_url, redis_url, body):
    """The first has no middleware at all, which is to its advantage. Connections to Postgres stay open."""
    options = conninfo_to_dict(database_url)
    database = {"NAME": options.pop("dbname"), "OPTIONS": options, "CONN_MAX_AGE": None}
    loader = "django.template.loaders.cached.Loader", [("django.template.loaders.locmem.Loader", TEMPLATES)]
    settings.configure(
        ALLOWED_HOSTS=[HOST],
        SECRET_KEY="benchmark",
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": redis_url}},
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
        TEMPLATES=[
            {"BACKEND": "django.template.backends.django.DjangoTemplates", "OPTIONS": {"loaders": [loader]}}
        ],
    )
    django.setup()
    settings.ROOT_URLCONF = (
        path("posts/<int:id>", cache_page(3600)(lambda _request, id: HttpResponse(body))),
        path("forms/<int:id>", _post_view(), name="post"),
    )
    bare = get_wsgi_application()
    settings.MIDDLEWARE = MIDDLEWARE
    return bare, get_wsgi_application()


def _post_view():
    def model(table, **fields):
        meta = type("Meta", (), {"app_label": "blog", "db_table": table})
        return type(table, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})

    authors = model("authors", name=models.TextField())
    posts = model(
        "posts",
        author=models.ForeignKey(authors, models.CASCADE),
        title=models.TextField(),
        body=models.TextField(),
        published_at=models.DateTimeField(),
    )
    comments = model("comments", post=models.ForeignKey(posts, models.CASCADE), body=models.TextField())

    def view(request, id):
        context = {
            "post": get_object_or_404(posts.objects.select_related("author"), id=id),
            "comments": comments.objects.filter(post_id=id).order_by("id"),
            "latest": posts.objects.order_by("-published_at")[:10],
            "form": CommentForm(),
        }
        return render(request, "post.html", context)

    return view
