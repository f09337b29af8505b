"""The worker's side: shapes are untrusted, last across restarts, are capped and age out."""

import psycopg
import pytest

from tests.recording.conftest import MAP
from tests.waiting import eventually
from unstale.store import inbox
from unstale.store.inbox import Shape
from unstale.store.operation import SHARDS
from unstale.store.plans import fetch_plans


@pytest.fixture
def site(record):
    site = record(map_text='routes."/brief/{slug}" = { record = true, ttl = "1s" }' + MAP)
    site.view = lambda slug: site.execute("select title from posts where slug = %s", [slug])
    return site


def plans(site, *shapes):
    return site.link.run(fetch_plans(site.link.perform(SHARDS)[0], [shape.id for shape in shapes]))


def test_pages_outlive_a_worker_and_the_next_one_drops_them(site):
    site.warm("/one", "/two")
    site.stop_worker()
    site.execute("update posts set title = '' where slug = 'one'")
    site.start_worker()
    assert site.cached("/one", "/two") == ["/two"]


@pytest.mark.parametrize("ddl", ["truncate posts", "alter table posts disable trigger user"])
def test_what_fires_no_row_trigger_drops_the_pages(site, ddl):
    site.warm("/one")
    site.write(ddl)
    assert not site.cached("/one")
    assert site.outcome("/one") == ("stored" if "truncate" in ddl else "untracked-sql")


def test_a_replaced_function_drops_only_the_pages_that_called_it(site):
    define = "create or replace function shout(text) returns text language sql as 'select {}($1)'"
    site.write(define.format("upper"))
    site.view = lambda slug: site.execute(
        f"select {'shout(title)' if slug == 'one' else 'id'} from posts where slug = %s", [slug]
    )
    site.warm("/one", "/two")
    site.write(define.format("lower"))
    assert site.cached("/one", "/two") == ["/two"]


def test_a_shape_from_redis_is_never_run(site):
    site.execute(
        "create sequence calls; create function bump() returns int stable language sql"
        " as $$ select nextval('calls')::int $$"
    )
    site.warm("/one", "/two")
    hostile = [
        Shape("select title from posts where id = bump()"),
        Shape("select title from posts where id = bump()", check=True),
        Shape("select 2; select nextval('calls')"),
        Shape("select " + "(" * 5000),
        Shape("select '\0'"),
    ]
    unasked = [Shape("select bump()", accept=("bump",)), Shape("select 2" + " " * 40_000)]
    site.link.run(inbox.post(*unasked, *hostile))
    eventually(lambda: all(plans(site, *hostile)))
    assert plans(site, *unasked) == [None, None]
    site.write("update posts set title = '' where slug = 'one'")
    assert site.cached("/one", "/two") == ["/two"]
    assert site.execute("select is_called from calls") == [(False,)]


def test_a_locked_table_holds_up_no_other_page(site):
    site.write("create view names as select name from authors")
    site.warm("/one")
    shape = Shape("select * from names")
    with psycopg.connect(site.database_url) as migration:
        migration.execute("lock table authors")
        site.link.run(inbox.post(shape))
        assert "locked" in eventually(lambda: plans(site, shape)[0]).refusal
        site.write("update posts set title = '' where slug = 'one'")
        assert not site.cached("/one")
    site.view = lambda _: site.execute(shape.sql)
    eventually(lambda: site.outcome("/names") == "stored")


def test_shapes_are_capped(site, monkeypatch):
    monkeypatch.setattr("unstale.daemon.shapes.MAX_SHAPES", 5)
    shapes = [Shape(f"select title as t{n} from posts") for n in range(8)]
    site.link.run(inbox.post(*shapes))
    eventually(lambda: site.metric("shapes") == 5)
    site.sync()
    assert [bool(plan) for plan in plans(site, *shapes)] == [True] * 5 + [False] * 3


def test_a_shape_goes_some_time_after_its_last_page(site, monkeypatch):
    site.warm("/one")
    site.view = lambda _: site.execute("select name from authors")
    site.warm("/brief/names")
    assert site.metric("shapes") == 2
    monkeypatch.setattr("unstale.daemon.shapes.IDLE_SECONDS", 0)
    eventually(lambda: site.metric("shapes") == 1)
    assert site.cached("/one")
    site.write("update posts set title = '' where slug = 'one'")
    assert not site.cached("/one")
