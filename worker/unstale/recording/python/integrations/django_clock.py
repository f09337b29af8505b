"""Django's `timezone.now()`, and filters such as `timesince` and `naturaltime`.

Models, migrations and compiled templates hold those functions themselves, so they stay as they are. Their
modules get a stand-in for the class `datetime`, whose `now()` they all call.
"""

import datetime as dt
import sys
from types import SimpleNamespace
from typing import Any

from unstale.recording.python.clock_readers import note_reading
from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.integrations.django import DJANGO
from unstale.recording.python.present import Reading
from unstale.recording.python.recorder import guarded, running
from unstale.recording.python.wrapping import replace


class _LikeDatetime(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, dt.datetime)


class _Datetime(dt.datetime, metaclass=_LikeDatetime):
    """It makes only plain datetimes, so the site never holds one of ours."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return dt.datetime(*args, **kwargs)

    @classmethod
    def now(cls, tz: dt.tzinfo | None = None) -> Any:
        present = dt.datetime.now(tz)
        if recorder := running():
            with guarded(recorder):
                moment = present.timestamp()
                note_reading(recorder, Reading(moment, moment), sys._getframe(1))
        return present


def hook(module: Any) -> None:
    """Some of these modules import the class, and some the module of that name."""
    if isinstance(module.datetime, type):
        replace(module, "datetime", _Datetime)
    else:
        replace(module, "datetime", SimpleNamespace(**vars(dt) | {"datetime": _Datetime}))


def hook_timezone(timezone: Any) -> None:
    """Makes `timezone.now` call our stand-in, by renaming the global that its code looks up.

    The module's own `datetime` must stay the real class, since sites import it from there.
    """
    code = timezone.now.__code__
    if "datetime" not in code.co_names:
        raise TypeError("timezone.now does not call datetime.now")
    timezone._unstale_datetime = _Datetime
    names = tuple("_unstale_datetime" if name == "datetime" else name for name in code.co_names)
    timezone.now.__code__ = code.replace(co_names=names)


INTEGRATION = Integration(
    name="django-clock",
    fits=(DJANGO,),
    patches={
        "django.utils.timezone": hook_timezone,
        "django.utils.timesince": hook,
        "django.contrib.humanize.templatetags.humanize": hook,
    },
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
