"""Random sites and mixed visitors: each response is what the site would have sent, within the bound."""

import random
from dataclasses import dataclass

import pytest

from tests.reader.rig import ANDROID, BROWSER, CRAWLER, IPHONE, page

BOUND = 30
LAG = 10  # of a source that the site reads, such as a replica or a cache of its own
SLUGS = "abc"
CHOICES = {
    "accept-language": ["en-GB,en;q=0.9", "fr-FR,fr;q=0.9", "fr", "de", None],
    "user-agent": [BROWSER["user_agent"], IPHONE, ANDROID, CRAWLER, "curl/8.0"],
    "accept": [BROWSER["accept"], BROWSER["accept"], "*/*", "application/json"],
    "cf-ipcountry": ["GB", "FR"],
    "hx-request": [None, None, "true"],
    "origin": [None, None, "https://friend.test"],
    "x-never-heard-of": [None, None, "1", "2"],
}
# What a site may make of each. It tells devices apart by class, as a spot check does.
READINGS = {
    "accept-language": lambda value: value[:2] if value[:2] in ("fr", "de") else "en",
    "user-agent": lambda value: "phone" if "Mobile" in value else "bot" if "bot" in value else "other",
    "accept": lambda value: "json" if "json" in value else "html" if "html" in value else "any",
    "cf-ipcountry": lambda value: value == "FR",
}


@dataclass
class MadeUpPage:
    reads: list[str]
    vary: list[str]
    lags: bool
    noisy: bool
    streams: bool
    version: int = 0
    changed_at: float = -1000

    def shown(self, headers):
        return repr([READINGS.get(name, str)(headers.get(name, "")) for name in self.reads])


@pytest.mark.parametrize("seed", range(4))
def test_each_visitor_gets_what_the_site_would_have_sent(rig, clock, seed):
    draw, hits = random.Random(f"{seed} {rig.kind}"), 0
    rig.listen()

    def make_up():
        reads = draw.sample(sorted(CHOICES), draw.randint(0, 3))
        vary = [name for name in reads if draw.random() < 0.4]
        return MadeUpPage(reads, vary, draw.random() < 0.5, draw.random() < 0.2, draw.random() < 0.3)

    def respond(seen):
        made = pages[seen.path[-1]]
        version = made.version - (made.lags and clock.ahead < made.changed_at + LAG)
        text = f"{made.shown(seen.headers)}|{version}|{len(rig.site.seen) * made.noisy}"
        body = iter([text[:3].encode(), text[3:].encode()]) if made.streams else text
        return page(body, **{"vary": ", ".join(made.vary)} if made.vary else {})

    pages = {slug: make_up() for slug in SLUGS}
    people = [
        {name: value for name, values in CHOICES.items() if (value := draw.choice(values))} for _ in range(5)
    ]
    rig.site.respond = respond
    for step in range(200):
        made = pages[slug := draw.choice(SLUGS)]
        if draw.random() < 0.05 and clock.ahead > made.changed_at + LAG + BOUND:
            made.version, made.changed_at = made.version + 1, clock.ahead
            rig.change(slug)
        clock.skip(draw.choice([0, 0, 0, 0, 1, 5]))
        headers = draw.choice(people)
        response = rig.get(f"/posts/{slug}", **headers)
        rig.settle()
        shown, version, _ = response.text.split("|")
        assert shown == made.shown(headers), (step, made, headers)
        may_lag = made.lags and clock.ahead <= made.changed_at + LAG + BOUND
        assert made.version - may_lag <= int(version) <= made.version, (step, made)
        hits += response.cache == "hit"
    assert hits > 20  # or it would pass with no cache at all
