"""A worker costs the database's other users nothing, whether it is idle or frozen."""

import signal

import psycopg

from tests.blog import MAP, SCHEMA
from tests.topologies import standby_of
from tests.waiting import eventually
from unstale.demo.servers import Postgres

BYLINE = "select name from posts p join authors a on a.id = p.author_id where p.slug = :slug"
# One author's posts, whose slugs are far more than a socket holds.
CROWDED = f"""{SCHEMA}
insert into posts select n, repeat('x', 2000) || n, '', 0, 1 from generate_series(3, 1000) n;
analyze;
"""
WAITING = "select from pg_sleep(0.002), pg_locks where not granted and relation = 'posts'::regclass"
SENDING = "select from pg_stat_activity where wait_event = 'ClientWrite'"
# Each try at freezing that comes too late times a lookup out, and would double the wait for the next one.
NO_REST = {"rules.lookups.MAX_PAUSE": 0}


def test_a_worker_that_freezes_on_a_unix_socket_holds_up_no_migration_or_takeover(deploy):
    server = Postgres()
    server.settings["unix_socket_directories"] = str(server.folder)
    with server:
        url = f"postgresql://postgres@/postgres?host={server.folder}&port={server.port}"
        site = deploy(CROWDED, f'routes."/{{slug}}".reads = ["{BYLINE}"]', database_url=url, worker=False)
        with site.daemon(constants=NO_REST) as worker, psycopg.connect(url, autocommit=True) as migration:
            eventually(lambda: worker.ready() == "caught up")

            def freeze_during_a_lookup():
                """The lookup waits a moment for our lock, and gets its answer once the worker is frozen."""
                with migration.transaction():
                    migration.execute("lock posts")
                    site.execute("update authors set name = name || '.'")
                    if not any(migration.execute(WAITING).rowcount for _ in range(500)):
                        return False
                    worker.send_signal(signal.SIGSTOP)
                migration.execute("select pg_sleep(0.5)")
                return migration.execute(SENDING).rowcount or worker.send_signal(signal.SIGCONT)

            site.warm("/a")
            eventually(freeze_during_a_lookup, 90)
            migration.execute("set lock_timeout = '30s'; alter table posts add later text")
            site.start_worker()
            assert not site.cached("/a")
            worker.send_signal(signal.SIGCONT)
            eventually(lambda: worker.ready() == "standing by")
            site.stop_worker()


def test_an_idle_worker_cancels_no_query_on_a_standby(deploy, monkeypatch):
    settings = {"autovacuum_naptime": "1s", "wal_keep_size": "1GB"}
    with Postgres(**settings) as primary:
        with psycopg.connect(primary.url(), autocommit=True) as conn:
            conn.execute("alter system set max_standby_streaming_delay = 0")
        with standby_of(primary) as standby:
            monkeypatch.setenv("REPLICA_URL", standby.url())
            site = deploy(SCHEMA, 'replicas = ["REPLICA_URL"]\n' + MAP, database_url=primary.url())
            site.execute("vacuum analyze")  # or autovacuum would clear up after `install` meanwhile
            site.execute("vacuum")

            def replayed():
                [(position,)] = site.execute("select pg_current_wal_insert_lsn()")
                sent = "select 1 from pg_stat_replication where replay_lsn >= %s"
                eventually(lambda: site.execute(sent, [position]))

            replayed()
            with psycopg.connect(standby.url(), autocommit=True) as report:
                report.execute("begin isolation level repeatable read; table posts")
                for _ in range(150):  # each is a tick, as in over a minute of idling
                    site.sync()
                site.execute("select pg_sleep(3)")  # for autovacuum
                site.execute("vacuum unstale.worker, unstale.log")
                replayed()
                assert report.execute("table posts").rowcount == 2
            site.stop_worker()
