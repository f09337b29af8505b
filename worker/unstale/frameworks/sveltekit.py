"""SvelteKit: the `__data.json` that its router fetches on each navigation."""

import re

NAME = "sveltekit"  # as the Node agent reports it, for data whose Cache-Control the site has left alone

# A text's quotes are escaped, and the site's own objects are flattened. So only SvelteKit writes these.
_FAILURE = re.compile(rb'\{"type":(?:"error"|"redirect"|"chunk","id":\d+,"error")')


def is_default_header(framework: str, name: str, value: str) -> bool:
    return (framework, name, value) == (NAME, "cache-control", "private, no-store")


def hides_a_status(framework: str, body: bytes) -> bool:
    """Data is sent with a 200 even where its page is an error or a redirect."""
    return framework == NAME and _FAILURE.search(body) is not None
