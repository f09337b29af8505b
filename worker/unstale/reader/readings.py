"""What a framework makes of a header that has very many values.

A render log names the reading in place of its header, if nothing but the framework looked at that. The key
then holds the plainest value with the same reading, so that all such visitors share one page.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from unstale.recording.python.request.language import LANGUAGE, chosen_language

# The Node agent has the same words, and checks that they cover every crawler that the site's Next.js knows.
_CRAWLER = re.compile(
    "bot|spider|slurp|google|lighthouse|yandex|sogou|tumblr|vkshare|preview|archiver|facebook|whatsapp|yeti"
)


class Reading(NamedTuple):
    header: str
    plainest: Callable[[str], str]  # "" stands for no header

    def of(self, headers: Mapping[str, str]) -> str:
        return self.plainest(headers.get(self.header, ""))


@lru_cache(maxsize=1024)
def _is_crawler(agent: str) -> bool:
    return bool(_CRAWLER.search(agent.lower()))


READINGS = {
    LANGUAGE: Reading("accept-language", chosen_language),
    "(crawler)": Reading("user-agent", lambda agent: agent if _is_crawler(agent[:1024]) else ""),
}


def with_readings(vary: tuple[str, ...], looked_up: Collection[str]) -> tuple[str, ...]:
    """What a page varies on, with each reading in the place of its header."""
    names = {
        reading.header: name
        for name, reading in READINGS.items()
        if name in looked_up and reading.header not in looked_up
    }
    return *names.values(), *(name for name in vary if name not in names)
