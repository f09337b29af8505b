"""Random sites and random visitors through Varnish, with purges that come at once, late or never.

For more sites than the usual few, or for one that failed:

    SEEDS=0-199 make test ARGS="tests/edge/test_visitors.py --timeout 0"
"""

import random
import time
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from math import inf
from pprint import pformat

import pytest

from tests.edge.maps import TRUSTED, edge_line
from tests.edge.servers import is_from_varnish
from tests.reader.made_up import Crashed, PageMaker, answer, make_up_values, make_up_visitors
from tests.reader.made_up_site import MadeUpSite
from tests.reader.made_up_stories import BROKEN, Browser, end_hit_for_pass, play_each, seeds, shown
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.reader import edge
from unstale.reader.edge_rules import page_key, site_key
from unstale.store.edge import Cursor, dropped_since

SEEDS = seeds("0-7")
STEPS = 50
BOUND = 2  # seconds

# Lines of a map, and the names that they say no page reads.
MAPS = {
    edge_line(): (),
    edge_line(more='cookies = ["sessionid", "wp_*"]'): (),
    edge_line() + 'ignore_headers = ["user-agent", "referer"]': ("user-agent", "referer"),
}


@pytest.mark.timeout(600)
def test_no_visitor_gets_a_wrong_page_nor_one_past_the_bound(rig, clock, notices, varnish_for, monkeypatch):
    monkeypatch.setattr(edge, "time", clock)
    counts = play_each(SEEDS, lambda seed: Story(seed, rig, clock, varnish_for, monkeypatch))
    if len(SEEDS) >= 8:  # or it would pass with an edge that keeps nothing
        assert counts["from Varnish"] > counts["requests"] / 50


@dataclass
class Version:
    """Of the site. The edge may serve it until its purge arrives, or else for the bound."""

    page: object
    data: dict
    ended: float = inf
    keys: tuple = ()  # of its purge


class Story:
    def __init__(self, seed, rig, clock, varnish_for, monkeypatch):
        self._seed, self._rig, self._clock, self._monkeypatch = seed, rig, clock, monkeypatch
        self._draw = draw = random.Random(seed)
        self._watched = rig.kind != "proxy"
        lines = draw.choice(list(MAPS))
        self._map = f'max_staleness = "{BOUND}s"\n{TRUSTED}{lines}'
        self._maker = PageMaker(draw, self._watched, MAPS[lines])
        self._path = f"{draw.choice(['/posts', '/themed'])}/s{seed}"
        self._data = {kind: make_up_values(draw, kind) for kind in ("row", "file")}
        self._visitors = make_up_visitors(draw, 6)
        if self._watched:  # a middleware's site sees Varnish's address
            for visitor in self._visitors:
                visitor.has["address"] = {"client": "127.0.0.1"}
        self._browsers = [Browser(visitor) for visitor in self._visitors]
        self._told, self.counts = [], Counter()
        self._present, self._unpurged, self._delayed = self._start_release(), [], []
        self._varnish = varnish_for(rig.config, rig.port)
        self._cursor, _ = rig.link.run(dropped_since(rig.session.shard, Cursor()))

    def play(self):
        events = {
            self._visit: 72,
            self._commit: 12,
            self._deliver_purge: 3,
            self._let_time_pass: 2,
            self._deploy: 2,
        }
        for event in self._draw.choices(list(events), list(events.values()), k=STEPS):
            event()
        if self.counts["stale, within the bound"] and self._unpurged:
            time.sleep(max(0, self._unpurged[-1].ended + BOUND - time.monotonic()))
            self.counts["waits for the bound"] += 1
        for number in range(len(self._visitors)):
            self._ask(number, "GET")

    def describe(self):
        visitors = dict(enumerate(visitor.has for visitor in self._visitors))
        facts = (self._map, self._path, self._present, self._unpurged, visitors)
        return "\n".join([*(pformat(fact, width=300) for fact in facts), *self._told[-25:]])

    def _visit(self):
        draw = self._draw
        number = draw.randrange(len(self._visitors))
        for _ in range(draw.choice([1, 1, 4])):  # it takes three requests to put a new page at the edge
            self._ask(number, draw.choice(["GET"] * 10 + ["HEAD", "revalidate"]))

    def _commit(self):
        rig = self._rig
        self._data["row"] = make_up_values(self._draw, "row")
        rig.change(f"s{self._seed}")
        end_hit_for_pass(self._rig, self._path)
        self._cursor, names = rig.link.run(dropped_since(rig.session.shard, self._cursor))
        self._supersede("commit", Version(self._present.page, deepcopy(self._data)), map(page_key, names))

    def _deploy(self):
        self._supersede("deploy", self._start_release(), [site_key(self._rig.config)])

    def _start_release(self):
        rig, page = self._rig, self._maker.page()
        self._monkeypatch.setenv("UNSTALE_RELEASE", f"r{len(self._told)}")
        rig.site = MadeUpSite(
            {self._path: page}, {self._path: self._data}, [], behind_proxy=not self._watched
        )
        rig.restart(self._map, publish=not self._told)
        self._told.append("start")
        return Version(page, deepcopy(self._data))

    def _supersede(self, event, version, keys):
        old, self._present = self._present, version
        old.ended, old.keys = time.monotonic(), tuple(keys)
        self._unpurged.append(old)
        fate = self._draw.choice(["prompt", "delayed", "lost"])
        self._told.append(f"{event}, with its purge {fate}: {version.data}")
        if fate != "lost":
            self._delayed.append(old)
        if fate == "prompt":
            self._deliver_purge()

    def _deliver_purge(self):
        if self._delayed:
            version = self._delayed.pop()
            if version.keys:
                self._varnish.purge(*version.keys)
            self._unpurged = [other for other in self._unpurged if other is not version]

    def _let_time_pass(self):
        self._clock.skip(self._draw.choice([20, 300]))
        end_hit_for_pass(self._rig, self._path)

    def _ask(self, number, how):
        visitor, began = self._visitors[number], time.monotonic()
        method = "HEAD" if how == "HEAD" and _truth(self._present, visitor, "GET") != BROKEN else "GET"
        response, got = self._browsers[number].ask(
            partial(fetch, self._varnish.port), self._path, method, revalidate=how == "revalidate"
        )
        eventually(lambda: not (self._rig.front.busy or self._rig.origin.busy))

        from_varnish = bool(response) and is_from_varnish(response.headers)
        self.counts.update(["requests", "from Varnish" if from_varnish else "from the reader"])
        self._told.append(f"visitor {number} {how}: {'Varnish' if from_varnish else 'the reader'}")
        if got != _truth(self._present, visitor, method):
            recent = [old for old in self._unpurged if from_varnish and began < old.ended + BOUND]
            assert got in [_truth(version, visitor, method) for version in (self._present, *recent)]
            self.counts["stale, within the bound"] += 1


def _truth(version, visitor, method):
    """The oracle: that version's answer with no cache."""

    def look_up(input):
        return version.data[input.kind][input.name] if input.kind in version.data else visitor.look_up(input)

    try:
        true = answer(version.page, look_up)
        body = b"".join(true.parts).decode()
    except Crashed:
        return BROKEN
    return shown(true.status, true.headers, "" if method == "HEAD" else body)
