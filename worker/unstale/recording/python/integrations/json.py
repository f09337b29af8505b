"""The `json` module, when it is given a part of the request.

Its compiled encoder writes an empty dictionary without calling any of its methods, so our containers
cannot report that read themselves.
"""

from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.containers import report_empty
from unstale.recording.python.transient import during_renders
from unstale.recording.python.wrapping import surrounded


def hook(module: Any) -> None:
    during_renders(module.JSONEncoder, "encode", lambda encode: surrounded(encode, _encode))


def _encode(_: Recorder, original: Any, encoder: Any, /, o: Any) -> Any:
    text = original(encoder, o)
    if "{}" in text:
        report_empty(o)
    return text


INTEGRATION = Integration(
    name="json",
    patches={"json.encoder": hook},
    without=Cost.WHOLE_REQUEST,
)
