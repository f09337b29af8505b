"""Files that a render reads, lists or looks for, and that no release covers, such as a search index.

Each hook runs before its call, so a file that turns out to be missing counts too. An audit hook cannot
stand in: it hears nothing of `stat`, and it would slow every call of `id()` in the process.
"""

import builtins
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from types import FrameType
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import callers, doubt, is_installed, module_of
from unstale.recording.python.functions import replace_function
from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before, preceded, replace
from unstale.release import is_source

# These functions of the standard library look at a path only to resolve it or to create it.
_TELL_NOTHING = {"realpath", "resolve", "makedirs", "mkdir"}
_UPLOADS = {"media", "upload", "uploads"}  # no release covers these, whatever a file in them is called
_STORAGES = re.compile(r"django\.(core\.files|db\.models\.fields\.files)(\..*)?")
# These look for a thumbnail or a stand-in picture only to make it if it is missing.
_IMAGE_MAKERS = re.compile(
    r"(easy_thumbnails|sorl\.thumbnail|imagekit|oscar\.apps\.catalogue\.abstract_models)(\..*)?"
)


def hook_open(io: Any) -> None:
    is_same = builtins.open is io.open
    replace_function(io, "open", partial(preceded, hook=_opening))
    if is_same:
        replace(builtins, "open", io.open)
    else:
        replace_function(builtins, "open", partial(preceded, hook=_opening))


def hook_os(module: Any) -> None:
    hooks: dict[str, Callable[..., None]] = {
        "open": _opening_descriptor,
        "stat": _looking,  # as do `os.path.exists`, `Path.is_file` and their kin
        "lstat": _looking,
        "access": _looking,
        "listdir": _listing,
        "scandir": _listing,  # as do `glob` and `os.walk`
    }
    for name, hook in hooks.items():
        original = getattr(module, name)
        replace_function(module, name, partial(preceded, hook=hook))
        # shutil asks these sets what a function can do.
        for able in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if original in able:
                able.add(getattr(module, name))


def hook_paths(pathlib: Any) -> None:
    """Hooks `Path.glob` itself, since in Python 3.13 it holds `os.scandir` from before our patch."""
    before(pathlib.Path, "glob rglob", _listing)


def _opening(recorder: Recorder, /, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
    if "r" in mode and _may_change(file):
        doubt(recorder, Reason.FILE)


def _opening_descriptor(recorder: Recorder, /, path: Any, flags: int, *_: Any, **__: Any) -> None:
    if not flags & (os.O_WRONLY | os.O_CREAT) and _may_change(path):
        doubt(recorder, Reason.FILE)


def _listing(recorder: Recorder, /, path: Any = None, *_: Any, **__: Any) -> None:
    if _may_change(path or ".", inside="any file"):
        doubt(recorder, Reason.FILE)


def _looking(recorder: Recorder, /, path: Any, *_: Any, **__: Any) -> None:
    if Reason.FILE not in recorder.log.doubts and _may_change(path) and _answer_is_used():
        doubt(recorder, Reason.FILE)


def _may_change(file: Any, inside: str = "") -> bool:
    """Whether the file can change without a new release. A descriptor was judged when it was opened."""
    if not isinstance(file, str | bytes | os.PathLike):
        return False
    name = os.path.join(os.path.abspath(os.fsdecode(file)), inside)
    if is_installed(name):
        return False
    path = PurePath(name)
    # HTML may be content as well. A template comes through a loader, which is a bystander.
    if path.suffix.startswith(".htm") or not _UPLOADS.isdisjoint(path.parts):
        return True
    return not is_source(path)


def _answer_is_used() -> bool:
    for frame in callers():
        if not _only_passes_on(frame):
            return not _IMAGE_MAKERS.fullmatch(module_of(frame))
        if frame.f_code.co_name in _TELL_NOTHING:
            return False
    return True


def _only_passes_on(frame: FrameType) -> bool:
    module = module_of(frame)
    package = module.partition(".")[0]
    return package == "unstale" or package in sys.stdlib_module_names or bool(_STORAGES.fullmatch(module))


INTEGRATION = Integration(
    name="files",
    patches={"io": hook_open, "os": hook_os, "pathlib": hook_paths},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
