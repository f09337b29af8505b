"""Notes the random bytes that a render draws, so that a CSP nonce made of them can become a slot."""

from functools import partial
from typing import Any

from unstale.recording.python.functions import replace_function
from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import surrounded

MAX_DRAWS = 256
NONCE_BYTES = range(12, 129)


def _draw(recorder: Recorder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    drawn = original(*args, **kwargs)
    if len(drawn) in NONCE_BYTES and len(recorder.log.random) < MAX_DRAWS:
        recorder.log.random.append(drawn)
    return drawn


watch = partial(surrounded, hook=_draw)


def hook_os(os: Any) -> None:
    replace_function(os, "urandom", watch)  # for django-csp, and for `uuid4`


def hook_secrets(secrets: Any) -> None:
    replace_function(secrets, "token_bytes", watch)  # `token_urlsafe` and `token_hex` call it


INTEGRATION = Integration(
    name="random", patches={"os": hook_os, "secrets": hook_secrets}, without=Cost.NO_NONCES
)
