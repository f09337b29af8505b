"""Notes the CSRF tokens that Django issues to a render, so that each becomes a slot in the stored page."""

import sys
from typing import Any

from unstale.recording.python.discarded import is_discarded
from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.integrations.django import DJANGO
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.wrapping import around

_MODULE = "django.middleware.csrf"


def hook(module: Any) -> None:
    def mask(recorder: Recorder, original: Any, secret: str) -> Any:
        token, caller = original(secret), sys._getframe()
        while caller.f_globals["__name__"].startswith(("unstale.recording.", _MODULE)) and caller.f_back:
            caller = caller.f_back
        # `ensure_csrf_cookie` asks for a token only to have the cookie set.
        recorder.log.csrf_tokens.append("" if is_discarded(caller) else token)
        return token

    # Modules import `get_token` by name, so replacing that one would miss their calls.
    around(module, "_mask_cipher_secret", mask)


INTEGRATION = Integration(
    name="django-csrf",
    fits=(DJANGO,),
    patches={"django.middleware.csrf": hook},
    without=Cost.NO_TOKENS,
)
