"""Rails chooses a page's format by `Accept`, and ignores that header when it is a browser's."""

import re

from unstale.frameworks.reduction import Reduction

FORMAT = "(format)"  # as the Ruby agent reports it

_BROWSER_LIKE = re.compile(r",\s*\*/\*|\*/\*\s*,", re.ASCII)


def needless_vary(looked_up: set[str]) -> set[str]:
    """What to ignore in Vary. Rails names Accept only when it heeds it, and then the key holds it anyway."""
    return {"accept"} if FORMAT in looked_up and "accept" not in looked_up else set()


def _unless_a_browsers(accepted: str) -> str:
    return "" if _BROWSER_LIKE.search(accepted) else accepted


REDUCTIONS = {FORMAT: Reduction("accept", _unless_a_browsers)}
