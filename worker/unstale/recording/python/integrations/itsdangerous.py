"""itsdangerous, whose signatures may expire."""

from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.signatures import hook_timestamp_signer

INTEGRATION = Integration(
    name="itsdangerous",
    patches={"itsdangerous.timed": hook_timestamp_signer},
    without=Cost.SHORT_LIFE,
    used_through={"itsdangerous.timed": "TimestampSigner.get_timestamp"},
    needed=minds_unseen_inputs,
)
