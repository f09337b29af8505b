"""What a framework makes of a header that has very many values.

A page can vary on such a reading, as it does on a header. Its key then holds the plainest value of the
header that is read in the same way, so that all such visitors share the page.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from unstale.recording.python.request.language import LANGUAGE, chosen_language

CRAWLER = "(crawler)"  # Next.js renders a page differently for one, and sends no Vary
# The Node agent has the same words, and checks that they cover every crawler that the site's Next.js knows.
_CRAWLER_WORDS = re.compile(
    "bot|spider|slurp|google|lighthouse|yandex|sogou|tumblr|vkshare|preview|archiver|facebook|whatsapp|yeti"
)
_MAX_REMEMBERED = 1024  # characters


class Reading(NamedTuple):
    header: str
    plainest: Callable[[str], str]  # "" stands for no header

    def of(self, headers: Mapping[str, str]) -> str:
        return self.plainest(headers.get(self.header, ""))


def _unless_a_browser(agent: str) -> str:
    return agent if len(agent) > _MAX_REMEMBERED or _is_crawler(agent) else ""


@lru_cache(maxsize=1024)
def _is_crawler(agent: str) -> bool:
    return bool(_CRAWLER_WORDS.search(agent.lower()))


READINGS = {
    LANGUAGE: Reading("accept-language", chosen_language),
    CRAWLER: Reading("user-agent", _unless_a_browser),
}
