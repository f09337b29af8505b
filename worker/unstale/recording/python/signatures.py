"""Signatures that expire. A page that checked one, or that holds one in a link, must not outlive it."""

import time
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import doubt
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import before


def _timed(recorder: Recorder, /, *_: Any, **__: Any) -> None:
    doubt(recorder, Reason.SIGNATURE)


def _made(recorder: Recorder, seconds: float) -> None:
    """Whoever gets the page last still has half of the signature's life to use it in."""
    _timed(recorder)
    if Reason.SIGNATURE in recorder.log.doubts:
        recorder.end_by(time.time() + seconds / 2)


def hook_timestamp_signer(module: Any) -> None:
    """Django's and itsdangerous's are alike. Only whoever checks one knows how long it lasts."""

    def unsign(recorder: Recorder, _signer: Any, /, *args: Any, **kwargs: Any) -> None:
        if (args[1] if len(args) > 1 else kwargs.get("max_age")) is not None:
            _timed(recorder)

    before(module.TimestampSigner, "sign", _timed)
    before(module.TimestampSigner, "unsign", unsign)


def hook_django_tokens(tokens: Any) -> None:
    before(tokens.PasswordResetTokenGenerator, "make_token check_token", _timed)


def hook_pyjwt(api: Any) -> None:
    """`jwt.encode` and `jwt.decode` were bound at import, so these are methods that they call."""

    def check(recorder: Recorder, _jwt: Any, payload: Any, /, *_: Any, **__: Any) -> None:
        for claim in payload.keys() & {"exp", "nbf"}:
            _timed(recorder)
            if isinstance(payload[claim], int | float) and payload[claim] > time.time():
                recorder.end_by(payload[claim])

    def encode(recorder: Recorder, _jwt: Any, payload: Any, /, *_: Any, **__: Any) -> None:
        if isinstance(payload.get("exp"), int | float):
            _made(recorder, payload["exp"] - time.time())

    before(api.PyJWT, "_validate_claims", check)
    if hasattr(api.PyJWT, "_encode_payload"):  # from 2.7
        before(api.PyJWT, "_encode_payload", encode)


def hook_botocore(signers: Any) -> None:
    """The URLs of S3 and its kin, as django-storages makes them."""

    def presign(
        recorder: Recorder,
        signer: Any,
        request_dict: Any,
        operation_name: Any,
        expires_in: Any = 3600,
        *_: Any,
        **__: Any,
    ) -> None:
        if isinstance(signer.signature_version, str):  # or else it is UNSIGNED, for a public bucket
            _made(recorder, float(expires_in))

    before(signers.RequestSigner, "generate_presigned_url", presign)
    before(signers.S3PostPresigner, "generate_presigned_post", _timed)
    before(signers.CloudFrontSigner, "generate_presigned_url", _timed)
