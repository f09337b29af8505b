"""Pages that Next.js prerenders: static, regenerated (ISR), and with Cache Components."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from werkzeug import Response

from tests.agent.running import NEXT, RECORDED, ROWS, build, build_edge, chromium, node, recorded
from tests.agent.test_next import SCHEMA, all_hits, visit
from tests.reader.rig import WsgiServer, fetch
from tests.waiting import eventually
from unstale.demo.servers import free_port

COMPONENTS = (*NEXT, "edge")
PAST_THE_PROXY = {"authorization": "Basic YTpi"}
PREFETCH = {"rsc": "1", "next_router_prefetch": "1"}


@contextmanager
def locked(database_url, table):
    """Yields a function that waits until so many statements are held up."""
    with psycopg.connect(database_url) as connection:
        connection.execute(f"lock table {table}")
        waiting = f"select count(*) from pg_locks where relation = '{table}'::regclass and not granted"
        yield lambda count: eventually(lambda: connection.execute(waiting).fetchone()[0] >= count, 60)


def recorded_variant(port, path, **headers):
    """Next.js redirects its client's requests to a URL that holds a digest of their headers."""
    target = fetch(port, path, method="HEAD", **headers).headers.get("location", path)
    return lambda: recorded(port, target, **headers)


def rows_read(log):
    return {(query["sql"].split()[3], *query["arguments"]) for query in log["queries"]}


def test_static_and_regenerated_pages_are_fresh_and_so_is_the_copy_that_next_keeps(behind_proxy, tmp_path):
    build()
    post = tmp_path / "post.md"
    site = behind_proxy(ROWS + SCHEMA, RECORDED).start(NEXT, DRIVER="prisma", POST=str(post))
    check_static_pages(site)
    check_what_only_the_build_had(site, post)

    # Prisma's statements go in the log of every render in flight.
    for page in ("/built/content/busy", "/static/content/busy"):
        with ThreadPoolExecutor(1) as pool:
            render = pool.submit(recorded, site.origin, page)
            eventually(lambda render=render: fetch(site.origin, "/old/post-1") and render.done())
        response, log = render.result()
        assert "from the build" in response.text
        assert "another request's" in log["refusals"]["prerendered"]


def test_a_static_page_that_asks_another_service_is_renewed(database_url):
    build()
    with WsgiServer() as api:
        env = {"DATABASE_URL": database_url, "UNFOLLOWED_API": f"http://127.0.0.1:{api.port}/"}
        api.app = Response(text := f"Told by {api.port}")
        with node(NEXT, port := free_port(), **env):
            for page in ("/built/content/api", "/static/content/api"):
                response, log = recorded(port, page)
                assert (text in response.text, list(log["doubts"]), log["refusals"]) == (
                    True,
                    ["service"],
                    {},
                )


def check_static_pages(site):
    pages = {"/built": 1, "/built/closed/2": 2, "/built/feed": 3, "/static/4": 4}
    site.warm(*pages)
    for page, row in pages.items():
        assert f"head{row}" in site.get(page).text
        site.write("update heads set text = 'Edited' where id = %s", [row])
        assert [other for other in pages if not site.cached(other)] == [page]
        assert "Edited" in site.warm(page).text
        own = site.get(page, **PAST_THE_PROXY)
        assert (own.headers["x-nextjs-cache"], "Edited" in own.text) == ("HIT", True), page
    site.write("update tails set text = 'Cached tail' where id = 1")
    assert "Cached tail" in site.warm("/built").text
    assert site.warm("/built").headers["cache-control"] == "no-cache"
    assert site.get("/built/closed/3").status == 404

    # The first request that Next.js prerenders for is the visitor's own. Its copy is for everyone.
    for target in ("/built?color=mine", "/static/4?color=mine", "/invited/mine"):
        assert site.get(target, content_security_policy="script-src 'nonce-mine'").cache == "new-url"
        for page in ("/built", "/static/4"):
            assert "mine" not in site.get(page, **PAST_THE_PROXY).text, target
    assert site.get("/built?utm_source=news", cookie="session=ann").cache == "hit"

    # As without us, a regeneration that fails leaves the last good copy.
    site.write("update heads set text = 'broken' where id in (1, 3, 4)")
    for page in ("/built", "/built/feed", "/static/4"):
        response, log = recorded(site.origin, page)
        assert (response.status, "Edited" in response.text, "error" in log["refusals"]) == (200, True, True)


def check_what_only_the_build_had(site, post):
    """`post` is a file that the pages read. It does not exist yet."""
    folders = ("/built/content", "/static/content")  # one in each router

    def kept_by_next(page):
        return fetch(site.origin, page).text

    for folder in folders:
        for page in (f"{folder}/file", f"{folder}/variable", f"{folder}/moved"):
            hit = site.warm(page)
            assert (hit.status, "from the build" in hit.text, "location" in hit.headers) == (200, True, False)
            assert kept_by_next(page) == hit.text
        # These run SQL, so Next's copy may lack a commit, and must not be stored.
        for page, reason in ((f"{folder}/file-and-row", "prerendered"), (f"{folder}/apology", "error")):
            copy = kept_by_next(page)
            response, log = recorded(site.origin, page)
            assert (response.status, response.text, list(log["refusals"])) == (200, copy, [reason]), page
            assert kept_by_next(page) == copy

    post.write_text("open")
    pages = [f"{folder}/{kind}" for folder in folders for kind in ("file-and-row", "branch")]
    site.warm(*pages)
    site.write("update heads set text = %s where id in (5, 6)", [text := f"Edited for {site.port}"])
    for page in pages:
        assert text in site.warm(page).text and text in kept_by_next(page), page

    # A copy that we made from rows does not outlive the branch that read them.
    post.write_text("closed")
    for folder in folders:
        response, log = recorded(site.origin, f"{folder}/branch")
        assert ("closed" in response.text, log["queries"], log["refusals"]) == (True, [], {})


def test_cache_components_hit_in_chromium_and_a_member_sees_nothing_older_than_a_guest(behind_proxy):
    build_edge()
    site = behind_proxy(ROWS, RECORDED).start(COMPONENTS)
    pages = {"/partly/1": 1, "/partly/6": 6, "/whole/2": 2, "/any/3": 3}
    site.warm("/", *pages)
    for page, row in pages.items():
        for table in ("heads", "tails"):
            site.get(page, cookie="session=ann", **PAST_THE_PROXY)  # this fills Next's caches
            site.write(f"update {table} set text = %s where id = %s", [text := f"New {table} {row}", row])
            assert [other for other in pages if not site.cached(other)] == [page]
            assert text in site.warm(page).text
            member = site.get(page, cookie="session=ann", **PAST_THE_PROXY).text
            assert text in member and f"{table[:-1]}{row}" not in member, (page, table)
    assert site.get("/whole/2", cookie="session=ann").cache == "hit"
    member = site.get("/partly/1", cookie="session=ann")
    assert (member.cache, "for ann" in member.text) == ("cookie", True)
    guest = site.get("/partly/1?utm_source=news", cookie="other=1")
    assert (guest.cache, "for a stranger" in guest.text) == ("hit", True)

    site.write("update heads set text = 'New banner' where id = 40")
    site.warm("/any/3")
    assert "New banner" in site.get("/any/9", **PAST_THE_PROXY).text  # they share a shell

    tour = "/", ["/partly/1", "p"], ["/whole/2", "h2"], ["/any/3", "article p"]
    with chromium(site.port) as browser:
        all_hits(browser, ("document", "prefetch", "fetch"), *tour)
        site.write("update heads set text = 'Newest ' || id")
        texts = visit(browser, *tour)["texts"]
        assert [f"Newest {row}" in texts[row] for row in (1, 2, 3)] == [True] * 3
    site.warm(*pages)
    assert re.fullmatch(r"Pages: \d+ fresh\.\n", site.site.command("audit").stdout)  # so each is steady


@pytest.fixture
def components(db, database_url):
    """The port of the site with Cache Components, with no proxy."""
    build_edge()
    db.execute(ROWS)
    with node(COMPONENTS, port := free_port(), DATABASE_URL=database_url):
        yield port


def test_requests_that_overlap_share_no_work(components, db, database_url):
    def each_variant_reads_the_rows_itself(path, row):
        kinds = [{}, {"accept_language": "fr"}, {"user_agent": "Googlebot"}, {"rsc": "1"}]
        kinds += [PREFETCH | {"next_router_segment_prefetch": "/_tree"}, PREFETCH]
        variants = [recorded_variant(components, path, **headers) for headers in kinds * 2]
        with locked(database_url, "tails") as until_held:
            renders = [pool.submit(variant) for variant in variants]
            until_held(len(variants))
        for render in renders:
            response, log = render.result()
            assert (response.status, log["refusals"]) == (200, {})
            assert {("heads", row), ("tails", row)} <= rows_read(log)

    def a_call_from_before_the_commit_is_not_joined():
        with locked(database_url, "tails") as until_held:
            pool.submit(fetch, components, "/any/7")  # it reads its head, and waits for its tail
            until_held(1)
            db.execute("update heads set text = 'Later' where id = 7")
            render = pool.submit(recorded, components, "/any/7")
            until_held(2)
        response, log = render.result()
        assert "Later tail7" in response.text and ("heads", "7") in rows_read(log)

    with ThreadPoolExecutor(12) as pool:
        each_variant_reads_the_rows_itself("/partly/1", "1")
        each_variant_reads_the_rows_itself("/whole/2", "2")
        recorded(components, "/any/3")  # the shell is now fresh, so only the hole is left to read
        a_call_from_before_the_commit_is_not_joined()


def test_other_requests_resume_from_our_shell_with_the_results_that_it_was_made_from(components, db):
    for row in ("First", "Second"):  # the build's shell is kept, and its hole hides no statement
        db.execute("update heads set text = %s where id = 8", [row])
        response, log = recorded(components, "/kept")
        assert (log["refusals"], rows_read(log) >= {("heads", "8"), ("heads", "9")}) == ({}, True)
        assert "head9 tail9" in response.text
        for text in (response.text, fetch(components, "/kept").text):
            assert "from the build" in text and f"{row} tail8" in text and "no posts" not in text

    recorded(components, "/partly/1")
    fetch(components, "/partly/1")
    db.execute("update heads set text = 'Unseen' where id = 1")
    recorded(components, "/any/1")  # it renews the same call's entry, and not that shell
    assert "Unseen" not in fetch(components, "/partly/1").text


def test_a_slow_render_does_not_put_an_older_copy_back(components, db, database_url):
    # Until the head is edited, a read of the tails waits for a lock.
    db.execute("""
        alter table tails rename to stored_tails;
        create view tails as select * from stored_tails where not exists (
          select from heads where case when text = 'head1' then pg_advisory_xact_lock(1) is null end
        )""")
    with ThreadPoolExecutor(1) as pool:
        db.execute("select pg_advisory_lock(1)")
        slow = pool.submit(recorded, components, "/partly/1")
        eventually(lambda: db.execute("select from pg_locks where not granted").fetchone() is not None, 60)
        db.execute("update heads set text = 'Later' where id = 1")
        assert "Later" in recorded(components, "/partly/1")[0].text
        db.execute("select pg_advisory_unlock(1)")
        assert "head1" in slow.result()[0].text
    for page in ("/partly/1", "/any/1"):  # the shell, and the entry of "use cache"
        text = fetch(components, page).text
        assert "Later tail1" in text and "head1" not in text, page


def test_a_prefetch_that_is_made_for_the_visitor_shows_its_lookups(components):
    response, log = recorded_variant(components, "/any/3", rsc="1", next_router_prefetch="2")()
    assert "head3" in response.text
    assert ("session" in log["cookies"], "*" in log["cookies"] + log["headers"]) == (True, False)
