"""A running site, while operators work on its whole database."""

import pytest

from tests.blog import MAP, PAGES, RETITLE_A, SCHEMA, A, B
from tests.capture.watching import client, each_table, new_role, psql
from tests.topologies import PgBouncer
from tests.waiting import eventually
from unstale.postgres.connection import connect, read


@pytest.fixture
def site(deploy):
    site = deploy(SCHEMA, MAP)
    site.warm(*PAGES)
    return site


def assert_tracks(site):
    site.warm(*PAGES)
    site.write("update posts set title = title || '!' where slug = 'a'")
    assert site.cached(A, B) == [B]


def test_losing_a_change_from_the_log_flushes_the_cache(site):
    for loss in ("delete from unstale.log", "truncate unstale.log", each_table("truncate @")):
        site.warm(*PAGES)
        site.stop_worker()
        site.execute(f"{RETITLE_A}; {loss}")
        site.start_worker()
        assert site.cached(*PAGES) == [], loss
    assert_tracks(site)


def test_a_running_worker_outlives_emptying_and_restoring_every_table(site, database_url):
    data, everything = (
        client("pg_dump", option, database_url).stdout for option in ("--data-only", "--clean")
    )
    for script in (
        f"truncate posts, authors, settings; {data}",
        f"{each_table('truncate @ cascade', ('unstale', 'public'))}; {data}",
        f"begin; {RETITLE_A}; {each_table('delete from @')}; commit",
        everything,
    ):
        site.warm(*PAGES)
        result = psql(database_url, script)
        assert result.returncode == 0, result.stderr
        site.sync()
        assert site.cached(*PAGES) == []
    assert_tracks(site)


def test_after_every_table_gets_a_new_owner_writes_pass_and_no_page_is_stale(deploy, db, database_url):
    first, second = new_role(db), new_role(db)
    db.execute(f"grant create on database {db.info.dbname} to {first}; grant all on schema public to {first}")
    site = deploy(SCHEMA, MAP, database_url=database_url.replace("postgres@", f"{first}@"), worker=False)
    site.database_url = site.render_url = database_url
    site.start_worker()
    site.warm(*PAGES)
    site.write(f"{each_table(f'alter table @ owner to {second}', ('unstale', 'public'))}; {RETITLE_A}")
    assert "New A" in site.get(A).text
    assert site.cached(*PAGES) == []
    status = site.command("status")
    assert (status.returncode, "unstale install" in status.stdout) == (1, True)
    site.install()
    site.sync()
    assert_tracks(site)


def test_a_write_that_went_unlogged_and_commits_after_the_repair_leaves_no_stale_page(site, session):
    site.execute("alter table unstale.log rename to kept")
    (writer := session()).execute(f"begin; {RETITLE_A}")
    site.write("alter table unstale.kept rename to log")
    assert [site.answer(A) for _ in range(4)] == ["untracked"] * 4
    writer.execute("commit")
    site.sync()
    assert "New A" in site.get(A).text
    assert_tracks(site)


DEFAULTS = """
    datestyle = 'SQL, DMY'; intervalstyle = sql_standard; extra_float_digits = -15; bytea_output = escape;
    default_transaction_read_only = on; default_transaction_isolation = serializable; array_nulls = off;
    standard_conforming_strings = off; quote_all_identifiers = on; exit_on_error = on; search_path = ''"""
# Until a connection has turned these off they apply to it, so short ones would end it on a loaded machine.
TIMEOUTS = ["statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"]
DATED = """
    alter table posts add day date default '2024-02-03', add due timestamptz;
    create table log (line text); insert into log values ('first');"""
DATED_MAP = """
routes."/day/{day}".reads = ["select name from authors join posts on author_id = authors.id where day = :day"]
routes."/due".reads = ["select title from posts where due < now() - interval '1 second'"]
routes."/log".reads = ["log"]
"""


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pooled"])
def test_the_defaults_of_the_workers_role_do_not_matter(deploy, db, postgres, request, pooled):
    site = deploy(SCHEMA + DATED, MAP + DATED_MAP, worker=False)
    role = new_role(db)
    db.execute(f"alter role {role} superuser")
    timeouts = TIMEOUTS if pooled else [*TIMEOUTS, "idle_session_timeout"]
    for setting in [*DEFAULTS.split(";"), *(f"{name} = '30s'" for name in timeouts)]:
        db.execute(f"alter role {role} set {setting}")
    url = postgres.url(db.info.dbname, role)
    if pooled:
        pooler = PgBouncer(postgres)
        (pooler.folder / "users").write_text(f'"postgres" ""\n"{role}" ""\n')
        request.addfinalizer(pooler.__enter__().__exit__)
        url = pooler.url(db.info.dbname).replace("postgres@", f"{role}@")
    with connect(url) as conn:
        assert [name for name in timeouts if read(conn, f"show {name}") != [("0",)]] == []
    site.start_worker(url)
    assert site.command("install", DATABASE_URL=url).stdout == "already up to date\n"
    days = ["/day/2024-02-03", "/day/2024-03-02"]
    site.warm(*days, "/due")
    site.write("update authors set name = 'renamed'")
    assert site.cached(*days) == days[1:]
    site.write("update posts set due = now()")
    eventually(lambda: "Post A" in site.get("/due").text)
    assert_tracks(site)
    assert site.command("status", DATABASE_URL=url).returncode == 0
    site.stop_worker()


def test_a_worker_whose_role_is_named_like_our_schema_reads_the_sites_tables(deploy, db, postgres):
    site = deploy(SCHEMA + DATED, MAP + DATED_MAP, worker=False)
    db.execute("drop role if exists unstale; create role unstale superuser login")
    site.start_worker(postgres.url(db.info.dbname, "unstale"))
    site.warm("/log")
    site.write("update log set line = 'second'")
    assert "second" in site.get("/log").text
