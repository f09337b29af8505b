"""A page of Next.js's has a copy for each crawler. The site here is scripted, and so is its agent."""

import json
import time

import pytest

from tests.reader.rig import ANDROID, BROWSER, CRAWLER, IPHONE, page
from unstale.reader.history import MAX_SIGHTINGS
from unstale.store import inbox


@pytest.fixture
def next_site(make_rig, monkeypatch):
    monkeypatch.setenv("UNSTALE_AGENT_SECRET", "s" * 32)
    monkeypatch.setattr("unstale.proxy.agent.GREET_SECONDS", 60)  # a slow greeting is no missing agent
    rig = make_rig("proxy")

    def start(render, looked_up=(), **headers):
        def respond(seen):
            nonce = seen.headers["unstale-agent"].split()[2]
            body = render(seen.headers.get("user-agent", ""))
            said = {"nonce": nonce, "release": "r", "framework": "next", "length": len(body)}
            log = json.dumps({"began": time.time(), "headers": looked_up, "cookies": []})
            return page(f"{body}\0{nonce}{log}".encode(), unstale_agent=json.dumps(said), **headers)

        rig.site.respond = respond
        return rig

    return start


def test_a_site_that_varies_on_the_user_agent_is_taken_at_its_word(next_site):
    rig = next_site(lambda agent: f"for {agent}", vary="User-Agent")  # as a server in between may
    for agent in (IPHONE, ANDROID, CRAWLER):
        assert rig.warm("/posts/a", user_agent=agent).text == f"for {agent}"


def test_a_page_that_differs_by_device_still_differs_by_crawler(next_site):
    def render(agent):
        return f"phone: {'Mobile' in agent}, preview: {'Slackbot' in agent or 'WhatsApp' in agent}"

    rig = next_site(render, ["user-agent"])
    agents = (BROWSER["user_agent"], IPHONE, CRAWLER, "Slackbot 1.0", "WhatsApp/2", "a crawler", ANDROID)
    for agent in agents * 2:
        assert rig.get("/posts/a", user_agent=agent).text == render(agent)
        rig.settle()
        assert rig.warm("/posts/a", user_agent=agent).text == render(agent)


def test_many_crawlers_raise_no_alarm_and_no_advice_to_ignore_them(next_site, monkeypatch):
    rig, names = next_site(lambda _: "a page"), set()
    tally = rig.front.app._reader.context.tally
    monkeypatch.setattr(tally, "note_site_names", lambda _, used: names.update(used))
    for number in range(MAX_SIGHTINGS + 1):
        assert rig.get("/posts/a", user_agent=f"bot {number}").cache == "new-url"
    assert [told for told in rig.link.run(inbox.receive(0.02)) if isinstance(told, inbox.Notice)] == []
    assert "user-agent" in names
