"""SvelteKit: the `__data.json` that its router fetches on each navigation."""

import re

NAME = "sveltekit"  # as the Node agent reports it, for data whose Cache-Control the site has left alone

# Only SvelteKit itself can write these: quotes in the site's text are escaped, and its objects are flattened.
_FAILURE = re.compile(rb'\{"type":(?:"error"|"redirect"|"chunk","id":\d+,"error")')


def is_default_header(framework: str, name: str, value: str) -> bool:
    return (framework, name, value) == (NAME, "cache-control", "private, no-store")


def hides_a_status(framework: str, body: bytes) -> bool:
    """Whether the data stands for an error or a redirect. SvelteKit sends those with status 200 too."""
    return framework == NAME and _FAILURE.search(body) is not None
