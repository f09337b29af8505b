"""A commit in Postgres refreshes the right page."""

from threading import Event

import psycopg
import pytest

from tests.blog import ABOUT, LIST, MAP, PAGES, RETITLE_A, SCHEMA, A, B
from tests.waiting import eventually
from unstale.demo.servers import Postgres
from unstale.store.operation import SHARDS, Call


def test_an_update_drops_its_own_page_with_no_sync(blog):
    site = blog()
    site.execute(RETITLE_A)
    eventually(lambda: not site.cached(A))
    site.sync()
    assert site.cached(*PAGES) == [B, LIST, ABOUT]
    assert "New A" in site.get(A).text
    assert site.metric("pages_dropped_total", route="/posts/{slug}") == 1
    assert site.metric("changes_total", table="public.posts") == 1
    assert site.metric("invalidation_lag_seconds_count") == 1


@pytest.mark.parametrize(
    "sql",
    [f"begin; {RETITLE_A}; rollback", "update posts set views = views + 1", "update posts set title = title"],
)
def test_what_no_page_can_show_drops_nothing(blog, sql):
    site = blog()
    site.write(sql)
    assert site.cached(*PAGES) == list(PAGES)


def test_a_new_slug_moves_the_page_and_the_link(blog):
    site = blog()
    site.warm("/posts/c")
    site.write("update posts set slug = 'c' where slug = 'a'")
    assert site.get(A).status_code == 404
    assert "Post A" in site.get("/posts/c").text
    assert site.get(LIST).text == "[[('b',), ('c',)]]"
    assert site.hit(B)


def test_a_missing_page_appears_when_its_row_does(blog):
    site = blog()
    site.warm("/posts/c")
    assert site.get("/posts/c").status_code == 404
    site.write("insert into posts (id, slug, title) values (3, 'c', 'Post C')")
    assert site.get("/posts/c").status_code == 200


def test_a_render_that_read_the_old_row_is_not_stored(deploy):
    site = deploy(SCHEMA, MAP)
    site.get(A)  # a URL's first request stores nothing in any case
    selected, resume = Event(), Event()
    site.after_select = lambda: (selected.set(), resume.wait(60))
    slow = site.request(A)
    assert selected.wait(60)
    site.write(RETITLE_A)
    resume.set()
    assert "Post A" in slow.result(60).text
    assert slow.result().headers["cache-status"].endswith("overtaken")
    assert "New A" in site.get(A).text


def test_a_write_while_the_worker_is_stopped_is_applied_and_nothing_is_flushed(blog):
    site = blog()
    site.stop_worker()
    site.execute(RETITLE_A)
    site.start_worker()
    assert site.cached(*PAGES) == [B, LIST, ABOUT]


def test_a_write_just_before_postgres_restarts_is_applied(blog):
    with Postgres() as server:
        site = blog(database_url=server.url())
        site.stop_worker()
        site.execute(RETITLE_A)
        server.stop()
        server.start()
        site.start_worker()
        assert "New A" in site.get(A).text

        site.warm(B)
        server.stop()
        eventually(lambda: not site.worker.readiness()[0])
        server.start()
        site.execute("update posts set title = 'New B' where slug = 'b'")
        eventually(lambda: "New B" in site.get(B).text and site.hit(B))
        site.stop_worker()


def test_a_transaction_that_commits_late_is_not_skipped(blog):
    site = blog()
    with psycopg.connect(site.database_url) as late:
        late.execute(RETITLE_A)
        site.execute("update posts set title = 'New B' where slug = 'b'")
        eventually(lambda: not site.cached(B))
        site.sync()
        assert site.cached(A)
    eventually(lambda: not site.cached(A))


def test_truncate_cascade_drops_every_dependent_page(blog):
    site = blog()
    site.write("truncate authors cascade")
    assert site.cached(*PAGES) == [ABOUT]
    site.warm(A, LIST)


@pytest.mark.parametrize("prelude", ["set session_replication_role = replica", "set role pg_monitor"])
def test_a_write_in_any_role_commits_and_refreshes(deploy, prelude):
    site = deploy(SCHEMA + "grant select, update on posts to pg_monitor", MAP)
    site.warm(A, B)
    site.write(f"{prelude}; {RETITLE_A}")
    assert "New A" in site.get(A).text
    assert site.hit(B)


def test_readers_go_to_the_site_once_no_worker_has_confirmed_for_max_staleness(blog):
    site = blog('max_staleness = "3s"\n')
    site.stop_worker()
    site.execute(RETITLE_A)
    eventually(lambda: "New A" in site.get(A).text)
    assert site.answer(B) == "unconfirmed"
    site.start_worker()
    assert site.cached(A, B) == [B]


def test_with_max_staleness_off_the_confirmation_never_expires(blog):
    site = blog('max_staleness = "off"\n')
    site.stop_worker()
    assert site.link.perform(Call(("TTL", site.link.perform(SHARDS)[0].live))) == -1


def test_namespaces_share_a_database_and_a_redis(blog, deploy):
    first = blog()
    second = deploy("select", 'namespace = "other"\nroutes."/posts/{slug}".reads = ["settings"]')
    second.warm(A)
    first.write(RETITLE_A)
    second.sync()
    assert (first.cached(A), second.cached(A)) == ([], [A])
    second.write("update settings set motto = 'new'")
    first.sync()
    assert (first.cached(B, ABOUT), second.cached(A)) == ([B], [])
