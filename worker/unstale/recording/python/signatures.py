"""Signatures that expire. A page that checked one, or that holds one in a link, must not outlive it."""

import time
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import doubt
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before


def note_signature(recorder: Recorder, /, *_: Any, **__: Any) -> None:
    doubt(recorder, Reason.SIGNATURE)


def note_new_signature(recorder: Recorder, seconds: float) -> None:
    """Notes a signature that the render made, and ends the page's life halfway through the signature's.

    The last visitor to get the page then still has time to use it.
    """
    note_signature(recorder)
    if Reason.SIGNATURE in recorder.log.doubts:
        recorder.end_by(time.time() + seconds / 2)


def hook_timestamp_signer(module: Any) -> None:
    """Hooks the `TimestampSigner` of Django or itsdangerous.

    Its signatures do not say how long they last, so the page only gets the short life.
    """

    def unsign(recorder: Recorder, _signer: Any, /, *args: Any, **kwargs: Any) -> None:
        if (args[1] if len(args) > 1 else kwargs.get("max_age")) is not None:
            note_signature(recorder)

    before(module.TimestampSigner, "sign", note_signature)
    before(module.TimestampSigner, "unsign", unsign)
