"""The release in a key, for a site that follows its APIs: the site's own, and then a word for each API."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from unstale.tags import digest

_UNKNOWN = " api:none"  # for an API whose greeting gave no release
_API_WORDS = re.compile(r"(?: api:\S+)*")


class Greeting(msgspec.Struct):
    """An agent's answer to a greeting. It is empty for an API that has no agent."""

    nonce: str = ""
    release: str | None = None
    apis: dict[str, "Greeting | None"] = {}  # by origin. None for one that did not answer

    def keeping(self, earlier: "Greeting | None") -> "Greeting":
        """This greeting, with the earlier answer of each API that is down, so that its pages are still
        served.
        """
        apis = {}
        for origin, answer in self.apis.items():
            before = earlier.apis.get(origin) if earlier else None
            apis[origin] = answer.keeping(before) if answer else before
        return Greeting(self.nonce, self.release, apis)

    @property
    def key_release(self) -> str:
        return (self.release or "") + "".join(sorted(self._api_words()))

    def _api_words(self) -> Iterator[str]:
        for api in self.apis.values():
            yield _word(api.release) if api and api.release is not None else _UNKNOWN
            if api:
                yield from api._api_words()


class KeyRelease(NamedTuple):
    text: str

    def is_of_site(self, release: str) -> bool:
        return self.text.startswith(release) and bool(_API_WORDS.fullmatch(self.text, len(release)))

    def holds_api(self, release: str) -> bool:
        return _word(release) in self.text

    @property
    def lacks_an_api(self) -> bool:
        return _UNKNOWN in self.text


def _word(release: str) -> str:
    return f" api:{digest(release, 8)}"
