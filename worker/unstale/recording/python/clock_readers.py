"""Decides, by who called it, whether a reading of the clock counts.

Cookies, logs, tracers and pools read the clock on nearly every page, and theirs must not.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from types import FrameType

from unstale.reasons import Reason
from unstale.recording.clues import CAUSE
from unstale.recording.python.bystanders import doubt, is_sites_own, is_standing_by, module_of
from unstale.recording.python.clues import note_clue
from unstale.recording.python.present import Reading
from unstale.recording.python.recorder import Recorder

_GO_BETWEENS = re.compile(r"(django\.utils\.timezone|arrow|pendulum)(\..*)?")
_TEMPLATES = re.compile(r"django\.template\.base|jinja2\.(runtime|sandbox)")
_FILTERS = re.compile(r"(django\.utils\.timesince|django\.contrib\.humanize|humanize|timeago)(\..*)?")


class Reader(Enum):
    SITE = auto()  # the site's code, or a template that calls a function which it was given
    GO_BETWEEN = auto()  # reads the clock for whoever called it
    FILTER = auto()  # writes how long ago something was, wherever that time came from
    LIBRARY = auto()


def note_reading(recorder: Recorder, reading: Reading, frame: FrameType, *, only_date: bool = False) -> None:
    """The frame is that of the code which called the clock."""
    while reader_of(frame) is Reader.GO_BETWEEN and frame.f_back:
        only_date = only_date or frame.f_code.co_name == "localdate"  # Django's
        frame = frame.f_back
    reader = reader_of(frame)
    if reader is Reader.FILTER:
        doubt(recorder, Reason.CLOCK, f"through {module_of(frame)}")
    elif reader is Reader.SITE and not is_standing_by():
        if only_date:
            recorder.present.has_date = True
        else:
            where = f"read in {module_of(frame)}, line {frame.f_lineno}"
            recorder.present.took_time(reading, where)
            note_clue(recorder.log, CAUSE, where)


def calls_for_templates(frame: FrameType) -> bool:
    """Whether the frame is where a template engine calls the functions that templates name.

    That one place must stay monitored, since its next call may be of the clock.
    """
    return frame.f_code.co_name in ("call", "_resolve_lookup") and bool(
        _TEMPLATES.fullmatch(module_of(frame))
    )


def reader_of(frame: FrameType) -> Reader:
    return _reader_in(module_of(frame), frame.f_code.co_filename)


@lru_cache(maxsize=4096)
def _reader_in(module: str, file: str) -> Reader:
    if _GO_BETWEENS.fullmatch(module):
        return Reader.GO_BETWEEN
    if _FILTERS.fullmatch(module):
        return Reader.FILTER
    if _TEMPLATES.fullmatch(module) or is_sites_own(module, file):
        return Reader.SITE
    return Reader.LIBRARY
