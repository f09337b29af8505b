"""What a render reads of its request: headers, cookies and the client's address.

The site is handed containers that note each lookup. Reading one as a whole counts as reading all of it.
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
    """A copy to call a WSGI site with. `own` is for a visitor's own request."""
    watcher = RequestWatcher(log, own=own)
    return marked(environ, watcher) if _needs_plain_dict(log) else watched_environ(environ, watcher)


def watch_scope(
    scope: MutableMapping[str, Any], log: RenderLog, *, own: bool = False
) -> MutableMapping[str, Any]:
    """A copy to call an ASGI site with."""
    watcher = RequestWatcher(log, own=own)
    if not _needs_plain_dict(log):
        return watched_scope(scope, watcher)
    # The headers stay unmarked: BlackSheep takes no subclass of bytes.
    return {key: mark_client(value, watcher) if key == "client" else value for key, value in scope.items()}


def _needs_plain_dict(log: RenderLog) -> bool:
    needs = any(name in sys.modules for name in _NEED_PLAIN_DICTS)
    log.headers, log.cookies = (None, None) if needs else (set(), set())
    return needs
