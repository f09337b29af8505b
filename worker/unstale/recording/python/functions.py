"""Replaces a module's built-in function, such as `os.stat`, so that the site notices no difference."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from unstale.recording.python.bystanders import is_sites_own
from unstale.recording.python.wrapping import replace


class _BuiltIn(staticmethod):  # type: ignore[type-arg]
    """Unlike a function, and like a built-in, it does not become a method when a class holds it."""

    __name__: str

    def __get__(self, _instance: object, _owner: type | None = None) -> Any:
        return self

    def __reduce__(self) -> str:
        return self.__name__


def replace_function(module: ModuleType, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Replaces the function in its module, and in the site's modules that did `from os import listdir`."""
    original = getattr(module, name)
    watched = _BuiltIn(wrap(original))
    watched.__module__ = module.__name__  # where pickle looks for it
    replace(module, name, watched)
    for own_name, own in sys.modules.copy().items():
        # Any other kind of module may be a lazy one, which a look at its names would load.
        if type(own) is ModuleType and is_sites_own(own_name, vars(own).get("__file__")):
            for alias, value in vars(own).copy().items():
                if value is original:
                    replace(own, alias, watched)
