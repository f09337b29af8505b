"""Django boils `Accept-Language` down to one of the site's languages.

A page that read the header in no other way is the same for "fr-CH, en" as for "fr", so they share a key.
"""

import sys
from functools import lru_cache
from types import SimpleNamespace

# Stands for `Accept-Language` in a render log, and in what a page varies on, if only Django read it.
LANGUAGE = "(language)"
CHOOSER = "django.utils.translation.trans_real"
_MAX_REMEMBERED = 200  # characters


def chosen_language(accepted: str) -> str:
    """The plainest header from which Django would choose the same language. "" stands for none."""
    if CHOOSER not in sys.modules or len(accepted) > _MAX_REMEMBERED:
        return accepted
    return _plainest(accepted)


@lru_cache(maxsize=1024)
def _plainest(accepted: str) -> str:
    language = _choose(accepted)
    return next(header for header in ("", language, accepted) if _choose(header) == language)


def _choose(accepted: str) -> str:
    request = SimpleNamespace(COOKIES={}, META={"HTTP_ACCEPT_LANGUAGE": accepted})
    return str(sys.modules[CHOOSER].get_language_from_request(request))
