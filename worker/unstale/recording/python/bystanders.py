"""Bystanders: code, such as a logger, whose use of sockets, files and the clock does not affect the page."""

import os
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache
from types import FrameType

from unstale.reasons import Reason
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.scoped import Scoped

# A read is excused if one of these modules is on the stack. So list only modules that never wrap a view: most
# of Sentry does, and would excuse everything.
_MODULES = re.compile(
    r"(unstale\.store|psycopg2?|asyncpg|importlib\._bootstrap\w*|gettext|linecache|mimetypes|netrc"
    r"|django\.(utils\.translation\.trans_real|contrib\.staticfiles\.finders)|importlib\.(util|metadata)"
    r"|django\.template\.(loaders|utils)|jinja2\.(loaders|bccache)|mako\.lookup"
    r"|logging|loguru\._handler|structlog\._base|sentry_sdk\.(client|transport|worker)"
    r"|opentelemetry\.(sdk|exporter)|prometheus_client\.(exposition|values)|ddtrace\.internal\.writer"
    r"|datadog\.dogstatsd\.base|newrelic\.core|elasticapm\.transport)(\..*)?"
)
_PYTHON = (f"{sys.base_prefix}/lib/", f"{sys.base_prefix}/share/", f"{os.path.dirname(os.__file__)}/")
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/", *_PYTHON)
_excused = ContextVar("unstale.excused", default=False)


def excused() -> Scoped:
    """A context in which reads raise no doubt. It is for a call that another hook already judges."""
    return Scoped(_excused, True)


def doubt(recorder: Recorder, reason: Reason, detail: str = "") -> None:
    """Gives the page the short life, unless a bystander is calling. The detail defaults to the package."""
    is_news = reason not in recorder.log.doubts or recorder.log.clues is not None
    if is_news and not is_standing_by():
        recorder.doubt(reason, detail or f"through {_calling_package()}")


def is_standing_by() -> bool:
    return _excused.get() or any(_is_bystander(module_of(frame)) for frame in callers())


def callers() -> Iterator[FrameType]:
    """The stack's frames, nearest first. `traceback.walk_stack` would work out each line, which is slow."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_installed(path: str) -> bool:
    """Whether the file is the system's, Python's or an installed package's."""
    return path.startswith(_SYSTEM) or "/site-packages/" in path or "/dist-packages/" in path


def is_sites_own(module: str, file: object) -> bool:
    if not isinstance(file, str) or module.partition(".")[0] == "unstale":
        return False
    return not file.startswith("<frozen") and not is_installed(file)


def _calling_package() -> str:
    for frame in callers():
        package = module_of(frame).partition(".")[0]
        if package != "unstale" and package not in sys.stdlib_module_names:
            return package
    return "Python"


@lru_cache(maxsize=4096)
def _is_bystander(module: str) -> bool:
    return bool(_MODULES.fullmatch(module))
