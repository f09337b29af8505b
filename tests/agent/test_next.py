"""A Next.js blog in a production build, with no SQL in its map."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.agent.running import NEXT, PACKAGE, RECORDED, build, chromium, recorded
from tests.reader.rig import BROWSER, IPHONE, fetch
from tests.waiting import eventually
from unstale.frameworks import nextjs

SCHEMA = """
create table authors (id int primary key, name text not null);
create table posts (
  id int primary key, slug text unique, title text, published_at timestamptz, author_id int references authors
);
create index on posts (published_at);
create table comments (id int primary key, post_id int references posts, body text);
insert into authors values (1, 'Ann'), (2, 'Bob');
insert into posts select n, 'post-' || n, 'Title ' || n, now() - n * interval '3 days', 2 - n % 2
  from generate_series(1, 12) n;
insert into comments values (1, 1, 'First comment');
"""
PAGES = ["/", "/posts/post-1", "/posts/post-2", "/posts/post-11", "/authors/1", "/authors/2"]


@pytest.fixture
def blog(behind_proxy, monkeypatch):
    build()
    monkeypatch.setenv("PGTZ", "UTC")

    def start(driver="pg", routes=RECORDED, **env):
        # Prisma's own migrations make columns with no zone, and keep UTC in them.
        schema = SCHEMA.replace("timestamptz", "timestamp(3)") if driver == "prisma" else SCHEMA
        return behind_proxy(schema, routes).start(NEXT, DRIVER=driver, **env)

    return start


def visit(browser, start, *clicks):
    browser("visitor")
    return browser("tour", start, clicks)


def all_hits(browser, kinds, *steps):
    """Which prefetches are made before a click is down to timing, and each needs three visits to hit."""
    for _ in range(20):
        seen = visit(browser, *steps)
        if {(r["kind"], r["cache"]) for r in seen["responses"]} == {(kind, "unstale; hit") for kind in kinds}:
            return seen
    raise AssertionError(seen["responses"])


@pytest.mark.parametrize("driver", ["pg", "postgres", "prisma"])
def test_an_edit_drops_only_the_pages_that_show_it(blog, driver):
    site = blog(driver)

    def dropped_by(sql):
        site.warm(*PAGES)
        site.write(sql)
        return [page for page in PAGES if not site.cached(page)]

    assert dropped_by("update posts set title = 'New' where id = 2") == ["/", "/posts/post-2"]
    assert dropped_by("update posts set title = 'Eleventh' where id = 11") == ["/posts/post-11"]
    assert dropped_by("update authors set name = 'Rob' where id = 2") == ["/posts/post-2", "/authors/2"]
    assert "New" in site.warm("/").text
    assert "Rob" in site.warm("/posts/post-2").text  # from inside Suspense

    assert site.warm("/posts/soon").status == 404
    site.write("insert into posts values (13, 'soon', 'Scheduled', now() + interval '2 days', 1)")
    assert (site.cached("/"), site.get("/posts/soon").status) == (["/"], 200)
    ((due,),) = site.site.execute(
        "update posts set published_at = now() + interval '3 s' where id = 13"
        " returning extract(epoch from published_at)::float8"
    )
    assert "Scheduled" not in site.get("/").text or time.time() >= due
    time.sleep(max(due - time.time(), 0))
    site.site.sync()
    assert "Scheduled" in site.get("/").text


def test_a_query_that_a_deploy_adds_is_tracked_from_its_first_render(blog):
    site = blog()
    assert "First comment" not in site.warm("/posts/post-1").text
    site.start(NEXT, DRIVER="pg", COMMENTS="1", UNSTALE_RELEASE="with-comments")
    eventually(lambda: "First comment" in site.get("/posts/post-1").text)
    for body in ("Second comment", "Third comment"):
        site.write("update comments set body = %s", [body])
        assert body in site.get("/posts/post-1").text
        assert body in site.warm("/posts/post-1").text


@pytest.mark.parametrize("driver", ["pg", "prisma"])
def test_pages_navigation_and_prefetches_all_hit_in_chromium(blog, driver):
    site = blog(driver)
    tour = "/", ["/posts/post-1", "a[href='/authors/1']"], ["/authors/1", "h2"]
    with chromium(site.port) as browser:
        seen = all_hits(browser, ("document", "prefetch", "fetch"), *tour)
        assert [r["path"] for r in seen["responses"] if r["kind"] == "document"] == ["/"]
        assert [text.split() for text in seen["texts"][1:]] == [["Title", "1", "Ann"], ["Ann"]]

        site.write(
            "update authors set name = 'Anna' where id = 1; update posts set title = 'New' where id = 1"
        )
        texts = visit(browser, *tour)["texts"]
        assert [text.split()[:2] for text in texts] == [["New", "Title"], ["New", "Anna"], ["Anna"]]

        if driver == "pg":
            seen = all_hits(
                browser, ("document", "fetch"), "/old/post-1", ["/old/post-2", "h1:text('Title 2')"]
            )
            assert [r["kind"] for r in seen["responses"]] == ["document", "fetch"]


def test_a_page_that_reads_the_session_is_never_given_to_someone_who_has_one(blog):
    site = blog()
    for page in ("/account", "/old/post-1"):
        site.warm("/posts/post-1")
        assert "for a stranger" in site.warm(page, cookie="other=1").text
        for _ in range(2):  # with the page stored, and then with none
            own = site.get(page, cookie="session=ann")
            assert (own.cache, "for ann" in own.text, "no-store" in own.headers["cache-control"]) == (
                "cookie",
                True,
                True,
            )
            site.write("update posts set title = title || '!' where id = 1")
        assert "for a stranger" in site.get(page).text
    assert site.warm("/posts/post-2").text == site.get("/posts/post-2", cookie="session=ann").text
    assert site.get("/posts/post-2", cookie="session=ann").cache == "hit"
    assert site.get("/posts/post-2", cookie="__prerender_bypass=1").cache == "cookie"

    # A new release has not yet shown which cookies it reads, and this page reads them late.
    site.warm("/account")
    site.start(NEXT, DRIVER="pg", UNSTALE_RELEASE="next")
    site.until("/posts/post-3", "hit")
    assert "for ann" in site.get("/account", cookie="session=ann").text

    # Middleware and route handlers look cookies up too.
    for page, cookie, shown in (("/members", "member=1", "for a stranger"), ("/feed", "session=ann", "ann")):
        assert shown not in site.warm(page).text
        own = site.get(page, cookie=cookie)
        assert (own.cache, shown in own.text) == ("cookie", True)
        assert site.get(page, cookie="other=1").cache == "hit"


def test_a_page_that_looks_up_a_header_has_a_copy_for_each_value(blog):
    site = blog()
    page = "/greeting?header=accept-language"
    assert "English" in site.warm(page, accept_language="en").text
    assert "French" in site.get(page, accept_language="fr").text
    assert "French" in site.warm(page, accept_language="fr").text


def test_all_browsers_share_a_page_and_a_crawler_gets_the_one_that_next_makes_for_it(blog):
    site, streamed = blog(), "Next.MetadataOutlet"
    # The second page has middleware, and the third looks this header up itself.
    for page in ("/posts/post-1", "/members", "/greeting?header=user-agent"):
        assert streamed in site.warm(page).text
        site.warm(page, user_agent="Googlebot/2.1")
        for crawler in ("facebookexternalhit/1.1", "WhatsApp/2.23"):
            assert streamed not in site.get(page, user_agent=crawler).text, (page, crawler)
            assert streamed not in site.warm(page, user_agent=crawler).text, (page, crawler)
    for browser in (IPHONE, BROWSER["user_agent"]):
        for page in ("/posts/post-1", "/members"):
            response = site.get(page, user_agent=browser)
            assert (response.cache, streamed in response.text) == ("hit", True)
    assert site.get("/greeting?header=user-agent", user_agent=IPHONE).cache == "new-url"


def test_a_list_of_bots_that_may_match_a_browser_is_not_taken_for_crawlers():
    lists = {r"[\w-]+-Google|Slurp|link preview": True, "Bingbot|Mastodon": False, "^(?!.*Googlebot)": False}
    script = "console.log(process.argv.slice(1).map(require('./lib/integrations/next').namesOnlyCrawlers))"
    printed = subprocess.check_output(["node", "--eval", script, *lists], cwd=PACKAGE)
    assert json.loads(printed) == list(lists.values())


def test_the_data_cache_hides_no_query_of_an_api_route(blog):
    site = blog()
    assert site.get("/api/cached", authorization="Basic YTpi").status == 200  # this fills it
    assert "Title 1" in site.warm("/api/cached").text
    site.write("update posts set title = 'New' where id = 1")
    assert "New" in site.get("/api/cached").text


@pytest.mark.parametrize("driver", ["pg", "prisma"])
def test_only_the_sites_own_files_and_tokens_give_the_short_life(blog, driver, tmp_path):
    (notice := tmp_path / "notice.md").write_text("Open")
    site = blog(driver, NOTICE=str(notice))
    # Each is asked for once, since it is the first render that loads its code and its manifests.
    for page in ("/posts/post-1", "/", "/old/post-1", "/cached", "/feed", "/members", "/api/cached", "/none"):
        assert recorded(site.origin, page)[1]["doubts"] == {}, page
    assert list(recorded(site.origin, "/inputs/file")[1]["doubts"]) == ["file"]
    assert list(recorded(site.origin, "/inputs/token")[1]["doubts"]) == ["signature"]


def test_the_caches_of_next_hide_no_query(blog):
    site = blog()
    for page in ("/cached", "/old/post-1"):  # this fills them, unless an earlier run left them in the build
        assert site.get(page, authorization="Basic YTpi").status == 200
    for number in (1, 2):
        site.warm("/cached")
        site.write("update posts set title = %s where id = %s", [f"New {number}", number])
        assert f"New {number}" in site.get("/cached").text
    site.warm("/old/post-1")
    site.write("update authors set name = 'Anna'")
    assert "Anna" in site.get("/old/post-1").text

    # Other requests still use the caches, and find what the latest recorded render read.
    site.site.stop_worker()
    site.site.execute("update posts set title = 'Unread'")
    assert "New 1, New 2" in site.get("/cached", authorization="Basic YTpi").text


def test_renders_that_differ_only_in_their_timing_are_alike(blog):
    site = blog(routes=RECORDED.replace('"unseen"', ""), COMMENTS="1")
    asks = ("/posts/post-1", {}), ("/posts/post-1?_rsc", {"rsc": "1"})

    def render(target, headers, *, slow=""):
        with psycopg.connect(site.site.database_url) as connection, ThreadPoolExecutor(1) as pool:
            connection.execute(f"lock table {slow}" if slow else "select")
            response = pool.submit(fetch, site.origin, target, **headers)
            if slow:
                eventually(lambda: site.site.execute("select 1 from pg_locks where not granted"))
                time.sleep(0.2)
            connection.commit()
        return response.result().headers["content-type"], response.result().content

    def pieces(rendered):
        return tuple(sorted(nextjs.timeless_pieces(*rendered)))

    def differing(target, headers):
        """A pause elsewhere can undo the order that a lock is meant to bring about."""
        renders = [render(target, headers, slow=table) for table in ("", "", "authors", "comments")]
        return len(set(renders)) > 1 and renders

    for target, headers in asks:
        renders = eventually(lambda ask=(target, headers): differing(*ask), 60)
        assert len({pieces(each) for each in renders}) == 1
        site.write("update authors set name = name || '!'")
        assert pieces(render(target, headers)) != pieces(renders[0])

        site.warm(target, **headers)
    assert site.site.command("audit").returncode == 0


def test_a_stream_that_fails_is_not_stored(blog):
    site = blog()
    site.warm("/fragile")
    site.write("update posts set title = 'Broken' where id = 1")
    assert [site.get("/fragile").status for _ in range(3)] == [200] * 3
    assert site.cached("/fragile") == []
    navigation = recorded(site.origin, "/fragile?_rsc", rsc="1")
    assert (navigation[0].status, list(navigation[1]["refusals"])) == (200, ["error"])
    site.write("update posts set title = 'Mended' where id = 1")
    assert "Mended" in site.warm("/fragile").text


def test_the_agent_and_the_proxy_know_the_same_crawlers():
    assert f"/{nextjs._CRAWLER_WORDS.pattern}/i" in (PACKAGE / "lib/integrations/next/index.js").read_text()
