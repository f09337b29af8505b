"""django CMS: keeps a page from depending on the table `menus_cachekey`.

django CMS keeps a row there for each cached menu, and deletes rows when anyone signs in or saves a draft. A
render that has built its menu itself, under `[record] recompute`, queries the table only to add that row. Its
menu is in no shared cache and needs no row, so we skip the query.
"""

from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.integrations.django_cache import has_worked_out
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import around


def hook(menu_pool: Any) -> None:
    if hasattr(menu_pool, "MenuRenderer"):  # or it is a module of the site's own, with the same name
        around(menu_pool.MenuRenderer.is_cached, "func", _is_cached)


def _is_cached(recorder: Recorder, original: Any, renderer: Any) -> Any:
    return has_worked_out(recorder, renderer.cache_key) or original(renderer)


INTEGRATION = Integration(name="django-cms", patches={"menus.menu_pool": hook}, without=Cost.MENU_KEYS)
