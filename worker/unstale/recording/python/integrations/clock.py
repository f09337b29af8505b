"""Calls of `datetime.now()`, `date.today()`, `time.time()` and their kin, from Python 3.12.

Python reports each place in the code that makes a call, until we say that the place is of no interest.
So all but the site's calls of the clock cost nothing after their first run.

Python 3.11 has no such reports, and these calls go unseen there. We cannot replace the functions instead:
time-machine takes them for compiled ones, and would crash the process.
"""

import datetime as dt
import sys
import threading
import time
from types import BuiltinFunctionType
from typing import Any

from unstale.recording.python.clock_readers import Reader, calls_for_templates, note_reading, reader_of
from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.present import Reading
from unstale.recording.python.recorder import guarded, running

_SPARE_TOOL_IDS = (4, 3)  # Python sets the others aside for debuggers, profilers and the like
_CLOCK_METHODS = {"now", "utcnow", "today"}
_CLOCK_FUNCTIONS = {"time", "time_ns"}

_call = threading.local()  # when this thread last called the clock


def hook(module: Any) -> None:
    monitoring = getattr(module, "monitoring", None)
    if monitoring is None:
        return

    def calling(_code: object, _offset: int, function: object, _argument: object) -> object:
        frame = sys._getframe(1)
        if not _is_clock(function):
            return None if calls_for_templates(frame) else monitoring.DISABLE
        if reader_of(frame) is Reader.LIBRARY:
            return monitoring.DISABLE
        _call.began = time.time()
        return None

    tool = next((tool for tool in _SPARE_TOOL_IDS if not monitoring.get_tool(tool)), _SPARE_TOOL_IDS[0])
    monitoring.use_tool_id(tool, "unstale")
    monitoring.register_callback(tool, monitoring.events.CALL, calling)
    monitoring.register_callback(tool, monitoring.events.C_RETURN, _returned)
    monitoring.set_events(tool, monitoring.events.CALL)  # which brings C_RETURN with it


def _returned(_code: object, _offset: int, function: Any, _argument: object) -> None:
    recorder = running()
    if recorder and _is_clock(function):
        with guarded(recorder):
            reading = Reading(getattr(_call, "began", 0), time.time())
            owner = function.__self__
            only_date = isinstance(owner, type) and not issubclass(owner, dt.datetime)
            note_reading(recorder, reading, sys._getframe(1), only_date=only_date)


def _is_clock(function: object) -> bool:
    if type(function) is not BuiltinFunctionType:
        return False
    owner = function.__self__
    if function.__name__ in _CLOCK_METHODS:
        return isinstance(owner, type) and issubclass(owner, dt.date)
    return owner is time and function.__name__ in _CLOCK_FUNCTIONS


INTEGRATION = Integration(
    name="clock",
    patches={"sys": hook},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
