"""No trigger watches a table in `[record] ignore`, so a page that reads one is kept only briefly."""

from tests.recording.conftest import BOTH
from unstale.cli.first_map import first_map

MAP = f"""{BOTH}
routes."/covered/{{rest:path}}".reads = ["sessions"]
routes."/partly/{{rest:path}}".reads = ["select key from sessions"]
record.ignore = ["sessions", "names", "posts.views"]
"""
SCHEMA = """
create view keys as select key from sessions;
create view names as select name from authors;
create function signed_in() returns bigint language sql stable as 'select count(*) from sessions';
"""
READS = {
    "select data from sessions where key = 'a'": "public.sessions",
    "select title from posts where exists (select from sessions)": "public.sessions",
    "select key from keys": "public.sessions",
    "select signed_in()": "public.sessions",
    "select name from names": "public.names",
}


def run(site, target, *statements):
    site.view = lambda _: [site.execute(sql) for sql in statements]
    assert site.settled(target) == "stored", statements


def test_a_page_that_reads_an_ignored_table_gets_the_short_life_and_explain_names_the_table(record):
    site = record(map_text=MAP, schema=SCHEMA)
    for number, (sql, table) in enumerate(READS.items()):
        for target in (f"/recorded/{number}", f"/declared/{number}"):
            run(site, target, sql)
            assert site.seconds_left(target) <= 30, (target, sql)
            explained = site.explain(target)
            assert explained["short_lived"] == "ignored-table"
            assert table in explained["meaning"]


def test_a_declared_page_gets_the_short_life_unless_its_route_reads_the_whole_table(record):
    site = record(map_text=MAP, schema=SCHEMA)
    run(site, "/declared/unreadable", "select data from sessions order by data using <")
    run(site, "/partly/a", "select data from sessions")
    run(site, "/covered/a", "select data from sessions")
    assert site.seconds_left("/declared/unreadable") <= 30
    assert site.seconds_left("/partly/a") <= 30 < site.seconds_left("/covered/a")
    site.write("insert into sessions values ('a')")
    assert not site.cached("/covered/a")


def test_a_write_to_an_ignored_table_an_ignored_column_and_accept_leave_the_whole_life(record):
    site = record(map_text=MAP, schema=SCHEMA)
    for route in ("recorded", "declared"):
        run(site, f"/{route}/write", "select title from posts", "update sessions set data = 'seen'")
        run(site, f"/{route}/column", "select title, views from posts")
        assert site.seconds_left(f"/{route}/write") > 30
        assert site.seconds_left(f"/{route}/column") > 30
    run(site, "/unseen/a", "select data from sessions")
    assert site.seconds_left("/unseen/a") > 30


def test_an_unshown_table_neither_drops_a_page_nor_shortens_its_life(record):
    site = record(map_text=f'{BOTH}\nrecord.unshown = ["sessions"]\nrecord.ignore = ["names"]', schema=SCHEMA)
    run(site, "/recorded/a", "select title, (select count(*) from sessions), signed_in() from posts")
    run(site, "/recorded/b", "select name from names, sessions")
    assert site.seconds_left("/recorded/b") <= 30 < site.seconds_left("/recorded/a")
    site.write("insert into sessions values ('a')")
    assert site.cached("/recorded/a")
    site.write("update posts set title = 'New'")
    assert not site.cached("/recorded/a")


def test_under_the_first_map_every_visit_adds_its_job_and_only_a_caches_writes_are_skipped(record, db):
    needed = ("solid_queue_jobs", "post_office_email", "easyaudit_requestevent", "django_session")
    for table in (*needed, "solid_cache_entries", "counts"):
        db.execute(f"create table {table} (id int)")
    site = record(map_text=first_map(db) + 'unshown = ["counts"]')
    for table in (*needed, "counts"):
        statements = "select title from posts", f"insert into {table} values (1)"
        site.view = lambda _, statements=statements: [site.execute(sql) for sql in statements]
        assert site.settled(f"/write/{table}") == "writes"
        site.execute(f"delete from {table}")
        for _ in range(3):
            site.get(f"/write/{table}")
        assert site.execute(f"select count(*) from {table}") == [(3,)]

    run(site, "/a/cache", "select title from posts", "insert into solid_cache_entries values (1)")
    run(site, "/a/session", "select id from django_session")
    assert site.seconds_left("/a/session") <= 30 < site.seconds_left("/a/cache")
