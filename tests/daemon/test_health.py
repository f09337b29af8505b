"""`status` and /readyz say that all is well only on evidence, and name what is not."""

import json

import pytest
from click.testing import CliRunner

from tests.blog import MAP, PAGES, RETITLE_A, SCHEMA, A
from tests.topologies import ask
from tests.waiting import eventually
from unstale.cli import main
from unstale.demo.servers import Redis

RECORDED = MAP + 'routes."/recorded/{slug}".record = true\n'


def status(site, **env):
    done = CliRunner().invoke(main, ["status", "--json"], env=site.environment(**env))
    found = json.loads(done.stdout)
    assert done.exit_code == (not found["healthy"])
    return found


def problems(site, **env):
    return " ".join(status(site, **env)["problems"])


def test_a_log_that_refuses_rows_fails_status_and_readiness_until_install(deploy):
    site = deploy(SCHEMA, MAP)
    site.execute("alter table unstale.log add constraint never check (false) not valid")
    assert "unstale install" in problems(site)
    eventually(lambda: "unstale install" in site.worker.readiness()[1])
    assert site.metric("ready") == 0
    site.install()
    eventually(lambda: site.worker.readiness()[0] and not problems(site))


@pytest.mark.parametrize(
    "damage",
    [
        "delete from unstale.worker",
        "insert into unstale.worker select * from unstale.worker",
        "update unstale.worker set positions = '[1]', report = '7'",
        "update unstale.worker set clock = null",
    ],
)
def test_a_damaged_worker_table_costs_one_flush(blog, damage):
    site = blog()
    site.stop_worker()
    site.execute(damage)
    eventually(lambda: "No worker is leading" in problems(site))
    site.start_worker()
    assert not site.cached(*PAGES)
    assert site.metric("flushes_total", cause="database") == 1
    site.warm(A)
    site.write(f"{damage}; {RETITLE_A}")
    assert "New A" in site.get(A).text
    eventually(lambda: not problems(site))


def test_a_worker_that_cannot_run_for_want_of_a_table_says_so(deploy):
    site = deploy(SCHEMA, MAP)
    site.execute("drop table unstale.canary")
    eventually(lambda: "unstale install" in site.worker.readiness()[1])
    assert "unstale install" in problems(site)
    site.install()
    site.sync()


def test_a_column_dropped_under_a_recorded_route_is_drift_before_any_page_meets_it(deploy, caplog):
    site = deploy(SCHEMA, RECORDED)
    assert not problems(site)
    site.write("alter table authors drop name")
    assert site.metric("route_drift", route="/recorded/{slug}") == 1
    assert site.metric("route_drift", route="/about") == 0
    assert '/recorded/{slug} is not cached: public.authors: column "name"' in caplog.text
    site.stop_worker()
    assert "unstale install" in status(site)["routes"]["/recorded/{slug}"]["problem"]
    site.start_worker()
    site.install()
    site.sync()
    assert site.metric("route_drift", route="/recorded/{slug}") == 0
    eventually(lambda: not problems(site))


def test_a_new_table_is_drift_once_a_recorded_page_reads_it(deploy):
    site = deploy(SCHEMA, RECORDED)
    site.write("create table news (title text)")
    assert not problems(site)
    site.after_select = lambda: site.execute("select title from news")
    eventually(lambda: site.hit("/recorded/a") or site.metric("route_drift", route="/recorded/{slug}"))
    eventually(lambda: "public.news has no trigger" in problems(site))
    site.install()
    eventually(lambda: not problems(site))


def test_refused_wal_positions_stop_the_worker_at_its_start_with_the_cause(deploy, database_url):
    site = deploy(SCHEMA, 'replicas = ["REPLICA_URL"]\n' + MAP, worker=False)
    site.execute(
        """create role no_wal login in role pg_read_all_data, pg_write_all_data;
           revoke execute on function pg_current_wal_insert_lsn from public"""
    )
    url = database_url.replace("postgres@", "no_wal@")
    done = site.command("run", "--listen", "127.0.0.1:0", DATABASE_URL=url, REPLICA_URL=url)
    assert done.returncode == 1
    for part in ("`replicas` needs", "pg_current_wal_insert_lsn"):
        assert part in done.stderr.splitlines()[-1]


def test_no_command_prints_a_traceback(deploy, monkeypatch):
    site = deploy(SCHEMA, MAP, worker=False)
    for error, words in ((KeyError("x"), "KeyError"), (ExceptionGroup("", [PermissionError("no")]), "no")):

        def fail(*_, error=error):
            raise error

        monkeypatch.setattr("unstale.cli.status.diagnose", fail)
        done = CliRunner().invoke(main, ["status"], env=site.environment(), catch_exceptions=False)
        assert (done.exit_code, words in done.stderr, done.stderr.count("\n")) == (1, True, 1)


def test_a_worker_of_another_database_does_not_make_this_one_healthy(deploy, postgres):
    with Redis() as elsewhere:
        site = deploy(SCHEMA, MAP, redis_url=elsewhere.url())
        site.execute("create database other")
        other = deploy(SCHEMA, MAP, database_url=postgres.url("other"))
        assert "compare its REDIS_URL" in problems(site, REDIS_URL=other.redis_url)
        assert not problems(site)
        other.stop_worker()
        site.execute("drop database other with (force)")
        site.stop_worker()


def test_a_standby_that_cannot_reach_redis_is_not_ready(deploy):
    site = deploy(SCHEMA, MAP)
    with Redis() as server, site.daemon(REDIS_URL=server.url()) as standby:
        eventually(lambda: standby.ready() == "standing by")
        server.stop()
        eventually(lambda: standby.ready() == "")


def test_status_and_the_metrics_show_our_memory_and_a_full_redis(blog, caplog):
    with Redis() as server:
        site = blog('max_memory = "20MB"', redis_url=server.url())
        found = status(site)
        assert 0 < found["memory_used_bytes"] < found["memory_limit_bytes"] <= 20 * 2**20
        assert " MB (max_memory)" in site.command("status").stdout
        eventually(lambda: site.metric("memory_used_bytes") == found["memory_used_bytes"])
        assert site.metric("memory_limit_bytes") == found["memory_limit_bytes"]

        ask(server, "CONFIG SET", "maxmemory", 1)
        assert "Redis is full" in problems(site)
        eventually(lambda: site.metric("redis_full") and "Redis is full" in caplog.text)
        ask(server, "CONFIG SET", "maxmemory", 0)
        eventually(lambda: not site.metric("redis_full") and not problems(site))
        site.stop_worker()


def test_a_redis_that_forbids_time_stops_the_worker_at_its_start_with_the_cause(deploy):
    with Redis() as server:
        site = deploy(SCHEMA, MAP, redis_url=server.url(), worker=False)
        ask(server, "ACL", "SETUSER", "default", "-time")
        done = site.command("run", "--listen", "127.0.0.1:0")
        assert (done.returncode, "TIME" in done.stderr.splitlines()[-1]) == (1, True)
        assert "TIME" in problems(site)
