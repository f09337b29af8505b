"""What gunicorn runs for each contender. As a program, it fills the database that they all start from."""

import json
import os
from functools import wraps
from pathlib import Path

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.views.decorators.cache import cache_page

from tests.recording.wagtail_site.setup import start_django

BACKENDS = "django.core.cache.backends"
PAGE_HOOKS = ("after_create_page", "after_edit_page")
OTHER_HOOKS = ("after_unpublish_page", "after_create_snippet", "after_edit_snippet")


def start(pages=None, *, own="locmem.LocMemCache", **more):
    """`own` keeps Wagtail's renditions and the footer, and `pages` is for a page cache."""
    caches = {"default": {"BACKEND": f"{BACKENDS}.{own}"}} | ({"pages": pages} if pages else {})
    start_django(os.environ["DATABASE_URL"], os.environ["FOLDER"], CACHES=caches, **more)


def serve(decorator=lambda view: view):
    """Counts the runs of the view that serves all of Wagtail's pages, inside the decorator."""
    from wagtail import views

    view, log = views.serve, os.open(os.environ["RENDERS"], os.O_WRONLY | os.O_APPEND)

    @wraps(view)
    def counted(*arguments):
        os.write(log, b".")
        return view(*arguments)

    views.serve = decorator(counted)
    return get_wsgi_application()


def no_cache():
    start(own="dummy.DummyCache")
    return serve()


def with_cache_page(seconds):
    start({"BACKEND": f"{BACKENDS}.redis.RedisCache", "LOCATION": os.environ["REDIS_URL"]})
    return serve(cache_page(seconds, cache="pages"))


def with_wagtail_cache():
    files = {
        "BACKEND": f"{BACKENDS}.filebased.FileBasedCache",
        "LOCATION": Path(os.environ["FOLDER"], "cache"),
    }
    start(files | {"TIMEOUT": 4 * 3600}, WAGTAIL_CACHE_BACKEND="pages", apps=["wagtailcache"])
    from wagtail import hooks
    from wagtailcache.cache import clear_cache

    first, last = (f"wagtailcache.cache.{name}CacheMiddleware" for name in ("Update", "FetchFrom"))
    settings.MIDDLEWARE = [first, *settings.MIDDLEWARE, last]
    for hook in PAGE_HOOKS:  # its manual clears for a live page's draft too, which would only cost it hits
        hooks.register(hook, lambda request, _: clear_cache() if "action-publish" in request.POST else None)
    for hook in OTHER_HOOKS:
        hooks.register(hook, lambda *_: clear_cache())
    return serve()


def with_unstale():
    from unstale.wsgi import CacheMiddleware

    start()
    return CacheMiddleware(serve())


def create():
    start()
    from django.contrib.auth.models import User
    from django.test import Client
    from wagtail.images.models import Image

    from tests.recording.wagtail_site import content
    from tests.recording.wagtail_site.models import Article, Section

    content.create()
    for image in Image.objects.all():  # a site that has been up for a while has them all
        image.get_renditions("width-60", "fill-10x10", "fill-20x20")
    User.objects.update(is_superuser=True)
    (editor := Client()).force_login(User.objects.get())
    english = {"locale__language_code": "en"}
    return {
        "session": editor.session.session_key,
        "urls": content.urls(),
        "articles": {page.url: page.id for page in Article.objects.filter(**english)},
        "sections": {page.url: page.id for page in Section.objects.filter(**english)},
    }


if __name__ == "__main__":
    print(json.dumps(create()))
