"""Connections that hang, poolers, standbys, failovers and restores."""

import shutil
import subprocess

import psycopg

from tests.blog import MAP, PAGES, RETITLE_A, SCHEMA, A, B
from tests.topologies import PgBouncer, Relay, standby_of
from tests.waiting import eventually
from unstale.demo.servers import Postgres


def ask(server, sql):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        return connection.execute(sql).fetchone()[0]


def test_a_connection_that_goes_silent_fails_readiness_and_is_replaced(deploy, postgres):
    site = deploy(SCHEMA, MAP, worker=False)
    with Relay(postgres.port) as relay:
        site.start_worker(site.database_url.replace(str(postgres.port), str(relay.port)))
        site.warm(A, B)
        relay.silence()
        site.execute(RETITLE_A)
        eventually(lambda: not site.worker.readiness()[0])
        relay.admit_new_connections()
        site.sync()
        assert site.cached(A, B) == [B]
        assert site.metric("reconnects_total", task="cycle") >= 1
        site.stop_worker()


def test_behind_a_transaction_pooler_the_worker_polls(deploy, postgres):
    site = deploy(SCHEMA, MAP, worker=False)
    with PgBouncer(postgres) as pooler:
        site.start_worker(pooler.url(site.database_url.rpartition("/")[2]))
        for number in range(8):  # past the point where a driver would prepare its statements
            site.warm(A, B)
            site.execute("update posts set title = %s where slug = 'a'", [f"title {number}"])
            eventually(lambda: site.cached(A, B) == [B])
        assert "transaction pooler" in site.command("status").stdout
        assert site.metric("reconnects_total", task="cycle") == 0
        site.stop_worker()


def test_a_failover_that_loses_a_commit_loses_its_pages(blog):
    with Postgres() as primary:
        site = blog(database_url=primary.url())
        standby = standby_of(primary)
        site.write(RETITLE_A)
        site.warm(A)
        primary.stop()
        with standby:
            refused = site.command("run", "--listen", "127.0.0.1:0", DATABASE_URL=standby.url())
            assert (refused.returncode, "standby" in refused.stderr) == (1, True)
            standby.stop()
            standby.port = primary.port
            standby.start()
            ask(standby, "select pg_promote()")
            site.sync()
            assert "Post A" in site.get(A).text
            assert site.metric("flushes_total", cause="database") == 1
            site.stop_worker()


def test_a_restore_from_a_cold_copy_is_noticed_through_a_pooler(deploy):
    with Postgres() as server, PgBouncer(server) as pooler:
        site = deploy(SCHEMA, MAP, database_url=server.url(), worker=False)
        site.start_worker(pooler.url())
        server.stop()
        subprocess.run(["cp", "-a", server.data, server.folder / "copy"], check=True)
        server.start()
        site.write(RETITLE_A)
        site.warm(*PAGES)
        server.stop()
        shutil.rmtree(server.data)
        (server.folder / "copy").rename(server.data)
        server.start()
        site.sync()
        assert "Post A" in site.get(A).text
        site.stop_worker()
