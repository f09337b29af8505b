"""What a render reads of its request: headers, cookies, query parameters and the client's address.

The site is handed `containers` that report each read to a `watcher`, which decides whether it counts and
writes it in the render log. Integrations carry that on into a framework's own request object.
"""

import sys
from collections.abc import MutableMapping
from typing import Any

from unstale.recording.log import RenderLog
from unstale.recording.python.request.address import mark_client
from unstale.recording.python.request.containers import marked, watched_environ, watched_scope
from unstale.recording.python.request.watcher import RequestWatcher

# These refuse a subclass of dict, or read one in compiled code that no method of ours sees.
_NEED_PLAIN_DICTS = ("webob", "wsgiref.validate", "falcon", "blacksheep")


def watch_environ(environ: dict[str, Any], log: RenderLog, *, own: bool = False) -> dict[str, Any]:
    """A watched copy of the environ, to call a WSGI site with. `own` marks a visitor's own request."""
    watcher = RequestWatcher(log, own=own)
    if _needs_plain_dict():
        return marked(environ, watcher)
    watcher.begin()
    watched: dict[str, Any] = watched_environ(environ, watcher)
    return watched


def watch_scope(
    scope: MutableMapping[str, Any], log: RenderLog, *, own: bool = False
) -> MutableMapping[str, Any]:
    """A watched copy of the scope, to call an ASGI site with."""
    watcher = RequestWatcher(log, own=own)
    if _needs_plain_dict():
        # The headers stay unmarked: BlackSheep takes no subclass of bytes.
        return {k: mark_client(value, watcher) if k == "client" else value for k, value in scope.items()}
    watcher.begin()
    return watched_scope(scope, watcher)


def _needs_plain_dict() -> bool:
    return any(name in sys.modules for name in _NEED_PLAIN_DICTS)
