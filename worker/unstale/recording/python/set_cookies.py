"""For `doctor`: where a render set each cookie. Django, Werkzeug and Starlette all spell the call alike."""

from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.clues import note_clue
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before


def hook_set_cookie(response_class: Any) -> None:
    def setting(recorder: Recorder, _response: Any, /, key: object = "", *_: Any, **__: Any) -> None:
        note_clue(recorder.log, Reason.SET_COOKIE, str(key))

    before(response_class, "set_cookie", setting)
