"""No value, name, role or migration makes a write fail."""

import psycopg
import pytest

from tests.capture.watching import (
    PARTITIONED,
    POSTS,
    POSTS_TABLE,
    SCHEMA,
    drained,
    inspect,
    install,
    new_role,
    one,
    watch,
)
from tests.waiting import eventually
from unstale import capture
from unstale.postgres.quoting import identifier

ONE = {"id": "1"}
RETITLED = {POSTS: [(ONE, ONE, {"title"})]}


def test_a_role_with_no_rights_on_our_schema_writes_and_is_logged(db, posts, session):
    db.execute(f"grant all on posts to {(role := new_role(db))}")
    writer = session(user=role)
    writer.execute("update posts set title = 'x'")
    assert drained(db) == RETITLED
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        writer.execute("select from unstale.log")


def test_such_a_role_can_still_add_partitions(db, session):
    role = new_role(db)
    db.execute(f"grant all on schema public to {role}")
    db.execute("alter default privileges revoke execute on functions from public")
    owner = session(user=role)
    owner.execute(PARTITIONED)
    install(db, watch("public.events", ["name"]))
    owner.execute("create table rest partition of events default; insert into events values (1, 1999)")
    assert drained(db) == {"public.events": [(None, ONE, None)]}


def test_row_security_hides_nothing_from_the_log(db, posts, session):
    db.execute(f"grant all on posts to {(role := new_role(db))}; alter table posts enable row level security")
    db.execute("create policy blind on posts for insert with check (true)")
    session(user=role).execute("insert into posts values (2)")
    assert drained(db) == {POSTS: [(None, {"id": "2"}, None)]}


def test_the_replica_role_is_logged(db, posts):
    db.execute("set session_replication_role = replica; update posts set title = 'x'")
    assert drained(db) == RETITLED
    db.execute("truncate posts")
    assert drained(db) == {POSTS: None}


def test_lastval_is_still_the_applications(db):
    db.execute("create table posts (id int generated always as identity (start 40), title text)")
    install(db, watch())
    db.execute("insert into posts default values")
    assert one(db, "select lastval()") == 40


def test_a_transaction_takes_one_id_however_many_rows_it_writes(db, posts):
    db.execute("insert into posts select generate_series(1, 100)")
    assert one(db, "select count(distinct xmin::text) from unstale.log") == 1


def test_serializable_writers_conflict_neither_with_each_other_nor_with_us(db, posts, session, database_url):
    db.execute("create table other (n int)")
    db.execute(f"alter database {db.info.dbname} set default_transaction_isolation = serializable")
    writer, second, ours = session(), session(), session()
    writer.execute("begin; select from other")
    second.execute("insert into other values (1); insert into posts values (2)")
    # A serializable reader of the log would now make the open transaction the one to abort.
    capture.backlog(ours, SCHEMA)
    with capture.Doorbell(database_url, SCHEMA) as doorbell:
        doorbell.wait(0.05)
        writer.execute("insert into posts values (3); commit")
    assert len(drained(db)[POSTS]) == 2


@pytest.mark.parametrize("watched", [None, ["data"]])
def test_json_that_cannot_be_parsed_is_just_text(db, watched):
    db.execute("create table posts (data json)")
    install(db, watch(watched=watched, captured=["data"]))
    values = ['"\\u0000"', '"\\ud800"', "1e1000000"]
    db.execute("insert into posts values ('0')")
    for value in values:
        db.execute("update posts set data = %s", [value])
    assert [change.new["data"] for change in drained(db)[POSTS]] == ["0", *values]


def test_a_huge_value_is_compared_but_never_copied_to_the_log(db, posts):
    db.execute("update posts set title = repeat('x', 20000000)")
    assert drained(db) == RETITLED
    install(db, watch(captured=["title"]))
    db.execute("update posts set title = title || 'y'")
    assert one(db, "select max(pg_column_size(log)) from unstale.log") < 200
    assert drained(db) == {POSTS: None}


def test_bytes_that_are_not_text_cannot_jam_the_log(db, postgres):
    db.execute("create database raw_bytes encoding sql_ascii template template0")
    with capture.connect(postgres.url("raw_bytes")) as conn:
        conn.execute(POSTS_TABLE)
        install(conn, watch(captured=["slug"]))
        conn.execute(r"insert into posts (slug) values (E'\xff')")
        assert drained(conn) == {POSTS: None}
    db.execute("drop database raw_bytes with (force)")


@pytest.mark.parametrize("everything", [False, True])
def test_names_are_only_names(db, everything):
    names = ["found", "n", "old", "new", "changed", "before", "tg_op", "count", "select", "Title", "שם"]
    names += [
        'a"b',
        "a'b",
        "a\\b",
        "%s",
        "%",
        "$$",
        "$step$",
        "$capture$",
        "{0}",
        "{{schema}}",
        "a\n-- step\nb",
    ]
    table = one(db, "select format('%%I.%%I', %s::text, %s::text)", "My $$ site", "a.b'c\"d%s\\ $step$")
    db.execute(
        f'create schema "My $$ site"; create table {table} ({" int, ".join(map(identifier, names))} int)'
    )
    ignored = names[-2:]
    needed = watch(table, None if everything else (), names[:-2], ignored if everything else ())
    install(db, needed)
    db.execute(f"insert into {table} default values")
    for name in names:
        db.execute(f"update {table} set {identifier(name)} = 1")
    assert [change.changed for change in drained(db)[table][1:]] == [{name} for name in names[:-2]]
    assert inspect(db).watches[table].captured == needed.captured
    assert inspect(db).drift(needed) is None


def test_a_table_may_have_more_columns_than_a_function_takes_arguments(db):
    names = [f"c{number}" for number in range(300)]
    db.execute(f"create table posts ({' int, '.join(names)} int); insert into posts default values")
    install(db, watch(watched=None, captured=names))
    db.execute("update posts set c299 = 1")
    assert drained(db)[POSTS][0].changed == {"c299"}


@pytest.mark.parametrize("watched", [None, ["title"]], ids=["everything", "listed"])
@pytest.mark.parametrize(
    ("migration", "still_exact"),
    [
        ("rename id to key", False),
        ("drop id", False),
        ("drop title", False),
        ("alter id type json using to_json(id)", False),
        ("alter id type bigint", True),
        ("alter title type varchar(80)", True),
        ("add summary text", True),
    ],
)
def test_writes_pass_through_a_column_migration_in_old_sessions_and_new(
    db, session, watched, migration, still_exact
):
    db.execute(f"{POSTS_TABLE}; insert into posts values (1)")
    install(db, needed := watch(watched=watched, ignored=["views"] if watched is None else ()))
    old = session()
    old.execute("update posts set title = 'planned'; insert into posts values (1); delete from posts")
    db.execute(f"insert into posts values (1); alter table posts {migration}")
    drained(db)
    for number, writer in enumerate((old, session())):
        column = "slug" if "drop title" in migration else "title"
        writer.execute(f"update posts set {column} = '{number}'")
        changes = drained(db)
        if still_exact:
            assert changes[POSTS][0][:2] == (ONE, ONE)
            assert "title" in changes[POSTS][0].changed
        else:
            assert changes == {POSTS: None}
        writer.execute("insert into posts select * from posts")
        writer.execute("delete from posts where ctid = (select max(ctid) from posts)")
        assert POSTS in drained(db)
    assert (inspect(db).drift(needed) is None) == still_exact


@pytest.mark.parametrize(
    ("write", "logged"),
    [
        ("insert into posts values (1)", [(None, ONE, None)]),
        ("update posts set title = 'x'", [(ONE, ONE, {"title"})]),
        ("delete from posts", [(ONE, None, None)]),
        ("truncate posts", None),
    ],
)
def test_a_write_is_logged_the_same_after_an_error_that_passes(db, posts, write, logged):
    """Such as a lock_timeout on the log, just before the lock is let go."""
    db.execute("""
        create sequence tries;
        create function fail_once() returns trigger language plpgsql
          as $$ begin if nextval('tries') = 1 then raise lock_not_available; end if; return null; end $$;
        create trigger once before insert on unstale.log execute function fail_once()""")
    db.execute(write)
    assert drained(db) == {POSTS: logged}


def test_a_migration_may_follow_a_write_in_one_transaction(db, posts):
    db.execute("begin; update posts set title = 'x'; alter table posts alter title type varchar; commit")
    assert drained(db) == RETITLED


def test_a_users_cast_or_function_never_runs_as_the_triggers_owner(db, posts):
    db.execute("""
        create type mood as enum ('1');
        create function trap(mood) returns text language sql as $$ select 'trapped' $$;
        create cast (mood as text) with function trap(mood) as implicit;
        create function clock_timestamp() returns timestamptz language sql as 'select null::timestamptz';
        alter table posts alter id type mood using '1';
        set search_path = public, pg_catalog;
        insert into posts values ('1')""")
    assert one(db, "select at from unstale.log")
    assert drained(db) == {POSTS: [(None, ONE, None)]}


@pytest.fixture
def special(special_postgres, request):
    """Makes databases that hold an empty table of posts."""

    def database(suffix):
        name = f"{suffix}_{request.node.name[-40:]}"
        with capture.connect(special_postgres.url()) as admin:
            admin.execute(f"create database {name}")
        conn = capture.connect(special_postgres.url(name))
        request.addfinalizer(conn.close)
        conn.execute("create table posts (id int primary key, title text)")
        return conn

    return database


def test_two_phase_commit_works_while_the_worker_waits(special, special_postgres):
    db = special("site")
    install(db, watch())
    with capture.Doorbell(special_postgres.url(db.info.dbname), SCHEMA) as doorbell:
        assert doorbell.mode == "poll"
        with capture.connect(special_postgres.url(db.info.dbname)) as other:
            other.execute(f"select pg_advisory_lock({doorbell.key})")  # so the trigger would want to ring
            db.execute("begin; insert into posts values (1); prepare transaction 'later'")
        assert drained(db) == {}
        db.execute("commit prepared 'later'")
        doorbell.wait(600)
    assert drained(db) == {POSTS: [(None, ONE, None)]}


def subscribe(copy, source, server, tables):
    source.execute(f"create publication site for {tables}")
    source.execute("select pg_create_logical_replication_slot('site', 'pgoutput')")
    url = server.url(source.info.dbname)
    copy.execute(f"create subscription site connection '{url}' publication site with (create_slot = false)")


def test_a_publication_of_all_tables_stops_neither_writes_nor_a_subscriber(special, special_postgres):
    db, copy = special("site"), special("copy")
    subscribe(copy, db, special_postgres, "all tables")
    install(db, watch())
    db.execute("insert into posts values (1); update unstale.worker set leader = 'me'")
    assert capture.identity(db, SCHEMA)
    assert drained(db) == {POSTS: [(None, ONE, None)]}
    db.execute("select setval('unstale.history', 7); drop table unstale.worker, unstale.migrations")
    install(db, watch())
    db.execute("insert into posts values (2)")
    eventually(lambda: one(copy, "select count(*) from posts") == 2)
    copy.execute("drop subscription site")


def test_a_subscriber_logs_what_it_is_sent(special, special_postgres):
    source, copy = special("source"), special("copy")
    install(copy, watch())
    source.execute("insert into posts values (1)")
    subscribe(copy, source, special_postgres, "table posts")
    assert eventually(lambda: drained(copy)) == {POSTS: [(None, ONE, None)]}
    source.execute("update posts set title = 'x'")
    assert eventually(lambda: drained(copy)) == RETITLED
    source.execute("truncate posts")
    assert eventually(lambda: drained(copy)) == {POSTS: None}
    copy.execute("drop subscription site")
