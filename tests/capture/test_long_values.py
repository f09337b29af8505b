"""Rows with a value that is stored apart. From Postgres 17, the trigger need not read it to compare it."""

import pytest

from tests.capture.watching import POSTS, SCHEMA, by_table, drained, inspect, install, one, psql, watch
from unstale import capture
from unstale.capture.trigger_code import HAS_CHUNK_IDS

LONG = "(select string_agg(md5(n::text), '') from generate_series(1, 3000) n)"
TABLE = "create table posts (id int, title text, body text, data jsonb, views int)"
TABLES = {
    "plain": TABLE,
    "partitioned": f"{TABLE} partition by list (id); create table rest partition of posts default",
}
WATCHES = {
    "listed": watch(watched=["title", "body", "data"]),
    "everything": watch(watched=None, ignored=["views"]),
}
ONE = {"id": "1"}


def fill(db, table):
    db.execute(f"{table}; insert into posts values (1, 'a', {LONG}, to_jsonb({LONG}), 0)")


def reads_long_values(db, write):
    fetched = "select sum(pg_stat_get_xact_tuples_fetched(indexrelid)) from pg_index, pg_class c"
    fetched += " where indrelid = reltoastrelid and c.relname in ('posts', 'rest')"
    with db.transaction():
        before = one(db, fetched)
        db.execute(write)
        return one(db, fetched) > before


def assert_exact(db):
    for write, changed in {
        "views = views + 1": None,
        "body = body || '', data = data::text::jsonb": None,
        "title = title || '!'": "title",
        "body = reverse(body)": "body",
        "data = to_jsonb(reverse(data #>> '{}'))": "data",
        "body = 'short'": "body",
        f"body = {LONG}": "body",
        "data = null": "data",
    }.items():
        db.execute(f"update posts set {write}")
        assert drained(db) == ({POSTS: [(ONE, ONE, {changed})]} if changed else {}), write


@pytest.mark.parametrize("watched", WATCHES)
@pytest.mark.parametrize("table", TABLES)
def test_a_long_value_is_compared_exactly_and_read_only_where_it_must_be(db, table, watched):
    fill(db, TABLES[table])
    install(db, WATCHES[watched])
    for write in ("update posts set views = 1", "update posts set title = 'b'"):
        assert reads_long_values(db, write) == (db.info.server_version < 17_00_00)
    drained(db)
    assert_exact(db)


@pytest.mark.parametrize("needed", [watch(), watch(watched=None, ignored=["body", "data", "views"])])
@pytest.mark.parametrize("table", TABLES)
def test_one_that_is_not_watched_is_never_read(db, table, needed):
    fill(db, TABLES[table])
    install(db, needed)
    assert not reads_long_values(db, "update posts set views = 1; update posts set title = 'b'")
    assert drained(db) == {POSTS: [(ONE, ONE, {"title"})]}


@pytest.mark.parametrize("table", TABLES)
def test_a_trigger_from_the_other_side_of_17_works_until_install_replaces_it(db, database_url, table):
    """As after pg_upgrade, or a restore into an older server."""
    fill(db, TABLES[table])
    needed = WATCHES["listed"]
    script = capture.install_sql(db, SCHEMA, by_table(needed))
    assert psql(database_url, script.replace(HAS_CHUNK_IDS, f"not {HAS_CHUNK_IDS}")).returncode == 0
    assert inspect(db).drift(needed) is None
    assert_exact(db)
    before = inspect(db)
    db.execute("update posts set title = 'waiting'")
    assert install(db, needed) == [f"installed triggers on {POSTS}"]
    assert not inspect(db).differs(before, [POSTS])
    assert drained(db) == {POSTS: [(ONE, ONE, {"title"})]}
