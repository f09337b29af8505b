"""Draining the log, and keeping it small."""

from datetime import timedelta

import pytest

from tests.capture.watching import POSTS, SCHEMA, batches, drained, inspect, install, one, watch
from unstale import capture
from unstale.capture.log import CHUNK, CHUNK_BYTES, HUGE, WINDOW
from unstale.capture.trigger import MAX_BYTES


def multiply(db, times, table=POSTS):
    """Copies a table's rows in the log, which is quicker than making the changes."""
    copies = "select log.* from unstale.log, generate_series(2, %s) where relation = %s"
    db.execute(f"insert into unstale.log {copies}", [times, table])


def waiting(db):
    return one(db, "select count(*) from unstale.log")


def test_a_change_that_commits_late_is_not_skipped(db, posts, session):
    slow = session()
    slow.execute("begin; insert into posts values (2)")
    db.execute("insert into posts values (3)")
    assert drained(db) == {POSTS: [(None, {"id": "3"}, None)]}
    slow.execute("commit")
    assert drained(db) == {POSTS: [(None, {"id": "2"}, None)]}


def test_changes_stay_in_the_log_until_the_drain_commits(db, posts):
    db.execute("insert into posts values (2)")
    with db.transaction(force_rollback=True):
        assert list(capture.drain(db, SCHEMA, inspect(db)))
    assert POSTS in drained(db)


def test_a_batch_knows_when_its_first_change_was_written(db, posts):
    start = one(db, "select clock_timestamp()")
    db.execute("insert into posts values (2)")
    middle = one(db, "select clock_timestamp()")
    db.execute("insert into posts values (3)")
    [batch] = batches(db)
    assert start <= batch.oldest <= middle


def test_a_long_log_comes_whole_in_chunks_across_its_empty_stretches(db, posts):
    install(db, watch(captured=["id", "slug"]))
    drained(db)
    db.execute("insert into posts select n, repeat('x', 900) from generate_series(1, 24000) n")
    assert one(db, "select pg_relation_size('unstale.log') / 8192") > 2 * WINDOW
    db.execute(f"delete from unstale.log where ctid >= '({WINDOW - 1},0)' and ctid < '({2 * WINDOW + 1},0)'")
    expected = waiting(db)
    chunks = [batch.changes[POSTS] for batch in batches(db)]
    assert len({change.new["id"] for chunk in chunks for change in chunk}) == expected
    assert waiting(db) == 0


@pytest.mark.parametrize("text", ["'’' || repeat('x', 7000)", "repeat('😀', 1900)", "repeat('\"', 3900)"])
def test_a_chunk_is_bounded_by_bytes(db, posts, text):
    install(db, watch(captured=["id", "slug"]))
    db.execute(f"insert into posts select n, {text} from generate_series(2, 401) n")
    drained(db)
    db.execute("update posts set title = 'x' where id > 1")
    chunks = [batch.changes[POSTS] for batch in batches(db)]
    sizes = [sum(len((old["slug"] + new["slug"]).encode()) for old, new, _ in chunk) for chunk in chunks]
    assert CHUNK_BYTES / 3 < max(sizes) <= CHUNK_BYTES + MAX_BYTES
    assert sorted(int(change.new["id"]) for chunk in chunks for change in chunk) == list(range(2, 402))


def test_a_chunk_is_bounded_by_rows(db, posts):
    db.execute("insert into posts values (2)")
    multiply(db, 2 * CHUNK + 1)
    assert [len(batch.changes[POSTS]) for batch in batches(db)] == [CHUNK, CHUNK, 1]


@pytest.mark.parametrize(
    "damage",
    [
        "version = null",
        "changed = '{t}'",
        "changed = '{{t,null},{f,f}}'",
        "before = 'nonsense'",
        "after = '(1,2,3)'",
        "version = 'unwatched', before = '[1'",
        "version = 'unwatched', before = '{}'",
    ],
)
def test_a_row_that_no_trigger_wrote_marks_the_whole_table(db, posts, damage):
    db.execute(f"update posts set title = 'x'; update unstale.log set {damage}")
    assert drained(db)[POSTS] is None
    assert waiting(db) == 0


@pytest.mark.parametrize("at", ["null", "'infinity'", "'-infinity'", "'200000-01-01'"])
def test_rows_with_no_table_or_a_senseless_time_hold_nothing_up(db, posts, at):
    db.execute(f"insert into unstale.log (at) select {at} from generate_series(1, {CHUNK + 1})")
    db.execute(f"insert into posts values (2); update unstale.log set at = {at}")
    assert capture.backlog(db, SCHEMA).rows == CHUNK + 2
    assert POSTS in drained(db)
    assert waiting(db) == 0


def test_a_huge_backlog_collapses_only_its_own_table(db, posts):
    db.execute("create table tags (like posts)")
    install(db, watch(), watch("public.tags"))
    db.execute("insert into posts values (2)")
    multiply(db, HUGE * 3 // 2)
    db.execute("insert into tags values (7)")
    assert capture.backlog(db, SCHEMA).rows == pytest.approx(HUGE * 3 // 2, rel=0.05)
    found = batches(db)
    assert [batch.changes for batch in found[1:]] == [
        {POSTS: None},
        {"public.tags": [(None, {"id": "7"}, None)]},
    ]
    assert waiting(db) == 0


def test_rows_from_another_version_of_the_trigger_mark_the_whole_table(db, posts):
    earlier = inspect(db)
    db.execute("insert into posts values (2)")
    install(db, watch(captured=["slug"]))
    assert drained(db) == {POSTS: None}
    db.execute("insert into posts values (3)")
    assert drained(db, earlier) == {POSTS: None}


def test_rows_from_a_trigger_that_is_gone_mark_the_whole_table(db, posts):
    db.execute("insert into posts values (2)")
    install(db)
    assert drained(db) == {POSTS: None}


def test_the_backlog_has_a_size_and_an_age(db, posts):
    assert capture.backlog(db, SCHEMA) == (0, 0)
    db.execute("insert into posts values (2), (3)")
    db.execute("update unstale.log set at = at - %s", [timedelta(hours=1)])
    assert capture.backlog(db, SCHEMA) == (2, pytest.approx(3600, abs=300))


def test_tidying_gives_back_the_space_of_an_outage(db, posts):
    db.execute("insert into posts values (2)")
    multiply(db, 20_000)
    drained(db)
    capture.tidy(db, SCHEMA)
    assert one(db, "select pg_relation_size('unstale.log')") == 0


def test_tidying_passes_over_a_log_that_is_being_vacuumed(db, posts, session):
    db.execute("insert into posts values (2); set lock_timeout = '5s'")
    session().execute("begin; lock unstale.log in share update exclusive mode")
    capture.tidy(db, SCHEMA)
    assert POSTS in drained(db)


def test_the_plans_that_a_connection_keeps_follow_a_new_install(db, posts):
    identities = set()
    for _ in range(3):
        capture.uninstall(db, SCHEMA)
        install(db, watch())
        capture.require_schema(db, SCHEMA)
        identities |= {capture.identity(db, SCHEMA), capture.identity(db, SCHEMA)}
        db.execute("update posts set title = title || '!'")
        assert drained(db) == {POSTS: [({"id": "1"}, {"id": "1"}, {"title"})]}
    assert len(identities) == 3
    kept = "select count(*) from pg_prepared_statements where statement ~ 'delete from|pg_control_system'"
    assert one(db, kept) == 2
