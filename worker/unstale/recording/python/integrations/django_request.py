"""What a render reads of Django's request."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.integrations.django import DJANGO
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.containers import (
    watch_multidict,
    watched_cookies,
    watched_environ,
    watched_headers,
    watcher_of,
)
from unstale.recording.python.request.parsers import (
    Find,
    as_parsing,
    in_environ,
    in_scope,
    parser,
    watch_attribute,
)
from unstale.recording.python.request.watcher import parsing
from unstale.recording.python.wrapping import around


def hook_headers(module: Any) -> None:
    def made(_: Recorder, original: Any, headers: Any, environ: Any) -> None:
        with parsing():
            original(headers, environ)
        if watcher := watcher_of(environ):
            headers._store = watched_headers(headers._store, watcher)

    around(module.HttpHeaders, "__init__", made)


def hook_wsgi(module: Any) -> None:
    # Of what we watch, the constructor keeps only the content type, which `_hook_request` watches.
    around(module.WSGIRequest, "__init__", as_parsing)
    _hook_request(module.WSGIRequest, in_environ)


def hook_asgi(module: Any) -> None:
    def made(_: Recorder, original: Any, request: Any, scope: Any, *args: Any, **kwargs: Any) -> None:
        with parsing():
            original(request, scope, *args, **kwargs)
        if watcher := in_scope(scope):
            request.META = watched_environ(request.META, watcher)

    around(module.ASGIRequest, "__init__", made)
    _hook_request(module.ASGIRequest, lambda request: watcher_of(vars(request).get("META")))


def _hook_request(request: Any, find: Find) -> None:
    around(vars(request)["COOKIES"], "func", parser(find, watched_cookies))
    around(vars(request)["GET"], "func", parser(find, watch_multidict))
    for name in ("content_type", "content_params"):
        watch_attribute(request, name, find, lambda watcher: watcher.header("content-type"))


INTEGRATION = Integration(
    name="django-request",
    fits=(DJANGO,),
    patches={
        "django.http.request": hook_headers,
        "django.core.handlers.wsgi": hook_wsgi,
        "django.core.handlers.asgi": hook_asgi,
    },
    without=Cost.WHOLE_REQUEST,
    used_through={
        "django.core.handlers.wsgi": "WSGIRequest.__init__",
        "django.core.handlers.asgi": "ASGIRequest.__init__",
    },
)
