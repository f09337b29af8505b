"""A declared route's renders are checked against its queries."""

from tests.waiting import eventually

MAP = """
routes."/{slug}".reads = ["select title from posts where slug = :slug"]
record.ignore = ["sessions", "posts.views"]
"""


def test_what_a_map_forgets_is_named_and_the_page_is_not_stored(record, caplog):
    site = record(map_text=MAP)
    site.view = lambda _: site.execute("select title, name from posts join authors a on a.id = author_id")
    site.get("/first")  # a slow worker may be too late for this one
    site.sync()
    assert site.outcome("/one") == "forgotten"
    assert "public.authors" in site.explain("/one")["meaning"]
    assert not site.cached("/one")
    eventually(lambda: site.metric("forgotten_reads_total", route="/{slug}"))
    site.sync()
    assert "public.authors, public.posts.author_id" in caplog.text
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
        assert site.get(f"/{number}").headers["cache-status"].endswith("stored"), sql
    for number, sql in enumerate(
        (
            "select *, now() from posts",
            "select title from tenant.posts",
            'select name from public."authors" order by name using <',
            "select extract(year from now()) from posts join authors tablesample system (9) on true",
        )
    ):
        site.view = lambda _, sql=sql: site.execute(sql)
        site.get(f"/first{number}")
        site.sync()
        assert site.outcome(f"/forgets{number}") == "forgotten", sql


def test_a_page_whose_check_met_a_lock_is_kept_only_briefly(record, conn):
    site = record(map_text=MAP, schema="create view names as select name from authors")

    def view(_):
        conn.execute("table names")
        conn.execute("begin; lock table names")

    site.view = view
    assert site.outcome("/one") == "stored"
    conn.execute("rollback")
    assert site.seconds_left("/one") <= 30


def test_a_page_that_could_not_be_checked_is_kept_only_briefly(record):
    site = record(map_text=MAP)
    site.stop_worker()
    site.view = lambda _: site.execute("select name from authors")
    assert site.outcome("/one") == "stored"
    assert site.seconds_left("/one") <= 30
