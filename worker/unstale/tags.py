"""Tags: the names by which a change finds the pages that depend on it.

A tag is a rule's id followed by a digest of parameter values. The id alone is the rule's *wide*
tag: invalidating it drops every page that carries any tag of that rule. A collision of digests
drops a page too many, never one too few.
"""

from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping
from hashlib import blake2b

import msgspec

Tag = str

ID_LENGTH = 6
TAG_LENGTH = 2 * ID_LENGTH


def digest(text: str, length: int = ID_LENGTH) -> str:
    hashed = blake2b(text.encode(errors="surrogatepass"), digest_size=length).digest()
    return urlsafe_b64encode(hashed)[:length].decode()


class Recipe(msgspec.Struct, frozen=True):
    """How a page's parameters make its tags for one rule."""

    rule: str


def page_tags(recipes: Iterable[Recipe], params: Mapping[str, object]) -> set[Tag]:
    """The tags of a page, each TAG_LENGTH long."""
    return {recipe.rule + digest("") for recipe in recipes}
