"""The `json` module, when it is given a part of the request."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.containers import (
    report_empty,
)
from unstale.recording.python.wrapping import around


def hook(module: Any) -> None:
    """Its compiled encoder writes an empty dictionary without calling any of its methods."""

    def encode(_: Recorder, original: Any, encoder: Any, /, o: Any) -> Any:
        if "{}" in (text := original(encoder, o)):
            report_empty(o)
        return text

    around(module.JSONEncoder, "encode", encode)


INTEGRATION = Integration(
    name="json",
    patches={"json.encoder": hook},
    without=Cost.WHOLE_REQUEST,
)
