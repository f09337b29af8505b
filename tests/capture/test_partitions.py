"""A partitioned table's trigger, whose code is in functions that the partitions share."""

import psycopg
import pytest

from tests.capture.watching import PARTITIONED, SCHEMA, drained, inspect, install, new_role, one, watch
from unstale.capture.schema import unlogged_write

EVENTS = "public.events"
NAMED = watch(EVENTS, ["name"])
ONE = {"id": "1"}
RENAMED = (ONE, ONE, {"name"})
FUNCTIONS = "select oid::regprocedure::text from pg_proc where proname ~ '^capture_' order by pronargs"


@pytest.fixture
def owner(db, session):
    """A plain role that has installed. Each partition has a row, and one has its columns in another order."""
    role = new_role(db)
    db.execute(f"grant create on database {db.info.dbname} to {role}; grant all on schema public to {role}")
    conn = session(user=role)
    conn.execute(f"""{PARTITIONED} create table y2026 (name text, year int, id int);
        alter table events attach partition y2026 for values in (2026);
        insert into events select 1, generate_series(2024, 2026)""")
    install(conn, NAMED)
    return role


def test_a_session_compiles_the_large_function_once(db, owner):
    db.execute("update events set name = 'a'")
    assert drained(db) == {EVENTS: [RENAMED] * 3}
    plans = "select count(*) from pg_backend_memory_contexts where name = 'CachedPlanSource' and ident ~ %s"
    assert one(db, plans, "^changed :=") == 1


def test_a_session_that_outlives_a_change_of_type_still_logs_exactly(db, owner):
    db.execute("update events set name = 'a'")
    db.execute("alter table events alter id type bigint")
    db.execute("update events set name = 'b'; update events set name = name; delete from y2026")
    db.execute("insert into events values (1, 2026)")
    assert drained(db) == {EVENTS: [*[RENAMED] * 6, (ONE, None, None), (None, ONE, None)]}


def test_later_columns_are_watched_in_every_partition(db, owner):
    install(db, watch(EVENTS, None, ignored=["name"]))
    drained(db)
    db.execute(
        "update events set name = 'a'; alter table events add place text; update events set name = 'b'"
    )
    assert drained(db) == {}
    db.execute("update events set place = 'here'")
    assert drained(db) == {EVENTS: [(ONE, ONE, None)] * 3}


def test_a_write_to_a_partition_does_not_wait_for_its_parent(db, owner, session):
    install(db, watch(EVENTS, None, ignored=["name"]))
    drained(db)
    writer = session(options="-c statement_timeout=5s")
    writer.execute("update y2026 set id = id")  # Postgres itself reads the parent's partition key, once
    db.execute("grant select on events to public")  # so that the trigger is planned again
    session().execute("begin; lock only events")
    writer.execute("update y2026 set name = 'a'")
    assert drained(db) == {}


@pytest.mark.parametrize("function", [1, 2], ids=["stripping", "shared"])
@pytest.mark.parametrize(
    "damage",
    [
        "drop function {function}",
        "alter function {function} rename to kept",
        "revoke all on function {function} from public, {owner}",
        "alter schema unstale owner to postgres",
    ],
)
def test_a_function_that_cannot_be_called_fails_no_write_and_is_noticed(db, owner, session, function, damage):
    (old := session()).execute("update events set name = 'a'")
    db.execute(damage.format(function=db.execute(FUNCTIONS).fetchall()[function][0], owner=owner))
    assert inspect(db, EVENTS).drift(NAMED)
    session().execute("update events set name = 'b'; truncate y2024")
    old.execute("begin; update events set name = 'c'")
    assert one(db, "select count(*) from unstale.log") == 3
    assert f"process {old.info.backend_pid} " in unlogged_write(db, SCHEMA)
    old.execute("commit")
    assert install(db, NAMED)
    assert install(db, NAMED) == []
    assert inspect(db).drift(NAMED) is None
    drained(db)
    old.execute("update events set name = 'd'")
    assert drained(db) == {EVENTS: [RENAMED] * 2}


def test_an_error_that_leaves_no_trace_in_the_catalog_is_not_taken_for_damage(db, owner, session):
    """The worker could not learn that the write had gone unlogged. VACUUM FULL takes such a lock."""
    (writer := session()).execute("update y2026 set name = 'a'; set lock_timeout = '50ms'")
    # So that the writer has to look this function up again, and no other.
    db.execute(f"alter function {db.execute(FUNCTIONS).fetchall()[2][0]} cost 101")
    writer.execute("select pg_try_advisory_xact_lock_shared(hashtext(''), 1)")
    with db.transaction():
        db.execute("lock pg_proc")
        with pytest.raises(psycopg.errors.LockNotAvailable, match="at assignment"):
            writer.execute("update y2026 set name = 'b'")


@pytest.mark.parametrize(
    "edit",
    [
        "create or replace function {name}(old record, new record, tg_op text, tg_relid oid, typed boolean)"
        " returns boolean language plpgsql as 'begin return false; end'",
        "create or replace function {name}(typed record) returns record"
        " language plpgsql as 'begin return null; end'",
        "alter function {name}(record, record, text, oid, boolean) strict",
        "drop function {name}(record)",
    ],
)
def test_what_an_edited_function_may_have_missed_is_logged_by_the_repair(db, owner, edit):
    db.execute(edit.format(name=one(db, FUNCTIONS).removesuffix("()")))
    assert inspect(db, EVENTS).drift(NAMED) == f"{EVENTS} has no trigger"
    install(db, NAMED)
    assert drained(db) == {EVENTS: None}


def test_a_right_that_was_lost_between_two_looks_moves_the_fingerprint(db, owner):
    before, shared = inspect(db), db.execute(FUNCTIONS).fetchall()[2][0]
    db.execute(f"revoke all on function {shared} from public, {owner}; update events set name = 'a'")
    db.execute(f"grant all on function {shared} to public, {owner}")
    assert drained(db) == {}
    assert inspect(db).fingerprints != before.fingerprints


def test_the_shared_functions_go_when_they_are_not_needed(db, owner):
    db.execute("drop table events; create table events (id int, name text)")
    install(db, NAMED)
    assert len(db.execute(FUNCTIONS).fetchall()) == 1
    db.execute(f"drop table events; {PARTITIONED}")
    install(db, NAMED)
    assert install(db) == [f"removed triggers from {EVENTS}"]
    assert db.execute(FUNCTIONS).fetchall() == []
