"""What people do to every table in a database, done to ours."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.capture.watching import (
    POSTS,
    POSTS_TABLE,
    SCHEMA,
    client,
    drained,
    each_table,
    inspect,
    install,
    new_role,
    one,
    psql,
    watch,
)
from tests.waiting import eventually
from unstale import capture
from unstale.demo.servers import Postgres
from unstale.errors import Problem

TABLES = "unstale.canary, unstale.log, unstale.migrations, unstale.worker"
INSERTED = {POSTS: [(None, {"id": "2"}, None)]}


def reown(role):
    return each_table(f"alter table @ owner to {role}", ("unstale", "public"))


@pytest.fixture
def owner(db, session):
    """A plain role that owns the posts, and has installed."""
    role = new_role(db)
    db.execute(f"grant create on database {db.info.dbname} to {role}")
    db.execute(f"{POSTS_TABLE}; alter table posts owner to {role}")
    install(session(user=role), watch())
    return role


def assert_repaired(db):
    assert install(db, watch())
    assert install(db, watch()) == []
    capture.try_logging(db, SCHEMA)
    assert inspect(db).drift(watch()) is None
    drained(db)
    db.execute("insert into posts values (2)")
    assert drained(db) == INSERTED
    owners = """select proowner from pg_proc where pronamespace = 'unstale'::regnamespace
                union select relowner from pg_class where oid = 'unstale.log'::regclass"""
    assert one(db, f"select array_agg(rolsuper) from pg_roles where oid in ({owners})") == [False]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (reown("{other}"), "role"),
        ("alter schema unstale owner to {other}", "lacks usage on schema"),
        ("revoke all on all tables in schema unstale from {owner}", "lacks delete on unstale.canary"),
        ("revoke insert on unstale.log from {owner}", "lacks insert on unstale.log"),
        (each_table("alter table @ enable row level security, force row level security"), "row security"),
        (each_table("alter table @ disable trigger all"), "ENABLE ALWAYS"),
        (each_table("alter table @ add tenant int"), "gained the column tenant"),
        ("create rule quiet as on insert to unstale.log do instead nothing", "gained the rule quiet"),
        ("alter table unstale.log add unique (at)", "gained the constraint"),
        ("alter table unstale.log drop before", "column before"),
        ("alter table unstale.log alter at type int using 1", "column at"),
        ("alter table unstale.log rename to kept", "unstale.log is missing"),
        ("drop table unstale.log", "unstale.log is missing"),
        (f"drop table {TABLES}", "is missing"),
        ("drop function unstale.remove_canary cascade", "the trigger on unstale.log"),
        ("alter function {function} security invoker", "SECURITY DEFINER"),
        ("alter function {function} owner to {other}", "our triggers run as"),
    ],
)
def test_a_log_that_cannot_be_trusted_fails_no_write_and_is_named_until_install(
    db, owner, session, damage, reason
):
    function = one(db, "select oid::regprocedure::text from pg_proc where proname like 'capture%'")
    (old := session()).execute("insert into posts values (1)")
    db.execute(damage.format(owner=owner, other=new_role(db), function=function))
    for writer in (old, session()):
        writer.execute("insert into posts values (3); update posts set title = 'x'; truncate posts")
    assert reason in inspect(db).damage
    assert inspect(db).drift(watch()) == inspect(db).damage
    with pytest.raises(Problem, match="`unstale install`"):
        capture.try_logging(db, SCHEMA)
    assert_repaired(db)


@pytest.mark.parametrize(
    "damage",
    [
        f"truncate {TABLES}",
        each_table("delete from @"),
        each_table("insert into @ table @"),
        each_table("alter table @ set logged"),
        each_table("alter table @ enable row level security"),
        "revoke all on all functions in schema unstale from public",
        "revoke all on all sequences in schema unstale from public",
        "drop sequence unstale.history",
    ],
)
def test_harmless_damage_stops_nothing_and_install_still_repairs_it(db, owner, session, damage):
    db.execute(damage)
    worker = session(user=owner)
    capture.try_logging(worker, SCHEMA)
    assert inspect(worker).drift(watch()) is None
    db.execute("insert into posts values (2)")
    assert drained(worker) == INSERTED
    assert_repaired(db)


@pytest.mark.parametrize(
    ("edit", "trusted"),
    [
        (
            "create or replace function {} returns trigger language plpgsql security definer as 'begin end'",
            False,
        ),
        ("alter function {} set search_path = public", True),
        ("comment on function {} is 'reviewed'", False),
    ],
)
def test_install_restores_a_trigger_function_that_was_edited(db, owner, edit, trusted):
    before = inspect(db)
    db.execute(edit.format(one(db, "select oid::regprocedure::text from pg_proc where proname ~ '^capture'")))
    assert inspect(db, POSTS).differs(before, [POSTS])
    assert (inspect(db, POSTS).drift(watch()) is None) == trusted
    assert_repaired(db)


@pytest.mark.parametrize("edit", ["reset all", "set search_path = public"])
def test_install_restores_the_settings_that_captured_text_depends_on(db, edit):
    db.execute("create table posts (id regclass, title text)")
    install(db, watch())
    function = "from pg_proc where proname ~ '^capture'"
    settings = one(db, f"select proconfig {function}")
    db.execute(f"alter function {one(db, f'select oid::regprocedure::text {function}')} {edit}")
    assert install(db, watch())
    assert one(db, f"select proconfig {function}") == settings


@pytest.mark.parametrize("damage", ["revoke insert on unstale.log from {owner}", "drop table unstale.log"])
def test_a_repair_is_not_trusted_while_a_write_that_went_unlogged_is_open(db, owner, session, damage):
    db.execute(damage.format(owner=owner))
    (writer := session()).execute("begin; insert into posts values (1)")
    assert install(db, watch())
    assert f"process {writer.info.backend_pid} " in str(inspect(db).drift(watch()))
    writer.execute("commit")
    assert inspect(db).drift(watch()) is None


def test_an_owner_takes_back_the_rights_that_were_revoked_from_it(db, owner, session):
    for what in ("all tables in schema", "all sequences in schema", "all functions in schema", "schema"):
        db.execute(f"revoke all on {what} unstale from {owner}, public")
    db.execute("insert into posts values (1)")
    assert_repaired(session(user=owner))


def test_a_lost_row_that_the_worker_cannot_restore_is_named(db, owner, session):
    db.execute("drop function unstale.reset_worker; truncate unstale.worker")
    with pytest.raises(Problem, match=r"reset_worker is missing\. Run `unstale install`"):
        capture.try_logging(db, SCHEMA)
    assert_repaired(db)


def test_rights_that_came_through_a_role_and_were_lost_for_a_while_give_a_new_identity(db, owner):
    group = new_role(db)
    db.execute(f"alter schema unstale owner to {group}; grant {group} to {owner}")
    before = capture.identity(db, SCHEMA)
    db.execute(f"revoke {group} from {owner}; insert into posts values (1); grant {group} to {owner}")
    assert drained(db) == {}
    assert capture.identity(db, SCHEMA) != before


def test_a_write_that_waits_for_a_change_of_owner_passes(db, owner, session):
    writer, admin = session(), session()
    writer.execute("insert into posts values (1)")
    admin.execute(f"begin; alter table unstale.log owner to {new_role(db)}")
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(writer.execute, "insert into posts values (2)")
        eventually(lambda: one(db, "select count(*) from pg_locks where not granted"))
        admin.execute("commit")
        assert writing.result().rowcount == 1


def test_a_role_that_cannot_repair_the_damage_is_told_who_can(db, owner, session):
    db.execute(f"alter table unstale.log owner to {new_role(db)}")
    with pytest.raises(Problem, match=r"could not repair that\. Run this as a superuser"):
        install(session(user=owner), watch())


def test_a_worker_that_lacks_a_right_or_a_table_is_told_the_remedy(db, owner, session):
    db.execute(f"revoke delete on unstale.log from {owner}")
    with pytest.raises(Problem, match="grant select, insert, update, delete"):
        capture.require_schema(session(user=owner), SCHEMA)
    db.execute("drop table unstale.migrations")
    with pytest.raises(Problem, match=r"migrations is missing\. Run `unstale install`"):
        capture.require_schema(db, SCHEMA)


def test_trying_the_log_leaves_nothing_and_fails_when_a_write_would_wait(db, posts, session):
    capture.try_logging(db, SCHEMA)
    assert one(db, "select count(*) from unstale.log") == 0
    session().execute("begin; lock unstale.log in share mode")
    with pytest.raises(Problem, match="lock timeout"):
        capture.try_logging(db, SCHEMA)


def test_an_empty_ledger_does_not_hide_a_newer_schema(db, posts):
    db.execute("truncate unstale.migrations; comment on table unstale.migrations is 'At migration 99'")
    with pytest.raises(Problem, match="Upgrade"):
        capture.require_schema(db, SCHEMA)
    with pytest.raises(Problem, match="newer unstale"):
        install(db)


def test_whatever_may_have_lost_a_change_gives_a_new_identity(db, owner, database_url):
    def restore_data():
        dump = client("pg_dump", "--data-only", "-n", "unstale", database_url).stdout
        assert psql(database_url, dump).returncode == 0

    for loss in (
        "delete from unstale.log",
        "delete from unstale.log where before is null",
        "set local session_replication_role = replica; delete from unstale.log",
        "update unstale.log set relation = 'other'",
        "truncate unstale.log",
        f"revoke insert on unstale.log from {owner}; grant insert on unstale.log to {owner}",
        f"revoke usage on schema unstale from {owner}; grant usage on schema unstale to {owner}",
        "alter table unstale.log rename at to a; alter table unstale.log rename a to at",
        """alter table unstale.log disable trigger all; delete from unstale.log;
           alter table unstale.log enable always trigger changed_by_hand""",
        f"alter database {db.info.dbname} set timezone = 'Asia/Tokyo'",
        f"alter role {owner} in database {db.info.dbname} set search_path = elsewhere",
        restore_data,
    ):
        db.execute("insert into posts values (1)")
        before = capture.identity(db, SCHEMA)
        loss() if callable(loss) else db.execute(loss)
        assert capture.identity(db, SCHEMA) != before, loss


def test_routine_work_keeps_the_identity(db, posts, database_url):
    before = capture.identity(db, SCHEMA)
    db.execute("insert into posts values (2)")
    assert drained(db) == INSERTED
    capture.tidy(db, SCHEMA)
    db.execute("vacuum (freeze, analyze)")
    db.execute(f"alter database {db.info.dbname} set work_mem = '5MB'")
    install(db, watch(watched=["views"]))
    assert client("pg_dump", database_url).returncode == 0
    assert capture.identity(db, SCHEMA) == before


def test_a_prepared_write_whose_log_row_a_crash_took_gives_a_new_identity_when_it_commits():
    with Postgres(max_prepared_transactions=1) as server:
        with capture.connect(server.url()) as conn:
            conn.execute(POSTS_TABLE)
            install(conn, watch())
            conn.execute("begin; insert into posts values (1); prepare transaction 'later'")
        server.stop(signal.SIGQUIT)
        server.start()
        with capture.connect(server.url()) as conn:
            before = capture.identity(conn, SCHEMA)
            assert capture.identity(conn, SCHEMA) == before
            conn.execute("commit prepared 'later'")
            assert drained(conn) == {}
            assert capture.identity(conn, SCHEMA) != before
