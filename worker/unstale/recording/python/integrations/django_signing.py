"""Django's signatures that expire, and its tokens for resetting a password."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.signatures import hook_timestamp_signer, note_signature
from unstale.recording.python.wrapping import before


def hook_tokens(tokens: Any) -> None:
    before(tokens.PasswordResetTokenGenerator, "make_token check_token", note_signature)


INTEGRATION = Integration(
    name="django-signing",
    patches={"django.core.signing": hook_timestamp_signer, "django.contrib.auth.tokens": hook_tokens},
    without=Cost.SHORT_LIFE,
    used_through={
        "django.core.signing": "TimestampSigner.sign TimestampSigner.unsign",
        "django.contrib.auth.tokens": "PasswordResetTokenGenerator.make_token"
        " PasswordResetTokenGenerator.check_token",
    },
    needed=minds_unseen_inputs,
)
