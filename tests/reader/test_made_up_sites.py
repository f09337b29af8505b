"""Random sites and random visitors, with commits, deploys and the passing of time in between.

For more sites than the usual few, or for one that failed:

    SEEDS=0-999 make test ARGS="tests/reader/test_made_up_sites.py --timeout 0"
"""

import random
import time
from collections import Counter
from pprint import pformat
from typing import NamedTuple

import pytest

from tests.reader.made_up import (
    CLICK_IDS,
    VALUES,
    Crashed,
    PageMaker,
    answer,
    make_up_values,
    make_up_visitors,
)
from tests.reader.made_up_budget import Budget
from tests.reader.made_up_site import OWN, MadeUpSite
from tests.reader.made_up_stories import BROKEN, Browser, end_hit_for_pass, play_each, seeds, shown

SEEDS = seeds("0-19")
STEPS = 70
LONGER_THAN_ANY_LIFE = 8 * 86_400

# Lines of a map, and the names that they say no page reads.
MAPS = {
    "": (),
    'ignore_query = ["gclid", "utm_*"]': CLICK_IDS,
    'ignore_headers = ["user-agent", "referer"]': ("user-agent", "referer"),
}


@pytest.mark.timeout(600)
def test_each_visitor_gets_what_the_site_would_have_sent_for_one_render_at_most(
    rig, clock, notices, pool, monkeypatch
):
    counts = play_each(SEEDS, lambda seed: Story(seed, rig, clock, pool, monkeypatch))
    if len(SEEDS) >= 20:  # one site alone may have nothing that can be shared
        assert counts["hit"] > counts["requests"] / 10  # or it would pass with no cache at all


class Process(NamedTuple):
    """A reader, with a memory of its own."""

    app: object
    site: MadeUpSite
    release: str


class Story:
    """One site, from its first request to its last."""

    def __init__(self, seed, rig, clock, pool, monkeypatch):
        self._seed, self._rig, self._clock, self._pool = seed, rig, clock, pool
        self._monkeypatch = monkeypatch
        self._draw = draw = random.Random(seed)
        self._watched = rig.kind != "proxy"
        self._map = draw.choice(list(MAPS))
        # A middleware sees a lookup of a click id, whatever the map says.
        unread = [name for name in MAPS[self._map] if not (self._watched and name in CLICK_IDS)]
        self._maker = PageMaker(draw, self._watched, unread)

        # The second route has `vary` and `vary_cookies`.
        self._path = f"{draw.choice(['/posts', '/themed'])}/s{seed}"
        self._data = {kind: make_up_values(draw, kind) for kind in ("row", "file")}
        self._visitors = make_up_visitors(draw, 6)
        self._browsers = [Browser(visitor) for visitor in self._visitors]
        self._has_failed = False  # in any render so far
        self._bypassed = set()  # the visitors whose last request went round the cache
        self._processes, self._renders, self._told = [], [], []
        self._budget = Budget(self._visitors, rig.kind, self._path.startswith("/themed"))
        self.counts = Counter()

    def play(self):
        self._deploy()
        events = {
            self._visit: 76,
            self._crowd: 3,
            self._commit: 10,
            self._let_time_pass: 5,
            self._edit_file: 3,
            self._deploy: 3,
        }
        for event in self._draw.choices(list(events), list(events.values()), k=STEPS):
            event()
        self._end_in_hits()

    def describe(self):
        pages = {process.release: process.site.pages[self._path] for process in self._processes}
        visitors = dict(enumerate(visitor.has for visitor in self._visitors))
        facts = (self._map, self._path, pages, visitors, self._data)
        return "\n".join([*(pformat(fact, width=300) for fact in facts), *self._told[-25:]])

    def _visit(self):
        draw = self._draw
        number, process = draw.randrange(len(self._visitors)), draw.choice(self._processes)
        self._ask_alone(number, process, draw.choice(["GET"] * 10 + ["HEAD", "revalidate"]))

    def _crowd(self):
        """Their renders cannot be told apart, so only their responses are judged."""
        process = self._enter(self._draw.choice(self._processes))
        first = self._draw.choice(self._visitors)
        numbers = [n for n, visitor in enumerate(self._visitors) if self._url(visitor) == self._url(first)]
        asking = [self._pool.submit(self._ask, number, process, "GET") for number in numbers]
        for asked in asking:
            asked.result()
        self._budget.learn(self._url(first), process.release, self._finished_renders(), self._bypassed)

    def _commit(self):
        self._data["row"] = make_up_values(self._draw, "row")
        self._rig.change(f"s{self._seed}")
        self._told.append(f"commit {self._data['row']}")
        if self._draw.random() < 0.7:
            end_hit_for_pass(self._rig, self._path)

    def _let_time_pass(self, seconds=None):
        seconds = seconds or self._draw.choice([20, 40, 300, 3000])
        self._clock.skip(seconds)
        end_hit_for_pass(self._rig, self._path)
        self._told.append(f"{seconds} s pass")

    def _edit_file(self):
        """Only the end of a page's life brings this to visitors."""
        self._data["file"] = make_up_values(self._draw, "file")
        self._told.append(f"edit {self._data['file']}")
        self._let_time_pass(LONGER_THAN_ANY_LIFE)

    def _deploy(self):
        """Under a middleware, one process of the old release may go on beside the new ones."""
        rig, release = self._rig, f"r{len(self._told)}"
        self._monkeypatch.setenv("UNSTALE_RELEASE", release)
        pages, data = {self._path: self._maker.page()}, {self._path: self._data}
        rig.site = MadeUpSite(pages, data, self._renders, behind_proxy=not self._watched)
        self._processes = self._processes[-1:] if self._watched and self._draw.random() < 0.5 else []
        for _ in range(2):
            rig.restart(self._map, publish=not self._told)
            self._processes.append(Process(rig.front.app, rig.site, release))
            self._told.append(f"start {release}")
        rig.session.confirm(rig.session.now(), 600)

    def _end_in_hits(self):
        """Whatever came before, all who may share a page are soon served from the cache."""
        process = self._processes[-1]
        for number, visitor in enumerate(self._visitors):
            outcomes = []
            # One request makes the key known and one stores its page. One more may learn a lookup.
            while len(outcomes) < 4 and "hit" not in outcomes:
                end_hit_for_pass(self._rig, self._path)
                outcomes.append(self._ask_alone(number, process, "GET"))
            if "outage" in outcomes:
                continue
            if self._budget.is_owed_hits(self._url(visitor), visitor, *self._truth(visitor, process)):
                assert "hit" in outcomes
                self.counts["owed a hit"] += 1

    def _ask_alone(self, number, process, how):
        visitor = self._visitors[number]
        outcome = self._ask(number, self._enter(process), how)
        renders = self._finished_renders()
        self._told[-1] += f", renders: {['key' if render.is_from_key else 'own' for render in renders]}"
        if outcome == "hit":
            assert renders == []
        if len(renders) > 1:
            assert [render.is_from_key for render in renders] == [True, False]
            excuse = self._budget.excuse(self._url(visitor), process.release, visitor, renders[0])
            assert excuse, f"a second render, after {renders[0]}"
            self.counts[f"second render: {excuse}"] += 1
        self._budget.learn(self._url(visitor), process.release, renders, self._bypassed)
        return outcome

    def _ask(self, number, process, how):
        """Checks the response against the oracle, and returns what the cache says that it did."""
        visitor = self._visitors[number]
        true, body, _ = self._truth(visitor, process)
        method = "HEAD" if how == "HEAD" and body is not None else "GET"
        response, got = self._browsers[number].ask(
            self._rig.get, self._path, method, revalidate=how == "revalidate", **{OWN: str(number)}
        )
        outcome = response.cache if response else "broken"
        self._bypassed.discard(number)
        if response and "fwd=bypass" in response.headers["cache-status"]:
            self._bypassed.add(number)
        self._told.append(f"visitor {number} {how} at {process.release}: {outcome}")
        self.counts.update(["requests", outcome])

        if outcome == "outage":
            # Only a file can make the site fail with no commit. The visitor has their own page from before.
            assert self._has_failed or any(render.has_failed for render in self._renders)
            true, body, _ = self._truth(visitor, process, file=self._other_file())
        if body is None:
            assert got == BROKEN
        else:
            assert got == shown(true.status, true.headers, "" if method == "HEAD" else body)
        return outcome

    def _truth(self, visitor, process, **instead):
        """The oracle: the site's answer with no cache, its body unless it crashes, and what it looks up."""
        inputs, data = set(), self._data | instead

        def look_up(input):
            inputs.add(input)
            return data[input.kind][input.name] if input.kind in data else visitor.look_up(input)

        try:
            true = answer(process.site.pages[self._path], look_up)
            return true, b"".join(true.parts).decode(), inputs
        except Crashed:
            return None, None, inputs

    def _other_file(self):
        (other,) = set(VALUES["file"]["banner"]) - {self._data["file"]["banner"]}
        return {"banner": other}

    def _url(self, visitor):
        return visitor.target(self._path, click_ids=False)

    def _enter(self, process):
        self._rig.front.app = process.app
        return process

    def _finished_renders(self):
        # Sooner than `rig.settle`, whose pauses would be most of this test's time.
        deadline = time.monotonic() + 60
        while self._rig.front.busy or self._rig.origin.busy:
            assert time.monotonic() < deadline
            time.sleep(0.0005)
        renders = self._renders.copy()
        self._renders.clear()
        self._has_failed |= any(render.has_failed for render in renders)
        return renders
