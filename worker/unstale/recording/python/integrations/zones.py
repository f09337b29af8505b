"""The time zones that a render converts a time into. Its "today" ends at midnight in one of them.

`datetime.now(zone)` and `astimezone(zone)` both call the zone's `fromutc`, whichever library made it.
"""

import datetime as dt
from collections.abc import Hashable
from typing import Any

from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before


def hook(module: Any) -> None:
    for kind in list(vars(module).values()):
        if isinstance(kind, type) and issubclass(kind, dt.tzinfo) and "fromutc" in vars(kind):
            before(kind, "fromutc", _note_zone)


def _note_zone(recorder: Recorder, zone: dt.tzinfo, /, *_: Any, **__: Any) -> None:
    # Dateutil's zones are not hashable.
    recorder.present.zones[zone if isinstance(zone, Hashable) else id(zone)] = zone


INTEGRATION = Integration(
    name="zones",
    patches=dict.fromkeys(("datetime", "zoneinfo", "pytz.tzinfo", "dateutil.tz.tz"), hook),
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
