"""Django boils `Accept-Language` down to one of the site's languages.

A page that read the header in no other way is the same for "fr-CH, en" as for "fr", so they share a key.
"""

import sys
from contextlib import suppress
from functools import lru_cache
from importlib import import_module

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
    return language if _choose(language) == language else accepted


def _choose(accepted: str) -> str:
    """As `get_language_from_request` does, without its default: a site may set that for each request."""
    django = import_module(CHOOSER)  # this waits, if another thread is still importing it
    for language, _ in django.parse_accept_lang_header(accepted):
        if language == "*":
            break
        if django.language_code_re.search(language):
            with suppress(LookupError):
                return str(django.get_supported_language_variant(language))
    return ""
