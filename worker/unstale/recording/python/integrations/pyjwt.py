"""PyJWT. A page must not outlive a token that it checked or made."""

import time
from typing import Any

from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.signatures import note_new_signature, note_signature
from unstale.recording.python.wrapping import before


def hook(api: Any) -> None:
    """Hooks the methods that `jwt.encode` and `jwt.decode` call, since those two were bound at import."""

    def check(recorder: Recorder, _jwt: Any, payload: Any, /, *_: Any, **__: Any) -> None:
        for claim in payload.keys() & {"exp", "nbf"}:
            note_signature(recorder)
            if isinstance(payload[claim], int | float) and payload[claim] > time.time():
                recorder.end_by(payload[claim])

    def encode(recorder: Recorder, _jwt: Any, payload: Any, /, *_: Any, **__: Any) -> None:
        if isinstance(payload.get("exp"), int | float):
            note_new_signature(recorder, payload["exp"] - time.time())

    before(api.PyJWT, "_validate_claims", check)
    before(api.PyJWT, "_encode_payload", encode)


INTEGRATION = Integration(
    name="pyjwt",
    fits=(Library("PyJWT", "jwt", oldest="2.7.0", newest="2.15"),),
    patches={"jwt.api_jwt": hook},
    without=Cost.NOT_STORED,  # a token may end sooner than the short life
    used_through={
        "jwt.algorithms": "HMACAlgorithm.sign RSAAlgorithm.sign RSAAlgorithm.verify RSAPSSAlgorithm.sign"
        " RSAPSSAlgorithm.verify ECAlgorithm.sign ECAlgorithm.verify OKPAlgorithm.sign OKPAlgorithm.verify"
    },
)
