"""With the map that `init` writes, a real framework, and a reader that reports by itself."""

import json
import re

import flask
import psycopg
import pytest
from click.testing import CliRunner

from tests.harness import patient
from tests.waiting import eventually
from unstale.cli import main
from unstale.wsgi import CacheMiddleware

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

AS_AN_ORM_WRITES = 'SELECT "posts"."title" FROM "posts" WHERE "posts"."id" = %s LIMIT 21'


@pytest.fixture
def site(deploy, db, database_url, tmp_path):
    db.execute("create table posts (id int primary key, title text); insert into posts values (1, 'One')")
    path = tmp_path / "first.toml"
    CliRunner().invoke(main, ["init", "--config", str(path)], env={"DATABASE_URL": database_url})
    # These tests' site listens on no port.
    site, app = deploy("select", re.sub(r"(?m)^origin = .*", "", path.read_text())), flask.Flask(__name__)

    @app.get("/<name>")
    def page(name):
        with psycopg.connect(database_url) as conn:
            sql = AS_AN_ORM_WRITES if name == "orm" else "select title from posts where id = %s"
            (title,) = conn.execute(sql, [1]).fetchone()
            if name == "titled":
                conn.execute("select id from posts where title = %s", ["One"])
            if name == "count":
                conn.execute("select count(*) from posts")
        response = flask.make_response(title + flask.request.cookies.get("skin", ""))
        if name == "counter":
            response.set_cookie("visits", "1")
        return response

    def visit(path, **headers):
        with app.test_client(use_cookies=False).get(path, headers=headers) as response:
            return response.headers["cache-status"]

    def explain(*arguments):
        return json.loads(
            CliRunner().invoke(main, ["explain", "--json", *arguments], env=site.environment()).stdout
        )

    app.wsgi_app = CacheMiddleware(app.wsgi_app, config=site.config, redis_url=patient(site.redis_url))
    site.visit, site.explain = visit, explain
    return site


def met_a_cookie(site, path):
    """What others met, once that includes a cookie. An earlier report may tell of a plan that was late."""
    met = site.explain(path)["also_met"]
    return any(obstacle["reason"] == "cookie" for obstacle in met) and met


def test_a_search_by_a_column_that_the_trigger_does_not_log_is_told_to_index_it(site):
    eventually(lambda: site.visit("/titled").endswith("hit"))
    told = CliRunner().invoke(main, ["explain", "/titled"], env=site.environment()).stdout
    assert "does not log title. Index it" in " ".join(told.split())


def test_a_page_that_always_sets_a_cookie(site):
    site.visit("/counter", host="example.com")
    assert eventually(lambda: site.explain("/counter")["reason"]) == "set-cookie"


def test_only_a_cookie_that_the_site_reads_is_blamed_and_it_is_not_to_be_ignored(site):
    eventually(lambda: site.visit("/post").endswith("hit"))
    assert site.explain("/post", "-H", "Cookie: widget=1")["cached"]
    assert site.visit("/post", cookie="skin=red; widget=1").endswith("cookie")
    (met,) = eventually(lambda: met_a_cookie(site, "/post"))
    assert (met["meaning"].startswith("The site uses the cookie skin"), met["line"]) == (True, None)


def test_a_drop_names_the_recorded_statement_without_its_values(site):
    eventually(lambda: site.visit("/post").endswith("hit"))
    site.write("update posts set title = 'Two'")
    drop = site.explain("/post")["last_drop"]
    assert (drop["table"], drop["columns"]) == ("public.posts", ["title"])
    assert drop["statements"] == ["select title from posts where id = :p1"]


def test_a_stored_page_shows_its_own_statements_and_no_other_pages(site):
    for path in ("/post", "/count"):
        eventually(lambda path=path: site.visit(path).endswith("hit"))
    found = site.explain("/post")
    assert found["recorded"] == ["select title from posts where id = :p1"]
    assert len(site.explain("/count")["recorded"]) == 2
    ((table,),) = (query["tables"] for query in found["depends_on"]["queries"])
    assert (table["table"], table["tracking"], "title" in table["columns"]) == ("public.posts", "by id", True)


def test_a_drop_names_each_statement_that_may_have_been_the_pages(site):
    # Both read the same column of the same row, so they share a rule.
    for path in ("/post", "/orm"):
        eventually(lambda path=path: site.visit(path).endswith("hit"))
    site.write("update posts set title = 'Two'")
    assert (
        "  Read by   select title from posts where id = :p1\n"
        "  or by     SELECT title FROM posts WHERE id = :p1 LIMIT 21\n"
    ) in site.command("explain", "/orm").stdout


def test_a_narrow_terminal_gets_whole_words_and_every_column(site):
    eventually(lambda: site.visit("/orm").endswith("hit"))
    site.visit("/orm", cookie="skin=red")
    eventually(lambda: met_a_cookie(site, "/orm"))
    output = site.command("explain", "/orm", FORCE_COLOR="1", COLUMNS="37", TERM="xterm").stdout
    output = re.sub(r"\x1b\[[\d;]*m", "", output)
    assert "  The site uses the cookie skin, so\n  its holders get" in output
    assert "  posts\n    by id\n      id, title\n" in output
