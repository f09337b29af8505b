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
    """Whoever gets the page last still has half of the signature's life to use it in."""
    note_signature(recorder)
    if Reason.SIGNATURE in recorder.log.doubts:
        recorder.end_by(time.time() + seconds / 2)


def hook_timestamp_signer(module: Any) -> None:
    """Django's and itsdangerous's are alike. Only whoever checks one knows how long it lasts."""

    def unsign(recorder: Recorder, _signer: Any, /, *args: Any, **kwargs: Any) -> None:
        if (args[1] if len(args) > 1 else kwargs.get("max_age")) is not None:
            note_signature(recorder)

    before(module.TimestampSigner, "sign", note_signature)
    before(module.TimestampSigner, "unsign", unsign)
