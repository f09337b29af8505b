"""A reduction maps a header's many values to the few that a framework tells apart."""

from collections.abc import Callable
from typing import NamedTuple


class Reduction(NamedTuple):
    """The key holds the plainest value of the header that the framework reads in the same way.

    So visitors who send "fr-CH, en" and "fr" share the French page.
    """

    header: str
    plainest: Callable[[str], str]  # "" stands for no header
