"""A primary, its streaming standby and PgBouncer, and the faults that befall them and their tables."""

import shutil
import signal
from contextlib import ExitStack, contextmanager
from time import sleep

import psycopg

from tests.chaos import blog
from tests.chaos.damage import ROLES, Damage
from tests.chaos.patience import insist
from tests.topologies import PgBouncer, Relay, standby_of
from unstale.demo.servers import Postgres

# In the data folder, so that copies have them too. Small, because a run makes many copies.
SETTINGS = """
shared_buffers = 16MB
wal_keep_size = 32MB
min_wal_size = 4MB
wal_writer_delay = 20ms
wal_retrieve_retry_interval = 100ms
max_connections = 200
"""
MIGRATIONS = [
    ["alter table posts add extra text default 'x'", "alter table posts drop extra"],
    ["alter table posts rename note to remark", "alter table posts rename remark to note"],
    ["alter table posts alter score type bigint using 999 - score", "alter table posts alter score type int"],
    [
        "alter table authors alter name type varchar using left(md5(name), 8)",
        "alter table authors alter name type text",
    ],
    [
        "alter table comments add later text; update comments set later = left(md5(body), 8);"
        " alter table comments drop body; alter table comments rename later to body"
    ],
]


def ask(server, sql):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


class Databases(ExitStack):
    def __init__(self):
        super().__init__()
        self.checker = self._oracle = self.standby = None
        self.outages, self.down = 0, False

    def start(self):
        self.primary = Postgres()
        self.callback(self._remove_servers)
        data = self.primary.data
        self.primary.run(
            "initdb",
            "-D",
            str(data),
            "-Upostgres",
            "-Atrust",
            "-EUTF8",
            "--locale=C",
            "-N",
            "--wal-segsize=1",
        )
        with (data / "postgresql.conf").open("a") as file:
            file.write(SETTINGS)
        self.primary.start()
        ask(self.primary, blog.SCHEMA + ROLES)
        self.standby = standby_of(self.primary)
        self.standby.start()
        self.pooler = self.enter_context(PgBouncer(self.primary))
        self.relay = self.enter_context(Relay(self.primary.port))
        both = f"postgresql://postgres@127.0.0.1:{self.primary.port},127.0.0.1:{self.standby.port}/postgres"
        self.url = f"{both}?target_session_attrs=primary"
        self.replica_url = f"{both}?target_session_attrs=standby"
        self.relayed_url = f"postgresql://postgres@127.0.0.1:{self.relay.port}/postgres"

    def truth(self):
        self._oracle = self._oracle or psycopg.connect(self.primary.url(), autocommit=True)
        return blog.true_parts(*self._oracle.execute(blog.TABLES).fetchone())

    @property
    def faults(self):
        return [
            self.restart_postgres,
            self.crash_postgres,
            self.fail_postgres_over,
            self.restore_postgres,
            self.silence_connections,
            self.pause_replica,
            self.crash_replica,
            self.disable_triggers,
            self.migrate,
            *Damage(self).faults,
        ]

    def restart_postgres(self, rng):
        with self._outage(signal.SIGINT):
            sleep(rng.uniform(0, 1))
            self.primary.start()

    def crash_postgres(self, rng):
        with self._outage(signal.SIGQUIT):
            sleep(rng.uniform(0, 1))
            self.primary.start()

    def fail_postgres_over(self, rng):
        """To a standby that lacks the last commits."""
        (position,) = ask(self.primary, "select pg_current_wal_flush_lsn()")
        insist(lambda: ask(self.standby, f"select pg_last_wal_replay_lsn() >= '{position}'")[0])
        ask(self.standby, "alter system set primary_conninfo = ''")
        ask(self.standby, "select pg_reload_conf()")
        sleep(rng.uniform(0.2, 1.5))
        with self._outage(signal.SIGQUIT):
            ask(self.standby, "select pg_promote()")
            self.primary, self.standby = self.standby, self.primary
            self.relay.target = self.primary.port
            self.pooler.point_at(self.primary)
        self._rebuild_standby()

    def restore_postgres(self, rng):
        """For a while the site still reads from the old standby, which has another history."""
        backup = self.primary.folder / "backup"
        self.primary.run("pg_basebackup", "-d", self.primary.url(), "-D", str(backup), "-N", "-c", "fast")
        sleep(rng.uniform(0.5, 2))
        with self._outage(signal.SIGQUIT):
            shutil.rmtree(self.primary.data)
            backup.rename(self.primary.data)
            self.primary.start()
        sleep(rng.uniform(0, 2))
        self._rebuild_standby()

    def silence_connections(self, rng):
        """Those of the first worker stay open, and never carry another byte."""
        self.relay.silence()
        sleep(rng.uniform(0.5, 2))
        self.relay.admit_new_connections()

    def pause_replica(self, rng):
        ask(self.standby, "select pg_wal_replay_pause()")
        sleep(rng.uniform(1, 4))
        ask(self.standby, "select pg_wal_replay_resume()")

    def crash_replica(self, rng):
        """It opens again at an earlier point than it had reached, and is held there for a while."""
        ask(self.standby, "alter system set recovery_min_apply_delay = '1h'")
        self.standby.stop(signal.SIGQUIT)
        self.standby.start()
        sleep(rng.uniform(0.5, 2))
        ask(self.standby, "alter system reset recovery_min_apply_delay")
        ask(self.standby, "select pg_reload_conf()")

    def disable_triggers(self, rng):
        self.alter(f"alter table {rng.choice(['posts', 'authors', 'comments'])} disable trigger all")
        sleep(rng.uniform(0.5, 3))

    def migrate(self, rng):
        for sql in rng.choice(MIGRATIONS):
            self.alter(sql)
            sleep(rng.uniform(0.3, 1.5))

    def alter(self, sql):
        def attempt():
            with self.checker.change():
                ask(self.primary, f"set lock_timeout = 20; {sql}")
            return True

        insist(attempt)

    @contextmanager
    def _outage(self, how):
        """No commit is under way meanwhile, so none has an unknown outcome. Open transactions are lost."""
        with self.checker.change():
            self.down = True
            self._oracle = self._oracle.close()
            self.primary.stop(how)
            yield
        insist(lambda: ask(self.pooler, "select 1"))
        self.outages += 1
        self.down = False

    def _rebuild_standby(self):
        port = self.standby.port
        self.standby.__exit__()
        self.standby = None
        self.standby = standby_of(self.primary)
        self.standby.port = port
        self.standby.start()

    def _remove_servers(self):
        for server in filter(None, (self.standby, self.primary)):
            server.__exit__()
