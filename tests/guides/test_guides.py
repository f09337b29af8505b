"""Each guide works word for word, from a stock project to a site behind TLS that has had a deploy."""

import itertools
import json
import re
from contextlib import ExitStack

import httpx
import pytest

from tests.guides import stock_sites as sites
from tests.harness import plain_get
from tests.manual import section
from tests.waiting import eventually
from unstale.cli.next_steps import SOME_CLONE, find_clone

CHROME = {
    "host": "example.com",
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/140.0.0.0 Safari/537.36",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,"
    "*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    "accept-encoding": "gzip, deflate, br, zstd",
    "accept-language": "en-GB,en;q=0.9",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "sec-fetch-dest": "document",
    "sec-fetch-mode": "navigate",
    "sec-fetch-site": "none",
    "sec-fetch-user": "?1",
    "upgrade-insecure-requests": "1",
}
OTHER_BROWSERS = [
    CHROME | {"accept-language": "fr-CH,fr;q=0.9", "sec-ch-ua-platform": '"Windows"', "dnt": "1"},
    CHROME
    | {
        "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
        "sec-gpc": "1",
    },
    CHROME | {"accept": "text/html,*/*;q=0.8", "referer": "https://search.example/"},
]
UNPLANNED = ("learning", "overtaken")  # the worker planned a statement only after the render had begun
SITES = [sites.Wagtail, sites.Django, sites.FastAPI, sites.Flask, sites.Next, sites.Express, sites.Other]


@pytest.fixture
def open_browser(terminal):
    with ExitStack() as cleanup:
        url, cookies = f"https://127.0.0.1:{terminal.ports[443]}", {"_ga": "GA1.1.7", "OptanonConsent": "yes"}
        options = {"headers": CHROME, "cookies": cookies, "verify": False, "trust_env": False, "timeout": 60}
        yield lambda: cleanup.enter_context(httpx.Client(base_url=url, **options))


def outcome(response):
    """One of "hit", "miss", "stale", and the reason why it was neither."""
    status = response.headers.get("cache-status", "").removeprefix("unstale; ").removeprefix("fwd=")
    return status.partition("detail=")[2] or status.partition(";")[0]


def ask(terminal, target):
    """As curl does in the guide."""
    return plain_get(terminal.localize(f"http://127.0.0.1:8000{target}"))


def explain(terminal, options=""):
    return json.loads(terminal.paste(f"unstale explain --json {options} https://example.com/"))


def start(site):
    """Nobody types as fast as a test, so it waits until the site is up, with URLs that are asked for once."""
    site.start()
    eventually(lambda: site.terminal.listens(8000) and site.terminal.listens(9410), 90)
    site.terminal.paste("unstale sync")
    answers = (ask(site.terminal, f"/?try={number}") for number in itertools.count())
    eventually(lambda: (answer := next(answers)).is_success and outcome(answer) == "new-url", 90)


def warm(browser, page):
    def hit():
        response = browser.get(page).raise_for_status()
        assert outcome(response) in ("hit", "miss", "new-url", *UNPLANNED)
        return outcome(response) == "hit" and response.text

    return eventually(hit)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", SITES)
def test_the_guide_leaves_a_cached_site_that_is_fit_for_production(kind, terminal, db, open_browser):
    site = kind(terminal, db)
    site.create()

    printed = terminal.paste(*section("Write the map")).replace(find_clone(), SOME_CLONE)
    steps = printed.partition("\nThen ask")[0]
    assert [code.strip() for code in re.split(r"\n\d\. .*:\n", steps)[1:]] == site.steps
    site.prepare()
    terminal.adapt_map()
    start(site)
    # By the time that anyone has typed the next command, the worker has planned the page's statements.
    eventually(lambda: outcome(ask(terminal, "/?rehearsal=1")) == "hit", 90)

    for step in re.split(r"^\$ ", *section("Watch it work"), flags=re.MULTILINE)[1:]:
        command, _, expected = step.strip().partition("\n")
        expected = expected.replace("1 fresh", "2 fresh")  # with the rehearsal's page
        answers = {expected, expected.replace("; stored", "")} if site.streams else {expected}
        assert terminal.paste(command).strip() in answers, command

    processes, nginx, trusted_proxies, each_deploy = section("In production")
    terminal.paste(processes)
    terminal.prepend("unstale.toml", trusted_proxies)
    deployed = site.deploy()
    terminal.paste(each_deploy)
    terminal.stop()
    site.steps[-1] = re.sub(r".* install\b.*\n", "", site.steps[-1])  # the deploy's own must be enough
    start(site)
    # The last release's page is still in Redis, and must not be served.
    assert deployed in ask(terminal, "/").text

    terminal.start_nginx(nginx)
    visitor, editor = open_browser(), open_browser()
    assert deployed in warm(visitor, "/")
    assert "is cached" in terminal.paste("unstale explain https://example.com/")  # so the scheme got through
    claims = {"x-forwarded-host": "example.org", "x-forwarded-proto": "http", "forwarded": "proto=http"}
    assert outcome(visitor.get("/", headers=claims)) == "hit"
    for headers in OTHER_BROWSERS:  # they share the first one's copy
        assert outcome(visitor.get("/", headers=headers)) == "hit"
    assert outcome(visitor.get("/?utm_source=news&gclid=1")) == "hit"
    explained = explain(terminal)
    assert (len(explained["copies"]), explained["reader"]) == (1, site.reader)
    assert (
        explain(terminal, "-H 'Cookie: _ga=1' -H 'User-Agent: Mozilla/5.0 Firefox/143.0'")["reason"] is None
    )
    assert (
        visitor.get(f"http://127.0.0.1:{terminal.ports[80]}/").headers["location"] == "https://example.com/"
    )
    warm(visitor, site.other_page)
    site.check_files(open_browser())

    site.sign_in(editor)
    assert site.signed_in_text in editor.get(site.other_page).text
    assert site.signed_in_text not in warm(visitor, site.other_page)

    site.edit(editor, "Edited")
    terminal.paste("unstale sync")
    assert "Edited" in visitor.get("/").text
    assert explain(terminal)["last_drop"]["table"]
    assert outcome(visitor.get(site.other_page)) == "hit"
    assert "Edited" in warm(visitor, "/")
    # The two pages of the release before may still be there.
    assert re.fullmatch(r"Pages: \d fresh(, [12] changed .*)?\.\n", terminal.paste("unstale audit"))
