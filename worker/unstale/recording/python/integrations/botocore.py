"""botocore's signed URLs, for S3 and its kin, as django-storages makes them."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.signatures import note_new_signature, note_signature
from unstale.recording.python.wrapping import before


def hook(signers: Any) -> None:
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
            note_new_signature(recorder, float(expires_in))

    before(signers.RequestSigner, "generate_presigned_url", presign)
    before(signers.S3PostPresigner, "generate_presigned_post", note_signature)
    before(signers.CloudFrontSigner, "generate_presigned_url", note_signature)


INTEGRATION = Integration(
    name="botocore",
    patches={"botocore.signers": hook},
    without=Cost.NOT_STORED,
    used_through={"botocore.signers": "RequestSigner.sign CloudFrontSigner.generate_presigned_url"},
)
