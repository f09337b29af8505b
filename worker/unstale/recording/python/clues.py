"""Finds the place of each clue, from the stack."""

import os
import re
import sys
from collections.abc import Iterator
from types import FrameType

from unstale.recording.clues import Clue
from unstale.recording.log import RenderLog

MAX_CLUES = 2000

# These only do what their caller asks. A clue skips them and names the caller, which the user can change.
_PLUMBING = re.compile(
    r"(unstale|django|asgiref|flask|flask_sqlalchemy|werkzeug|jinja2|fastapi|starlette|anyio|sqlalchemy"
    r"|sqlmodel|modelcluster|treebeard|psycopg2?|psycopg_pool|asyncpg"
    r"|redis|django_redis|requests|urllib3|httpx|httpcore|aiohttp|botocore"
    r"|gunicorn|uvicorn|gevent|sentry_sdk|opentelemetry)(\..*)?"
)
# Parts of Django that read or set things on their own account, so a clue does name them.
_ACTORS = re.compile(r"django\.(middleware\..*|contrib\..*\.(middleware|views)|template\.context_processors)")
_INSTALLED = re.compile(r".*/(site|dist)-packages/")


def note_clue(log: RenderLog, kind: str, name: str = "") -> None:
    """Notes where the site's code is now, if the log keeps clues and has none of this kind and name."""
    clues = log.clues
    if clues is None or len(clues) >= MAX_CLUES:
        return
    if not any(clue.kind == kind and clue.name == name for clue in clues):
        where = "" if log.ended else next(_places(), "")
        clues.append(Clue(str(kind), str.__str__(name), where))


def _places() -> Iterator[str]:
    """Each as `file:line`, the nearest first."""
    for frame in _frames():
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module.startswith("django.core.handlers"):
            return  # a middleware beyond here has only passed the request on
        if template := frame.f_globals.get("__jinja_template__"):
            yield _place(file, template.get_corresponding_lineno(frame.f_lineno))
        elif module == "django.template.base" and frame.f_code.co_name == "render_annotated":
            node = frame.f_locals.get("self")
            if (origin := getattr(node, "origin", None)) and (token := getattr(node, "token", None)):
                yield _place(str(origin.name), token.lineno)
        elif module.startswith("django.views.generic") and "self" in frame.f_locals:
            view = type(frame.f_locals["self"])  # which may have no method of its own
            if not _PLUMBING.fullmatch(view.__module__):
                yield f"{view.__module__}.{view.__qualname__}"
        elif _ACTORS.fullmatch(module) or not (_PLUMBING.fullmatch(module) or _is_pythons(file)):
            yield _place(file, frame.f_lineno)


def _frames() -> Iterator[FrameType]:
    """The stack's frames, nearest first, and then those of each parent greenlet.

    SQLAlchemy runs an asynchronous statement in a greenlet, while the site's code waits in the parent.
    """
    greenlets = sys.modules.get("greenlet")
    greenlet = greenlets.getcurrent() if greenlets else None
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back
        if not frame and greenlet is not None and greenlet.parent is not None:
            greenlet = greenlet.parent
            frame = greenlet.gr_frame


def _is_pythons(file: str) -> bool:
    return file.startswith(("<", os.path.dirname(os.__file__))) and not _INSTALLED.match(file)


def _place(file: str, line: int | None) -> str:
    short = _INSTALLED.sub("", file).removeprefix(os.getcwd() + os.sep)
    return f"{short}:{line}"
