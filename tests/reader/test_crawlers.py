"""Next.js reduces User-Agent to whether it is a crawler's, and the key holds only that much."""

import pytest

from tests.reader.rig import ANDROID, BROWSER, CRAWLER, IPHONE, page
from tests.reader.visits import visit, warm


@pytest.fixture
def rig(agent_rig):
    agent_rig.agent.framework, agent_rig.site.reads_all_headers = "next", False
    return agent_rig


def test_browsers_share_a_copy_and_a_crawler_has_its_own(rig):
    def respond(_):  # as Next.js itself does, where no log shows it
        return page("whole" if "bot" in rig.site.seen[-1].headers.get("user-agent", "") else "streamed")

    rig.site.respond = respond
    assert [warm(rig), warm(rig, user_agent=CRAWLER)] == [{"streamed"}, {"whole"}]
    responses = [visit(rig, user_agent=agent) for agent in (IPHONE, ANDROID)]
    assert {(response.text, response.cache) for response in responses} == {("streamed", "hit")}


def test_a_crawlers_first_request_for_a_known_url_is_stored_unless_the_page_reads_the_header(rig):
    rig.site.respond = lambda asked: page(
        asked.header("user-agent") if asked.path == "/posts/b" else "a page"
    )
    for target, first in (("/posts/a", "miss"), ("/posts/b", "new-url")):
        warm(rig, target)
        assert visit(rig, target, user_agent=CRAWLER).cache == first


def test_a_site_that_varies_on_the_user_agent_is_taken_at_its_word(rig):
    def respond(_):  # as a server in between may
        return page(f"for {rig.site.seen[-1].headers.get('user-agent')}", vary="User-Agent")

    rig.site.respond = respond
    for agent in (IPHONE, ANDROID, CRAWLER):
        assert warm(rig, user_agent=agent) == {f"for {agent}"}


def test_a_page_that_differs_by_device_still_differs_by_crawler(rig):
    def render(agent):
        return f"phone: {'Mobile' in agent}, preview: {'Slackbot' in agent or 'WhatsApp' in agent}"

    rig.site.respond = lambda asked: page(render(asked.header("user-agent") or ""))
    agents = (BROWSER["user_agent"], IPHONE, CRAWLER, "Slackbot 1.0", "WhatsApp/2", "a crawler", ANDROID)
    for agent in agents * 2:
        assert warm(rig, user_agent=agent) == {render(agent)}


def test_many_crawlers_bring_no_advice_to_ignore_them(rig, monkeypatch):
    names, tally = set(), rig.front.app._reader.context.tally
    monkeypatch.setattr(tally, "note_site_names", lambda _, used: names.update(used))
    assert {visit(rig, user_agent=f"bot {number}").cache for number in range(3)} == {"new-url", "miss"}
    assert "user-agent" in names
