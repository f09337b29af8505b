import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest

from tests.agent.running import chromium, install
from tests.demo.running import ANY_PORT, launch
from tests.waiting import eventually

POST, OTHER, HEBREW, ELEVENTH = "/posts/stale-bread", "/posts/rye", "/posts/challah", "/posts/breadcrumbs"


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


def fields(html):
    """What a browser would send of the page's own form, untouched."""
    main = html.partition("</main>")[0]
    found = re.findall(r'<input [^>]*?name="(\w+)"[^>]*? value="([^"]*)"', main)
    found += re.findall(r'<textarea name="(\w+)"[^>]*>([^<]*)', main)
    return {name: unescape(value) for name, value in found}


def panel(html):
    """Each row of what the page depends on, as its table, rows and columns."""
    return re.findall(r"<tr><th>(\w+)<td>([^<]*)<td>([^<]*)</tr>", html)


def test_the_printed_update_changes_its_post_and_leaves_the_others_cached(demo):
    demo.warm("/", POST, OTHER, HEBREW)
    demo.paste(demo.psql_line)
    assert demo.hit(OTHER)
    assert demo.hit(HEBREW)
    assert "<h1>Fresh at " in demo.get(POST).text
    assert "Fresh at " in demo.get("/").text
    told = r"posts: 1 row updated \(title\)\n +dropped /\n(.*dropped.*\n)* +dropped /posts/stale-bread\n"
    eventually(lambda: re.search(told, demo.output()))


@pytest.mark.parametrize(
    "sql", ["begin; update posts set title = 'never'; rollback", "update posts set views = views + 1"]
)
def test_a_rollback_or_a_column_that_no_page_reads_drops_nothing(demo, sql):
    demo.warm("/", POST)
    demo.psql(sql)
    assert demo.hit("/")
    assert demo.hit(POST)


def test_the_index_holds_ten_posts_and_stays_cached_when_the_eleventh_changes(demo):
    demo.warm("/", ELEVENTH)
    demo.psql("update posts set title = 'Retitled' where slug = 'breadcrumbs'")
    assert demo.hit("/")
    assert demo.get("/").text.count("<li ") == 10
    assert "Retitled" in demo.get(ELEVENTH).text


def test_renaming_an_author_drops_only_that_authors_posts(demo):
    demo.warm(POST, OTHER)
    demo.psql("update authors set name = 'The Old Miller' where slug = 'miller'")
    assert demo.hit(POST)
    assert "The Old Miller" in demo.get(OTHER).text


def test_each_response_says_how_it_was_served_whatever_cookies_the_browser_has(demo):
    demo.warm("/authors/miller")  # so the worker has planned the statements
    browser = {"cookie": "sessionid=of-another-app", "accept-encoding": "gzip, br", "if-none-match": "*"}
    new, first, second = (demo.get("/authors/friday-baker", headers=browser) for _ in range(3))
    assert "ms, as the first request for its URL" in new.text
    assert int(re.search(r"Rendered</b> in (\d+) ms, and stored", first.text)[1]) >= 400
    assert re.search(r"From the cache</b> in [\d.]+ ms", second.text)
    assert "Rendered" not in second.text


def test_an_edit_shows_at_once_on_every_page_and_stays_text(demo):
    demo.warm("/", "/posts/salt")
    form = {"title": '<script>"x"</script> %s :slug', "body": "</textarea><!--stamp-->'; drop table posts"}
    saved = demo.request("POST", "/posts/salt/edit", data=form, headers={"origin": demo.url})
    assert (saved.status_code, saved.headers["location"]) == (303, "/posts/salt")
    for path in ("/", "/posts/salt", "/posts/salt/edit", "/posts/salt/comments"):
        html = demo.get(path).text
        assert "&lt;script&gt;&quot;x&quot;&lt;/script&gt; %s :slug" in html
        assert '<script>"x"' not in html
        assert html.count('id="stamp"') == 1


def test_a_comment_drops_nothing_until_it_is_approved(demo):
    demo.warm(OTHER)
    form = {"name": "<i>A visitor", "body": "<i>שלום"}
    waiting = demo.request("POST", f"{OTHER}/comments", data=form, follow_redirects=True).text
    assert demo.hit(OTHER)
    form = {"id": re.search(r'name="id" value="(\d+)"', waiting)[1]}
    html = demo.request("POST", f"{OTHER}/approve", data=form, follow_redirects=True).text
    assert "&lt;i&gt;שלום" in html
    assert "<i>" not in html + waiting


def test_a_double_click_stores_one_comment_but_two_visitors_store_two(demo):
    path = "/posts/starter"
    demo.warm(path)
    typed = {"name": "A visitor", "body": "Me too"}
    first, second = (fields(demo.get(path).text) | typed for _ in range(2))

    def waiting_after(*forms):
        with ThreadPoolExecutor() as threads:
            sent = threads.map(lambda form: demo.request("POST", f"{path}/comments", data=form), forms)
        assert {response.status_code for response in sent} == {303}
        return demo.get(f"{path}/comments").text.count("Me too")

    assert waiting_after(first, first, first) == 1
    assert waiting_after(second) == 2
    assert waiting_after(first | {"body": "Me too, and another thing"}) == 3  # after Back


def test_an_editor_opened_before_a_change_in_psql_neither_undoes_it_nor_loses_its_text(demo):
    path = "/posts/millstones/edit"
    form = fields(demo.get(path).text) | {"body": "Typed\r\nhere"}
    demo.psql("update posts set title = 'Their title', body = 'Their text' where slug = 'millstones'")
    refused = demo.request("POST", path, data=form)
    assert refused.status_code == 409
    assert "Someone changed “Title” and “Text”" in refused.text
    assert "Their text" in refused.text
    assert fields(demo.get(path).text)["body"] == "Their text"

    form = fields(refused.text)
    assert (form["title"], form["body"]) == ("Their title", "Typed\nhere")
    for _ in range(2):  # a double click does not clash with itself
        assert demo.request("POST", path, data=form).status_code == 303
    saved = fields(demo.get(path).text)
    assert (saved["title"], saved["body"]) == ("Their title", "Typed\nhere")


@pytest.mark.parametrize(
    ("action", "form", "label"),
    [
        ("edit", {"title": "<Kept>", "body": ""}, "Text"),
        ("edit", {"title": "", "body": "<Kept>"}, "Title"),
        ("comments", {"name": "<Kept>", "body": ""}, "Comment"),
        ("comments", {"name": "x" * 20_001, "body": "<Kept>"}, "Name"),
    ],
)
def test_an_error_stays_on_its_form_with_what_was_typed_and_names_the_label(demo, action, form, label):
    html = demo.request("POST", f"{OTHER}/{action}", data=form).text
    assert f'role="alert"><b>“{label}” is ' in html
    assert re.search(rf"<label>{label} <[^>]* aria-invalid", html)
    assert f'<form method="post" action="{OTHER}/{action}">' in html
    assert fields(html).items() >= form.items()
    assert "<Kept>" not in html


def test_the_index_leads_to_older_posts_and_to_authors(demo):
    index = demo.get("/").text
    older = demo.get(re.search(r'href="([^"]*)">Older posts', index)[1]).text
    assert f'href="{ELEVENTH}"' in older
    assert f'href="{POST}"' not in older
    assert 'href="/">Newer posts' in older
    assert ">Older posts</a>" not in older
    assert f'href="{OTHER}"' in demo.get(re.search(r'href="(/authors/m[^"]*)"', index)[1]).text


@pytest.mark.parametrize(("slug", "time"), [("draft", "null"), ("scheduled", "now() + interval '1 day'")])
def test_an_unpublished_post_can_be_neither_read_nor_written_anywhere(demo, slug, time):
    demo.psql(
        f"insert into posts (slug, author_id, title, published_at) values ('{slug}', 1, 'Hush', {time})"
    )
    post, form = f"/posts/{slug}", {"title": "a", "name": "a", "body": "a", "id": "1", "column": "title"}
    responses = [demo.get(post + action) for action in ("", "/edit", "/comments")]
    for action in ("edit", "comments", "approve", "try"):
        responses.append(demo.request("POST", f"{post}/{action}", data=form))
    assert {response.status_code for response in responses} == {404}
    for response in (*responses, demo.get("/"), demo.get("/authors/night-baker")):
        assert "Hush" not in response.text


def test_a_page_shows_what_the_cache_holds_for_it_and_only_while_it_is_stored(demo):
    path = "/posts/scales"
    assert panel(demo.get(path).text) == []
    demo.warm(path, "/")
    rows = panel(demo.get(path).text)
    assert {table for table, _, _ in rows} == {"authors", "comments", "posts", "settings"}
    assert ("authors", "linked to posts with slug “scales”", "id, name, slug") in rows
    ((posts, columns),) = [row[1:] for row in panel(demo.get("/").text) if row[0] == "posts"]
    assert posts == "in the first 10, filtered on published_at"
    assert {"title", "summary", "body", "views"} & set(columns.split(", ")) == {"title", "summary"}

    # The same route, but this render stops before it reads the comments.
    demo.warm("/posts/missing")
    assert "comments" not in {table for table, _, _ in panel(demo.get("/posts/missing").text)}


@pytest.mark.parametrize("path", ["/page/2", "/posts/zaatar"])
def test_of_the_two_writes_that_a_page_offers_one_drops_it_and_one_does_not(demo, path):
    demo.warm(path)
    html = demo.get(path).text
    action = re.search(r'action="([^"]*/try)"', html)[1]
    back = re.search(r'name="back" value="([^"]*)"', html)[1]

    def after(column, back=back):
        return demo.request("POST", action, data={"column": column, "back": back}, follow_redirects=True)

    assert 'id="stamp" class="hit"' in after("views").text
    eventually(lambda: re.search(r"\(views\)\n +dropped nothing", demo.output()))
    changed = after("title")
    assert changed.url.path == path
    assert ", and stored" in changed.text
    assert re.search("!(</a></h2>|</h1>)", changed.text)
    assert after("views", f"//{demo.url.partition('//')[2]}/").url.path == action.removesuffix("/try")


@pytest.mark.timeout(600)  # it may have to install Playwright
def test_a_hebrew_post_stays_right_to_left_when_it_starts_with_a_latin_word(demo, browser):
    demo.psql("update posts set title = 'Sourdough בפיתה', body = 'Pita ' || body where slug = 'pita'")
    browser("visitor")

    def directions(path, selector):
        browser("goto", path)
        found = f"[...document.querySelectorAll(`{selector}`)].map(e => getComputedStyle(e).direction)"
        return set(browser("evaluate", found))

    assert directions("/posts/pita", "article, article h1, article p") == {"rtl"}
    assert directions("/posts/pita/edit", "input[name=title], textarea") == {"rtl"}
    assert directions("/", "h2 a[href='/posts/pita']") == {"rtl"}
    assert directions(OTHER, "article, article h1, article p") == {"ltr"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("slug", "typed"), [("opening-day", ""), ("challah", "Half a comment")])
def test_back_after_an_edit_never_shows_the_old_title_as_from_the_cache(demo, browser, slug, typed):
    browser("visitor")
    browser(
        "addInitScript", "addEventListener('pageshow', e => e.persisted && (sessionStorage.restored = 1))"
    )
    eventually(
        lambda: browser("goto", f"/posts/{slug}") and "From the cache" in browser("innerText", "#stamp")
    )
    if typed:
        browser("fill", "textarea", typed)
    browser("click", "text=Edit this post")
    browser("fill", "[name=title]", "Edited")
    browser("click", "button:text('Save')")
    browser("waitForSelector", "h1:text('Edited')")
    browser("evaluate", "history.go(-2)")
    browser("waitForFunction", "sessionStorage.restored")  # so the page did come from the browser's cache
    if typed:  # loading it again would lose that
        assert browser("innerText", "#stamp").startswith("Kept by your browser")
        assert browser("inputValue", "textarea") == typed
    else:
        browser("waitForSelector", "h1:text('Edited')")


@pytest.mark.parametrize(
    ("headers", "form", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, {}, 403),
        ({"sec-fetch-site": "same-site"}, {}, 403),
        ({"origin": "http://127.0.0.1:1"}, {}, 403),
        ({"origin": "null"}, {}, 403),
        ({}, {"title": " "}, 400),
        ({}, {"title": "a\0b"}, 400),
        ({}, {"title": "x" * 1_000_001}, 413),
    ],
)
def test_a_cross_site_or_bad_form_is_refused_and_writes_nothing(demo, headers, form, status):
    form = {"title": "Refused", "body": "Refused"} | form
    assert demo.request("POST", "/posts/crust/edit", data=form, headers=headers).status_code == status
    assert "Refused" not in demo.get("/posts/crust/edit").text


def test_a_missing_post_is_a_404_until_it_is_written(demo):
    demo.warm("/posts/new")
    assert demo.get("/posts/new").status_code == 404
    demo.psql(
        "insert into posts (slug, author_id, title, published_at) values ('new', 1, 'New', '2001-01-01')"
    )
    assert demo.get("/posts/new").status_code == 200


def test_the_printed_settings_point_the_other_commands_at_the_demo(demo):
    eventually(lambda: "Healthy" in demo.shell(f"{sys.executable} -m unstale status").stdout)


def test_its_database_lets_no_one_in_as_superuser(demo):
    done = demo.shell(demo.psql_line.replace("blog@", "postgres@"))
    assert "not permitted to log in" in done.stderr


def test_with_postgres_down_a_page_says_what_to_do_keeps_a_form_and_is_not_stored():
    with launch(*ANY_PORT) as demo:
        demo.wait_until_ready().warm(POST)
        demo.get(OTHER)  # so that the next render is one to store
        (pid_file,) = demo.folder.glob("*/data/postmaster.pid")
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
        eventually(lambda: not pid_file.exists())
        assert panel(demo.get(POST).text)
        sent = demo.request("POST", f"{POST}/comments", data={"name": "A visitor", "body": "Kept"})
        assert fields(sent.text)["body"] == "Kept"
        for response in (sent, *(demo.get(path) for path in (OTHER, "/") * 3)):
            assert response.status_code == 503
            assert "cannot reach Postgres" in response.text
            assert "Start Postgres" in response.text
            assert not re.search("; (hit|stored)", response.headers.get("cache-status", ""))
        assert "Traceback" not in demo.output()
