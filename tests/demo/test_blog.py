import json
import os
import re
import signal
import sys
from html import unescape

import pytest

from tests.agent.running import chromium, install
from tests.demo.running import ANY_PORT, launch
from tests.waiting import eventually

POST, OTHER, TOO_OLD = "/posts/stale-bread", "/posts/rye", "/posts/breadcrumbs"
BAKER, MILLER = "/authors/night-baker", "/authors/miller"
# Gives each page Back and Forward buttons, since Playwright's own steps do not expect the back/forward cache.
# After either, it notes each page that is shown: whether it came from that cache, and its visible heading.
HISTORY = """addEventListener("load", () => {
  for (const step of ["back", "forward"]) {
    const button = Object.assign(document.createElement("button"), { id: step, textContent: step });
    button.onclick = () => {
      Object.assign(sessionStorage, { step, shown: "[]" });
      history[step]();
    };
    document.querySelector("header").append(button);
  }
  addEventListener("pageshow", (event) => {
    const shown = [event.persisted, document.querySelector("h1").innerText];
    sessionStorage.shown = JSON.stringify([...JSON.parse(sessionStorage.shown ?? "[]"), shown]);
    if (!event.persisted) document.body.dataset.loadedAfter = sessionStorage.step;
  });
})"""
# Chromium evicts a page that is sent a message. With this, each page that loads evicts the others.
EVICT = """window.channel = new BroadcastChannel("evict");
channel.onmessage = () => {};
channel.postMessage("");"""


@pytest.fixture(scope="module")
def demo():
    # The user's own settings must not reach the demo.
    theirs = {"DATABASE_URL": "postgresql:///theirs", "UNSTALE_CONFIG": "theirs.toml", "PGSSLMODE": "require"}
    with launch(*ANY_PORT, env=theirs) as demo:
        yield demo.wait_until_ready()


@pytest.fixture(scope="module")
def browser(demo):
    install()
    with chromium(demo.url.rpartition(":")[2]) as browser:
        yield browser


def listed(html, kind):
    """What the panel says of each "kept" or "renewed" page, by its path."""
    rows = re.findall(rf'<tr class="{kind}">.*?href="(.*?)".*?<td>(?:<b>.*?</b> )?(.*?)</tr>', html)
    return {path: unescape(words) for path, words in rows}


def all_pages(demo):
    return list(listed(demo.get("/").text, "(?:kept|renewed)"))


def blog_part(demo, path):
    return demo.get(path).text.partition("</main>")[0]


def press(demo, label):
    assert demo.request("POST", "/demo/edit", headers={"demo-edit": label}).status_code == 200


def after(demo, write):
    """The front page, once its panel tells of the write."""
    before = demo.get("/demo/report").text
    write()
    eventually(lambda: demo.get("/demo/report").text != before, 60)
    return demo.get("/").text


def test_it_starts_with_every_page_cached_whatever_host_and_cookies_the_browser_sends(demo):
    paths = all_pages(demo)
    assert len(paths) == 12
    headers = {"host": "localhost:1", "cookie": "sessionid=of-another-app", "if-none-match": "*"}
    for path in paths:
        response = demo.get(path, headers=headers)
        assert (response.status_code, "; hit" in response.headers["cache-status"]) == (200, True)
        assert "This one came from the cache" in response.text


@pytest.mark.parametrize(
    ("label", "paths", "why"),
    [
        ("Edit a title", {"/", POST, BAKER}, "it shows that post’s title"),
        ("Edit a body", {POST}, "it shows that post’s body"),
        (
            "Rename an author",
            {"/", MILLER, OTHER, "/posts/scales", "/posts/opening-day"},
            "it shows that author’s name",
        ),
        ("Add a comment", {POST}, "it shows the new comment"),
        ("Count a view", set(), None),
    ],
)
def test_a_button_renews_exactly_the_pages_that_it_changes_and_the_panel_says_why(demo, label, paths, why):
    before = {path: blog_part(demo, path) for path in all_pages(demo)}
    front = after(demo, lambda: press(demo, label))
    assert listed(front, "renewed") == dict.fromkeys(paths, why)
    assert listed(front, "kept").keys() == before.keys() - paths
    assert f"renewed {len(paths) or 'none'} of the 12 pages" in front
    assert all(demo.hit(path) for path in paths)
    assert {path for path in before if blog_part(demo, path) != before[path]} == paths


def test_a_second_write_to_pages_that_are_not_back_yet_is_not_said_to_renew_nothing(demo):
    first = "update posts set title = 'A' where slug = 'breadcrumbs'"
    second = "update posts set title = 'B', summary = 'B' where slug = 'breadcrumbs'"
    demo.psql(first, "select pg_sleep(0.1)", second)
    eventually(lambda: "a post’s summary and title changed" in demo.get("/").text, 60)
    assert listed(demo.get("/").text, "renewed").keys() == {TOO_OLD, BAKER}


def test_the_printed_update_shows_in_the_panel_and_a_button_keeps_it(demo):
    front = after(demo, lambda: demo.shell(demo.psql_line))
    assert "a post’s title changed" in front
    assert listed(front, "renewed").keys() == {"/", POST, BAKER}
    after(demo, lambda: press(demo, "Edit a title"))
    assert re.search(r">Fresh at [\d:]+ \(edited\)</h1>", demo.get(POST).text)


def test_a_new_post_stays_text_and_is_on_no_page_until_it_is_published(demo):
    values = "'a<b', 3, '<i>Hush', '<i>', '<i>', null"
    insert = f"insert into posts (slug, author_id, title, summary, body, published_at) values ({values})"
    assert "Hush" not in after(demo, lambda: demo.psql(insert))
    assert demo.get("/posts/a%3Cb").status_code == 404

    publish = "update posts set published_at = now() - interval '1 hour' where slug = 'a<b'"
    front = after(demo, lambda: demo.psql(publish))
    assert listed(front, "renewed").keys() == {"/", "/posts/a%3Cb", "/authors/apprentice"}
    for html in (front, demo.get("/posts/a%3Cb").text):
        assert "&lt;i&gt;Hush" in html
        assert "<i>" not in html

    front = after(demo, lambda: demo.psql("delete from posts where slug = 'a<b'"))
    assert listed(front, "renewed") == dict.fromkeys(["/", "/authors/apprentice"], "it showed that post")


@pytest.mark.timeout(600)  # it may have to install Playwright
@pytest.mark.parametrize("evicted", [False, True], ids=["in the back/forward cache", "evicted from it"])
def test_back_and_forward_show_no_old_title_and_repeat_no_write(demo, browser, evicted):
    browser("visitor")
    browser("addInitScript", HISTORY)
    if evicted:
        browser("addInitScript", EVICT)
    browser("goto", POST)
    browser("goto", f"{POST}?again")
    title = browser("innerText", "h1")

    for step in ("back", "forward"):
        before = demo.get("/demo/report").text
        browser("click", "text=Edit a title")
        browser("waitForSelector", f'#panel:not([data-report="{before}"]) table')  # it reloads by itself
        browser("waitForLoadState")
        title += " (edited)"
        browser("click", f"#{step}", {"noWaitAfter": True})
        browser("waitForSelector", f"body[data-loaded-after={step}]")
        shown = json.loads(browser("evaluate", "sessionStorage.shown"))
        restored_but_hidden = [] if evicted else [[True, ""]]
        assert shown == [*restored_but_hidden, [False, title]]

    browser("reload")
    assert browser("innerText", "h1") == title
    assert browser("innerText", "#outcome") == "The last edit renewed 3 of the 12 pages"


def test_a_form_or_a_script_on_another_site_cannot_make_an_edit(demo):
    assert demo.request("POST", "/demo/edit", data={"demo-edit": "Edit a title"}).status_code == 400
    asking = {"origin": "http://other.test", "access-control-request-headers": "demo-edit"}
    assert "access-control-allow-origin" not in demo.request("OPTIONS", "/demo/edit", headers=asking).headers


def test_the_printed_settings_point_the_other_commands_at_the_demo(demo):
    eventually(lambda: "Healthy" in demo.shell(f"{sys.executable} -m unstale status").stdout)


def test_its_database_lets_no_one_in_as_superuser(demo):
    done = demo.shell(demo.psql_line.replace("blog@", "postgres@"))
    assert "not permitted to log in" in done.stderr


def test_a_button_says_so_if_its_row_or_postgres_is_gone():
    with launch(*ANY_PORT) as demo:

        def edit():
            return demo.request("POST", "/demo/edit", headers={"demo-edit": "Edit a title"})

        demo.wait_until_ready()
        demo.psql("delete from posts where id = 1")
        assert edit().text == "That row is gone, so nothing was written."

        (pid_file,) = demo.folder.glob("*/data/postmaster.pid")
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
        eventually(lambda: not pid_file.exists())
        for response in (edit(), demo.get(POST)):
            assert response.status_code == 503
            assert "cannot reach Postgres" in response.text
        assert "Traceback" not in demo.output()
