"""What the stories of random visitors share, whether they reach a reader directly or through Varnish."""

import os
from collections import Counter
from http.client import IncompleteRead

from unstale.store.operation import Call

BROKEN = "an error, or a response that breaks off"


def seeds(usual):
    """Those in SEEDS, as in "7" or "0-999", or else the usual ones."""
    first, _, last = os.environ.get("SEEDS", usual).partition("-")
    return range(int(first), int(last or first) + 1)


def play_each(seeds, make_story):
    """Returns the sum of their counts. A failure tells its seed and its story."""
    counts = Counter()
    for seed in seeds:
        story = make_story(seed)
        try:
            story.play()
        except AssertionError as error:
            error.add_note(f"SEEDS={seed}\n{story.describe()}")
            raise
        counts += story.counts
    print(dict(sorted(counts.items())))
    return counts


def end_hit_for_pass(rig, path):
    """Redis ends these marks by its own clock, which the test cannot move."""
    for key in rig.link.perform(Call(("KEYS", f"*lease:*{path}*"))):
        rig.link.perform(Call(("DEL", key)))


def shown(status, headers, body):
    """What is compared with the oracle's answer."""
    return status, headers.get("x-shown"), headers.get("set-cookie"), body.split()


class Browser:
    """One visitor's. It keeps their last page, and can ask whether that is still good."""

    def __init__(self, visitor):
        self._visitor, self._etag, self._kept = visitor, None, ""

    def ask(self, get, path, method, *, revalidate, **more):
        """Returns the response, unless it is broken, and what the visitor is shown."""
        headers = self._visitor.headers | more | {"source": self._visitor.has["address"]["client"]}
        if revalidate and self._etag:
            headers["if-none-match"] = self._etag
        try:
            response = get(self._visitor.target(path), method, **headers)
        except IncompleteRead:
            return None, BROKEN
        # A server's own answer to a crash has none of the site's headers.
        if response.status >= 500 and "x-shown" not in response.headers:
            return None, BROKEN
        if response.status == 304:
            return response, shown(200, response.headers, self._kept)
        if method == "GET" and response.status == 200 and "etag" in response.headers:
            self._etag, self._kept = response.headers["etag"], response.text
        return response, shown(response.status, response.headers, response.text)
