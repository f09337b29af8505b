"""Installing and uninstalling, by command and by script."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.capture.watching import (
    PARTITIONED,
    POSTS,
    POSTS_TABLE,
    SCHEMA,
    by_table,
    client,
    drained,
    inspect,
    install,
    new_role,
    one,
    psql,
    watch,
)
from tests.waiting import eventually
from unstale import capture
from unstale.cli import main
from unstale.errors import Problem

EVENTS = watch("public.events", ["name"])
DOCS = (Path(__file__).parents[2] / "docs" / "production.md").read_text()


def example(language, containing):
    return next(code for code in re.findall(rf"```{language}\n(.*?)```", DOCS, re.S) if containing in code)


def dump(url):
    return re.sub(r"\\(un)?restrict .*", "", client("pg_dump", "--schema-only", url).stdout)


def test_a_second_install_does_nothing_and_locks_nothing(db, session):
    db.execute(f"{PARTITIONED} {POSTS_TABLE}")
    assert install(db, watch(), EVENTS)[1:] == [
        f"installed triggers on public.{t}" for t in ("events", "posts")
    ]
    session().execute("begin; lock posts, events, unstale.log")
    assert install(db, watch(), EVENTS) == []


def test_behind_an_open_transaction_it_blocks_no_one_and_names_the_blocker(db, session):
    db.execute(POSTS_TABLE)
    blocker, writer = session(application_name="nightly import"), session()
    blocker.execute("begin; insert into posts values (1)")
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(install, db, watch())
        eventually(lambda: one(writer, "select count(*) from pg_locks where not granted"))
        writer.execute("insert into posts values (2)")
        assert not installing.done()
        with pytest.raises(Problem, match=rf"public.posts.* {blocker.info.backend_pid} .*nightly import"):
            installing.result()
    blocker.execute("commit")
    assert install(db, watch()) == ["installed triggers on public.posts"]


@pytest.mark.parametrize("by_script", [False, True])
def test_widening_a_watch_waits_for_writers_that_the_old_trigger_let_pass(
    db, posts, session, database_url, monkeypatch, by_script
):
    monkeypatch.setattr("unstale.capture.installer.ATTEMPTS", 100)  # so that it outlasts a slow observer
    writer, wider = session(), watch(watched=["views"])
    writer.execute("begin; update posts set views = 1")
    script = capture.install_sql(db, SCHEMA, by_table(wider))
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(psql, database_url, script) if by_script else pool.submit(install, db, wider)
        observer = session()
        eventually(lambda: one(observer, "select count(*) from pg_locks where not granted"))
        eventually(lambda: not one(observer, "select count(*) from pg_locks where not granted"))
        assert inspect(observer).drift(wider)
        writer.execute("commit")
        installing.result()
    assert inspect(db).drift(wider) is None


def test_installs_at_the_same_time_do_each_thing_once(db, session):
    db.execute(f"{PARTITIONED} {POSTS_TABLE}")
    db.execute(f"alter database {db.info.dbname} set default_transaction_isolation = 'repeatable read'")
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda conn: install(conn, watch(), EVENTS), [session() for _ in range(4)])
        done = [line for result in results for line in result]
    assert len(done) == len(set(done)) == 3
    assert one(db, "select count(*) from unstale.worker") == 1


def test_triggers_that_are_no_longer_needed_are_removed(db, posts):
    db.execute(PARTITIONED)
    install(db, watch(), EVENTS)
    assert install(db, watch()) == ["removed triggers from public.events"]
    assert one(db, "select count(distinct tgrelid) from pg_trigger where tgname ~ '^unstale'") == 1


def test_namespaces_do_not_touch_each_other(db, posts):
    other = f"unstale_{'x' * 30}"
    capture.install(db, other, by_table(watch(watched=["views"])))
    db.execute("update posts set views = 1")
    assert (capture.backlog(db, SCHEMA).rows, capture.backlog(db, other).rows) == (0, 1)
    capture.uninstall(db, other)
    db.execute("update posts set title = 'x'")
    assert POSTS in drained(db)


@pytest.mark.parametrize(
    ("needed", "message"),
    [
        (watch("public.nothing"), "public.nothing does not exist"),
        (watch(watched=["titel"]), 'has no column "titel"'),
        (watch("public.latest"), "not an ordinary table"),
        (watch("unstale.log", None, ()), "is a change log"),
    ],
)
def test_what_cannot_be_watched_is_refused_before_anything_changes(db, posts, needed, message):
    db.execute("create view latest as table posts")
    before = inspect(db)
    with pytest.raises(Problem, match=message):
        install(db, needed)
    assert inspect(db) == before


def test_a_schema_that_is_missing_older_or_newer_is_refused_with_the_remedy(db):
    with pytest.raises(Problem, match=r"not installed.*`unstale install`"):
        capture.require_schema(db, SCHEMA)
    install(db)
    capture.require_schema(db, SCHEMA)
    db.execute("update unstale.migrations set number = number - 1")
    with pytest.raises(Problem, match="`unstale install`"):
        capture.require_schema(db, SCHEMA)
    db.execute("update unstale.migrations set number = number + 2")
    with pytest.raises(Problem, match="Upgrade"):
        capture.require_schema(db, SCHEMA)
    with pytest.raises(Problem, match="newer unstale"):
        install(db)


def test_uninstall_leaves_the_database_as_it_was(db, database_url):
    db.execute(f"{PARTITIONED} {POSTS_TABLE}")
    before = dump(database_url)
    install(db, watch(), EVENTS)
    assert capture.uninstall(db, SCHEMA)[-1] == 'removed schema "unstale"'
    assert "CREATE TABLE public.posts" in before
    assert dump(database_url) == before
    assert capture.uninstall(db, SCHEMA) == []


def test_uninstall_drops_nothing_of_the_users(db, posts):
    db.execute("create view monitor as select count(*) from unstale.log")
    with pytest.raises(Problem, match="view monitor depends"):
        capture.uninstall(db, SCHEMA)
    db.execute("table monitor; insert into posts values (2)")


def test_the_scripts_do_with_psql_what_the_commands_do(db, database_url):
    db.execute(f"{PARTITIONED} {POSTS_TABLE}")
    bare = dump(database_url)
    script = capture.install_sql(db, SCHEMA, by_table(watch(), EVENTS))
    db.execute("create table rest partition of events default")  # not there when the script was made
    assert psql(database_url, script).returncode == 0
    assert install(db, watch(), EVENTS) == []
    before = inspect(db)
    again = psql(database_url, script)
    assert (again.returncode, again.stderr, inspect(db).seen[POSTS]) == (0, "", before.seen[POSTS])
    assert psql(database_url, capture.uninstall_sql(SCHEMA)).returncode == 0
    db.execute("drop table rest")
    assert dump(database_url) == bare


def test_a_script_can_be_run_step_by_step_as_the_recipes_do(db, posts):
    db.execute(f"{PARTITIONED} create table tags (like posts)")
    install(db, watch(), watch("public.tags"))
    for step in capture.install_sql(db, SCHEMA, by_table(EVENTS)).split("\n-- step\n")[1:]:
        db.execute(step)
    assert list(inspect(db).watches) == ["public.events"]


def test_the_django_recipe_installs(db, postgres, tmp_path):
    db.execute(POSTS_TABLE)
    (folder := tmp_path / "blog" / "migrations").mkdir(parents=True)
    (folder / "__init__.py").touch()
    (folder / "0001_initial.py").write_text("from django.db.migrations import Migration")
    (folder / "0002_unstale.py").write_text(example("python", "django"))
    (folder / "0002_unstale.sql").write_text(capture.install_sql(db, SCHEMA, by_table(watch())))
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": db.info.dbname, "USER": "postgres"}
    database |= {"HOST": "127.0.0.1", "PORT": postgres.port}
    (tmp_path / "settings.py").write_text(f"INSTALLED_APPS = ['blog']; DATABASES = {{'default': {database}}}")
    subprocess.run(
        [sys.executable, "-m", "django", "migrate", "--settings=settings"], cwd=tmp_path, check=True
    )
    assert install(db, watch()) == []


def test_install_completes_a_database_made_from_a_schema_only_dump(db, posts, database_url):
    assert (
        psql(database_url, client("pg_dump", "--schema-only", "--clean", database_url).stdout).returncode == 0
    )
    assert install(db, watch()) == [
        "repaired: unstale.migrations was empty",
        "repaired: unstale.worker did not have one row",
    ]
    capture.require_schema(db, SCHEMA)
    assert one(db, "select count(*) from unstale.worker") == 1


def test_the_documented_privileges_are_enough(db, session):
    owner, worker = new_role(db), new_role(db)
    db.execute(f"{POSTS_TABLE}; alter table posts owner to {owner}")

    def grant(containing):
        db.execute(example("sql", containing).replace("site_owner", owner).replace("unstale_worker", worker))

    with pytest.raises(Problem, match="must own"):
        install(session(user=owner), watch())
    grant("create schema")
    install(session(user=owner), watch())
    with pytest.raises(Problem, match="grant usage on schema unstale"):
        capture.require_schema(session(user=worker), SCHEMA)
    grant("grant usage")
    db.execute("insert into posts values (1)")
    conn = session(user=worker)
    capture.require_schema(conn, SCHEMA)
    capture.identity(conn, SCHEMA)
    capture.tidy(conn, SCHEMA)
    db.execute("truncate unstale.worker")
    conn.execute("select unstale.reset_worker(), setval('unstale.history', 7)")
    assert conn.execute("update unstale.worker set leader = 'me'").rowcount == 1
    assert capture.backlog(conn, SCHEMA).rows == 1
    assert drained(conn) == {POSTS: [(None, {"id": "1"}, None)]}


def test_a_later_install_by_a_superuser_does_not_run_triggers_as_one(db, session):
    owner = new_role(db)
    db.execute(f"{POSTS_TABLE}; create schema unstale authorization {owner}")
    install(session(user=owner))
    install(db, watch())
    assert one(db, "select proowner::regrole::text from pg_proc where proname like 'capture%'") == owner


@pytest.fixture
def unstale(tmp_path, database_url):
    def run(*arguments, reads="select title from posts where id = :id", map_text=None, user="postgres"):
        (path := tmp_path / "unstale.toml").write_text(map_text or f'[routes."/{{id}}"]\nreads = ["{reads}"]')
        url = database_url.replace("postgres@", f"{user}@")
        return CliRunner().invoke(main, [*arguments, "--config", path], env={"DATABASE_URL": url})

    return run


def test_the_commands_say_what_they_did(db, unstale):
    db.execute(POSTS_TABLE)
    assert "installed triggers on public.posts" in unstale("install").output
    assert inspect(db).watches == {POSTS: watch(watched=["id", "title"])}
    assert unstale("install").output == "already up to date\n"
    broken = unstale("install", reads="select titel from posts")
    assert (broken.exit_code, "titel" in broken.output) == (2, True)
    assert "removed schema" in unstale("uninstall", reads="select titel from posts").output
    assert unstale("uninstall").output == "nothing is installed\n"


def test_with_sql_the_commands_only_print(db, unstale, database_url):
    db.execute(POSTS_TABLE)
    script = unstale("install", "--sql").output
    assert one(db, "select to_regnamespace('unstale')") is None
    assert psql(database_url, script).returncode == 0
    script = unstale("uninstall", "--sql").output
    assert POSTS in inspect(db).watches
    assert psql(database_url, script).returncode == 0
    assert one(db, "select to_regnamespace('unstale')") is None


def test_the_parent_is_told_from_its_partitions_wherever_the_catalog_keeps_it(db):
    db.execute("""create table events (id int, name text) partition by list (id);
                  create table rest partition of events default""")
    install(db, EVENTS)
    db.execute("analyze; alter table events add rank int; grant select on events to public")
    for plans in ("default", "off"):  # either order of the join that finds the partitions
        db.execute(f"set enable_nestloop = {plans}; set enable_indexscan = {plans}")
        for needed in (watch("public.events", ["name", "rank"]), EVENTS):
            assert install(db, needed) == ["installed triggers on public.events"]
            assert inspect(db).drift(needed) is None


def test_tables_of_another_owner_are_left_out_and_named(db, unstale):
    role = new_role(db)
    db.execute(f"""{POSTS_TABLE}; alter table posts owner to {role};
        create schema unstale authorization {role}; create schema auth; create table auth.users (id int)""")
    everything = 'routes."/{rest:path}".record = true\nrecord.tables = ["*", "auth.*"]'
    result = unstale("install", map_text=everything, user=role)
    assert result.exit_code == 0, result.output
    assert "another role owns them: auth.users." in result.output
    assert list(inspect(db).watches) == [POSTS]


def test_a_backup_role_is_named_with_the_grant_that_it_needs(db, unstale, database_url):
    backup, stranger = new_role(db), new_role(db)
    db.execute(f"{POSTS_TABLE}; grant select on all tables in schema public to {backup}")
    as_backup = database_url.replace("postgres@", f"{backup}@")
    assert client("pg_dump", as_backup).returncode == 0
    output = unstale("install").output
    assert stranger not in output
    assert "permission denied" in client("pg_dump", as_backup).stderr
    db.execute(re.search(rf"role {backup} .* run: (.*)", output)[1])
    assert client("pg_dump", as_backup).returncode == 0
    assert unstale("install").output == "already up to date\n"
