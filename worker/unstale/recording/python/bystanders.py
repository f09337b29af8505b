"""Code that uses sockets and files during a render, and puts nothing that it reads into the page."""

import re
import sys
from contextvars import ContextVar
from functools import lru_cache
from traceback import walk_stack

from unstale.reasons import Reason
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.scoped import Scoped

# None of these is ever on the stack while a view runs. Most of Sentry is, since it wraps the site.
_MODULES = re.compile(
    r"(unstale\.store|psycopg2?|asyncpg|importlib\._bootstrap\w*|gettext|linecache|mimetypes|netrc"
    r"|django\.template\.loaders|jinja2\.(loaders|bccache)|mako\.lookup"
    r"|logging|loguru\._handler|structlog\._base|sentry_sdk\.(client|transport|worker)"
    r"|opentelemetry\.(sdk|exporter)|prometheus_client\.(exposition|values)|ddtrace\.internal\.writer"
    r"|datadog\.dogstatsd\.base|newrelic\.core|elasticapm\.transport)(\..*)?"
)
_excused = ContextVar("unstale.excused", default=False)


def excused() -> Scoped:
    """Around a call whose result a hook of its own judges."""
    return Scoped(_excused, True)


def doubt(recorder: Recorder, reason: Reason, detail: str = "") -> None:
    """Gives the page the short life, unless the caller is a bystander. The detail defaults to its name."""
    if reason in recorder.log.doubts or _excused.get():
        return
    callers = [str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(None)]
    if not any(map(_is_bystander, callers)):
        packages = (name.partition(".")[0] for name in callers)
        plumbing = {"unstale", *sys.stdlib_module_names}
        recorder.doubt(
            reason, detail or f"through {next((p for p in packages if p not in plumbing), 'Python')}"
        )


@lru_cache(maxsize=4096)
def _is_bystander(module: str) -> bool:
    return bool(_MODULES.fullmatch(module))
