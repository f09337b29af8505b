"""Files that a render reads and that no release covers, such as a search index."""

import builtins
import os
import sys
from functools import update_wrapper
from pathlib import PurePath
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import doubt
from unstale.recording.python.integration import (
    Cost,
    Integration,
    minds_unseen_inputs,
)
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import preceded, replace
from unstale.release import is_source

_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/", f"{sys.base_prefix}/lib/")


class _Open:
    """Unlike a function, and like the built-in, it does not become a method when a class holds it."""

    def __init__(self, original: Any) -> None:
        self._call = preceded(original, _opening)
        update_wrapper(self, original, updated=())
        self.__module__ = "builtins"  # where pickle looks for it

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return "open"


def hook(io: Any) -> None:
    """An audit hook would see the same, but it would also slow every call of id() in the process."""
    watched = _Open(original := io.open)
    replace(builtins, "open", watched if builtins.open is original else _Open(builtins.open))
    replace(io, "open", watched)


def _opening(recorder: Recorder, /, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
    if "r" not in mode or isinstance(file, int):
        return
    path = PurePath(os.path.abspath(os.fsdecode(file)))
    installed = str(path).startswith(_SYSTEM) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    # HTML may be content as well. A template comes through a loader, which is a bystander.
    if not installed and (path.suffix.startswith(".htm") or not is_source(path)):
        doubt(recorder, Reason.FILE)


INTEGRATION = Integration(
    name="files",
    patches={"io": hook},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
