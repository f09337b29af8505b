"""A reduction is the little that a framework makes of a header with very many values."""

from collections.abc import Callable
from typing import NamedTuple


class Reduction(NamedTuple):
    """The key holds the plainest value of the header that the framework reads in the same way.

    So visitors who send "fr-CH, en" and "fr" share the French page.
    """

    header: str
    plainest: Callable[[str], str]  # "" stands for no header
