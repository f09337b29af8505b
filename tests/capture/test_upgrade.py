"""From what release 0.1.0 installed. blog_at_0_1_0.sql is its `install --sql` for tests/blog.py."""

from pathlib import Path

import pytest

from tests.blog import MAP, PAGES, RETITLE_A, SCHEMA, A
from tests.capture.watching import POSTS, client, drained, inspect, install, new_role, one, psql, watch
from tests.harness import Site
from unstale import capture
from unstale.config import parse_map
from unstale.errors import Problem

SCRIPT = Path(__file__).with_name("blog_at_0_1_0.sql").read_text()
RETITLED = [({"slug": "a"}, {"slug": "a"}, {"title"})]


@pytest.fixture
def owner(db, database_url):
    """The plain role that installed 0.1.0. One change waits in the log."""
    role = new_role(db)
    db.execute(f"grant create on database {db.info.dbname} to {role}; grant all on schema public to {role}")
    assert psql(database_url, f"set role {role}; {SCHEMA} {SCRIPT}").returncode == 0
    db.execute(RETITLE_A)
    return role


def upgrade(conn, tell=None):
    return capture.install(conn, "unstale", capture.map_watches(conn, parse_map(MAP)), tell)


def test_an_upgrade_keeps_the_waiting_changes_and_a_worker_applies_them(
    db, owner, session, tmp_path, database_url, redis_url
):
    waiting = db.execute("table unstale.log").fetchall()
    with pytest.raises(Problem, match=r"at migration 1 of .*`unstale install`"):
        capture.require_schema(db, "unstale")
    assert upgrade(session(user=owner))[0] == "applied migration 0002_unlogged_tables"
    assert waiting
    assert db.execute("table unstale.log").fetchall() == waiting
    assert upgrade(db) == []

    site = Site(tmp_path, database_url, redis_url)
    try:
        site.use_map(MAP)
        site.start_worker()
        assert site.metric("changes_total", table=POSTS) == 1
        assert one(db, "select count(*) from unstale.log") == 0
        site.warm(*PAGES)
        assert "New A" in site.get(A).text
        site.write("update posts set title = 'Newer A' where slug = 'a'")
        assert site.cached(*PAGES) == list(PAGES[1:])
    finally:
        site.close()


def test_until_its_trigger_is_replaced_a_tables_changes_are_read_exactly(db, owner, session):
    seen = []
    upgrade(db, lambda _: seen.append(drained(session())))
    assert seen[0] == {POSTS: RETITLED}


def test_an_upgraded_schema_equals_a_fresh_one(db, owner, session, database_url):
    def dump():
        lines = client("pg_dump", "--schema-only", database_url).stdout.splitlines()
        # The first install gave the ledger a replica identity, which means nothing to an unlogged table.
        return [line for line in lines if line and "restrict " not in line and "REPLICA IDENTITY" not in line]

    upgrade(db)
    upgraded = dump()
    capture.uninstall(db, "unstale")
    upgrade(session(user=owner))
    assert "CREATE UNLOGGED TABLE unstale.log (" in upgraded
    assert dump() == upgraded


def test_an_old_worker_stops_and_what_it_still_takes_causes_a_flush(db, owner):
    upgrade(db)
    before = capture.identity(db, "unstale")
    assert one(db, "select max(number) from unstale.migrations") > 1  # which it checks at every tick
    db.execute("delete from unstale.log where ctid = any (array(select ctid from unstale.log))")
    assert capture.identity(db, "unstale") != before


@pytest.mark.parametrize(
    "damage",
    [
        "drop table unstale.log",
        "truncate unstale.migrations, unstale.worker",
        "create publication everything for table posts, unstale.log",
    ],
)
def test_an_upgrade_repairs_what_it_finds(db, owner, damage):
    db.execute(damage)
    upgrade(db)
    capture.require_schema(db, "unstale")
    assert inspect(db).damage is None
    drained(db)
    db.execute("update posts set title = 'x' where slug = 'a'")
    assert drained(db) == {POSTS: RETITLED}


def test_a_trigger_that_pins_its_path_works_until_install_replaces_it(db, database_url):
    """The script is the step for this table from the last release whose triggers all did."""
    db.execute("""create table events (id int, year int, name text, tags text[]) partition by list (year);
        create table rest partition of events default""")
    install(db)
    script = Path(__file__).with_name("events_with_pinned_path.sql").read_text()
    assert psql(database_url, script).returncode == 0
    needed = watch("public.events", None, ["id", "tags"])
    inserted = {needed.table: [(None, {"id": "1", "tags": None}, None)]}
    capture.try_logging(db, "unstale")
    assert inspect(db).drift(needed) is None
    db.execute("insert into events values (1)")
    assert drained(db) == inserted

    db.execute("insert into events values (1)")
    waiting, before = db.execute("table unstale.log").fetchall(), inspect(db)
    assert install(db, needed) == ["installed triggers on public.events"]
    assert db.execute("table unstale.log").fetchall() == waiting
    assert inspect(db).fingerprints == before.fingerprints
    assert drained(db) == {needed.table: None}
    db.execute("insert into events values (1)")
    assert drained(db) == inserted
