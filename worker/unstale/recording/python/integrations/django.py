"""Django: its ORM's driver, the `Site` objects that it caches for good, and where cookies are set."""

import asyncio
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.clues import note_clue
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.other_drivers import check_driver
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.set_cookies import hook_set_cookie
from unstale.recording.python.wrapping import around, before


def hook_cursors(utils: Any) -> None:
    def execute(recorder: Recorder, cursor: Any, /, *_: Any, **__: Any) -> None:
        check_driver(recorder, cursor.db.connection)

    before(utils.CursorWrapper, "execute executemany callproc", execute)


def hook_sites(models: Any) -> None:
    def current(recorder: Recorder, get_current: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
        held = list(models.SITE_CACHE.values())
        site, read = get_current(manager, *args, **kwargs), recorder.state.setdefault("sites", {})
        if site.pk not in read:
            if not any(site is other for other in held):  # it has just been read
                read[site.pk] = site
            elif recorder.keeps_values and not _in_event_loop():
                read[site.pk] = manager.get(pk=site.pk)
            else:
                recorder.doubt(Reason.FRAMEWORK_CACHE, "SITE_CACHE")
        return read.get(site.pk, site)

    around(models.SiteManager, "get_current", current)


def hook_responses(module: Any) -> None:
    hook_set_cookie(module.HttpResponseBase)


def hook_sessions(module: Any) -> None:
    """Notes a clue where the site writes to the session, since that makes the middleware set its cookie."""

    def writing(recorder: Recorder, /, *_: Any, **__: Any) -> None:
        note_clue(recorder.log, Reason.SET_COOKIE, module.settings.SESSION_COOKIE_NAME)

    before(module.SessionBase, "__setitem__", writing)


def _in_event_loop() -> bool:
    """Whether an event loop is running on this thread. Django refuses to run a query there."""
    return asyncio._get_running_loop() is not None


DJANGO = Library("Django", "django", oldest="4.2", newest="6.1")
INTEGRATION = Integration(
    name="django",
    fits=(DJANGO,),
    patches={
        "django.db.backends.utils": hook_cursors,
        "django.contrib.sites.models": hook_sites,
        "django.http.response": hook_responses,
        "django.contrib.sessions.backends.base": hook_sessions,
    },
    without=Cost.SHORT_LIFE,
    used_through={
        "django.db.backends.utils": "CursorWrapper.execute CursorWrapper.executemany CursorWrapper.callproc",
        "django.contrib.sites.models": "SiteManager.get_current",
    },
)
