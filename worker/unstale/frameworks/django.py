"""Django boils `Accept-Language` down to one of the site's languages."""

import sys
from contextlib import suppress
from functools import lru_cache
from importlib import import_module

from unstale.frameworks.reduction import Reduction
from unstale.recording.python.request.language import CHOOSER, LANGUAGE

_MAX_REMEMBERED = 200  # characters


def needless_vary(looked_up: set[str]) -> set[str]:
    """What to ignore in Vary. LocaleMiddleware names Accept-Language, but uses only the chosen language."""
    return {"accept-language"} if LANGUAGE in looked_up and "accept-language" not in looked_up else set()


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
    """The language that `get_language_from_request` would choose, or "" in place of its default.

    The default is left out because a site may set it for each request.
    """
    django = import_module(CHOOSER)  # this waits, if another thread is still importing it
    for language, _ in django.parse_accept_lang_header(accepted):
        if language == "*":
            break
        if django.language_code_re.search(language):
            with suppress(LookupError):
                return str(django.get_supported_language_variant(language))
    return ""


REDUCTIONS = {LANGUAGE: Reduction("accept-language", chosen_language)}
