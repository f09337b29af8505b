"""A declared route's renders are checked against its queries."""

import io
from contextlib import closing

import asyncpg
import psycopg
import psycopg2
import sqlalchemy

from tests.recording.conftest import BOTH
from tests.topologies import standby_of
from tests.waiting import eventually

MAP = """
routes."/{slug}".reads = ["select title from posts where slug = :slug"]
record.ignore = ["sessions", "posts.views"]
"""


def test_what_a_map_forgets_is_named_and_the_page_is_not_stored(record, caplog):
    site = record(map_text=MAP)
    site.view = lambda _: site.execute("select title, name from posts join authors a on a.id = author_id")
    assert site.outcome("/one") == "forgotten"
    assert "public.authors" in site.explain("/one")["meaning"]
    assert not site.cached("/one")
    eventually(lambda: site.metric("forgotten_reads_total", route="/{slug}"))
    eventually(lambda: "public.authors, public.posts.author_id" in caplog.text)
    eventually(lambda: site.ask("status")["routes"]["/{slug}"]["forgotten"])
    status = site.ask("status")
    assert not status["healthy"]
    assert status["routes"]["/{slug}"]["forgotten"] == ["public.authors", "public.posts.author_id"]


def test_only_what_a_statement_reads_counts(record):
    site = record(map_text=MAP, schema="create schema tenant; create table tenant.posts as table posts")
    for number, sql in enumerate(
        (
            "select title, views, now(), random() from posts where slug = 'one'",
            "select * from sessions",
            "select title from posts order by title using <",  # which the compiler cannot read
            "update authors set name = name",
            "select 1",
        )
    ):
        site.view = lambda _, sql=sql: site.execute(sql)
        assert site.outcome(f"/{number}") == "stored", sql
    for number, sql in enumerate(
        (
            "select *, now() from posts",
            "select title from tenant.posts",
            'select name from public."authors" order by name using <',
            "select extract(year from now()) from posts join authors tablesample system (9) on true",
        )
    ):
        site.view = lambda _, sql=sql: site.execute(sql)
        assert site.outcome(f"/forgets{number}") == "forgotten", sql


def test_a_page_whose_check_met_a_lock_is_kept_only_briefly(record, conn):
    site = record(map_text=MAP, schema="create view names as select name from authors")

    def view(_):
        conn.execute("table names")
        conn.execute("begin; lock table names")

    site.view = str
    site.get("/one")
    site.view = view
    assert site.outcome("/one") == "stored"
    conn.execute("rollback")
    assert site.seconds_left("/one") <= 30


def test_a_page_that_could_not_be_checked_is_kept_only_briefly(record, monkeypatch):
    site = record(map_text=MAP)
    site.view = str
    site.get("/one")
    site.stop_worker()
    monkeypatch.setattr("unstale.recording.asking.WAIT_SECONDS", 0.1)
    site.view = lambda _: site.execute("select name from authors")
    assert site.outcome("/one") == "stored"
    assert site.seconds_left("/one") <= 30


def test_copy_is_checked_as_the_query_that_it_runs(record, conn):
    site = record(map_text=BOTH)

    def with_psycopg(table):
        with conn.cursor().copy(f"COPY (SELECT id FROM {table}) TO STDOUT (format csv)") as rows:
            return len(list(rows))

    def with_psycopg2(table):
        with closing(psycopg2.connect(site.database_url)) as own:
            own.cursor().copy_to(io.StringIO(), table, columns=["id"])

    async def with_asyncpg(table):
        own = await asyncpg.connect(site.database_url)
        await own.copy_from_table(table, columns=["id"], output=io.BytesIO())
        await own.close()

    for site.view in (with_psycopg, with_psycopg2, with_asyncpg):
        assert site.settled(f"/declared/{site.view.__name__}/authors") == "forgotten"
        assert site.settled(f"/declared/{site.view.__name__}/posts") == "stored"


def test_what_cannot_be_checked_is_kept_briefly(record, conn, postgres):
    site = record(map_text=BOTH, schema="create schema extra; create procedure noop() language sql as ''")
    sqlite = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)

    def read(url, sql, **options):
        with psycopg.connect(url, **options) as other:
            other.execute(sql)

    def on_sqlite():
        with sqlite.connect() as other:
            other.exec_driver_sql("select 2")

    for reason, view in {
        "untracked-sql": lambda: conn.execute("call noop()"),
        "other-database": lambda: read(postgres.url(), "select 2"),
        "search-path": lambda: read(site.database_url, "select 2", options="-c search_path=public,extra"),
        "unhooked-driver": on_sqlite,
    }.items():
        site.view = lambda _, view=view: view() and None
        assert site.settled(f"/declared/{reason}") == "stored"
        assert site.seconds_left(f"/declared/{reason}") <= 30
        assert site.explain(f"/declared/{reason}")["short_lived"] == reason
        assert site.settled(f"/unseen/{reason}") == reason  # which lifts no refusal


def test_only_a_replica_that_the_map_names_is_trusted(record, postgres, database_url, monkeypatch):
    def view(name):
        with psycopg.connect(urls[name]) as replica:
            return replica.execute("select title from posts").fetchall()

    def has_posts(url):
        with psycopg.connect(url) as replica:
            return replica.execute("select to_regclass('posts')").fetchone()[0]

    with standby_of(postgres) as named, standby_of(postgres) as other:
        urls = {"named": named, "other": other}
        urls = {name: server.url(database_url.rpartition("/")[2]) for name, server in urls.items()}
        monkeypatch.setenv("REPLICA_URL", urls["named"])
        site = record(map_text='replicas = ["REPLICA_URL"]' + BOTH)
        eventually(lambda: all(map(has_posts, urls.values())))
        site.view = view
        for route in ("declared", "recorded"):
            eventually(lambda route=route: site.hit(f"/{route}/named"))
            assert site.outcome(f"/{route}/other") == "replica"
        site.stop_worker()
