"""All that the reader must know of particular frameworks. It uses only what is named here."""

from unstale.frameworks import django, nextjs, rails, sveltekit
from unstale.frameworks.django_csrf import find_tokens
from unstale.frameworks.django_csrf import is_csrf_cookie as is_slot_cookie
from unstale.frameworks.django_csrf import issue as issue_token
from unstale.frameworks.nextjs import timeless_pieces
from unstale.frameworks.sveltekit import hides_a_status

__all__ = [
    "REDUCTIONS",
    "find_tokens",
    "hides_a_status",
    "is_default_header",
    "is_slot_cookie",
    "issue_token",
    "reduced_lookups",
    "timeless_pieces",
]

# The key is the name that stands for the reduction among a render's lookups, such as "(crawler)".
REDUCTIONS = django.REDUCTIONS | nextjs.REDUCTIONS | rails.REDUCTIONS


def reduced_lookups(framework: str, headers: set[str], vary: set[str]) -> tuple[set[str], set[str]]:
    """The headers that a render looked up, and those in its Vary, corrected for the framework's habits.

    `framework` is what the site's agent calls the one that rendered the page, or "".
    """
    needless = django.needless_vary(headers) | rails.needless_vary(headers)
    return headers | nextjs.own_lookups(framework), vary - needless


def is_default_header(framework: str, name: str, value: str) -> bool:
    """Whether the framework sends this response header by default, so that it says nothing of the page."""
    return any(each.is_default_header(framework, name, value) for each in (nextjs, sveltekit))
