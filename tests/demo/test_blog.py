import re
import sys

import pytest

from tests.demo.running import ANY_PORT, launch
from tests.waiting import eventually

POST, OTHER, HEBREW, ELEVENTH = "/posts/stale-bread", "/posts/rye", "/posts/challah", "/posts/breadcrumbs"


@pytest.fixture(scope="module")
def demo():
    # The user's own settings must not reach the demo.
    theirs = {"DATABASE_URL": "postgresql:///theirs", "UNSTALE_CONFIG": "theirs.toml", "PGSSLMODE": "require"}
    with launch(*ANY_PORT, env=theirs) as demo:
        yield demo.wait_until_ready()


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
    browser = {"cookie": "sessionid=of-another-app", "accept-encoding": "gzip, br", "if-none-match": "*"}
    check, first, second = (demo.get("/authors/friday-baker", headers=browser) for _ in range(3))
    assert "ms, as a spot check" in check.text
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
        assert "<script>" not in html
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


def test_hebrew_runs_right_to_left(demo):
    assert '<article dir="rtl">' in demo.get(HEBREW).text
    assert '<article dir="ltr">' in demo.get(OTHER).text


@pytest.mark.parametrize(
    ("headers", "form", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, {}, 403),
        ({"sec-fetch-site": "same-site"}, {}, 403),
        ({"origin": "http://127.0.0.1:1"}, {}, 403),
        ({"origin": "null"}, {}, 403),
        ({}, {"title": " "}, 400),
        ({}, {"title": "a\0b"}, 400),
        ({}, {"title": "x" * 101_000}, 413),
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
