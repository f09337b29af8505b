"""Redis behind a Sentinel or as a Cluster, and the faults that befall it.

Neither fails over unless it is told to, so the checker knows of every time that Redis goes back.
"""

import signal
from contextlib import ExitStack, contextmanager
from time import sleep

from tests.chaos.patience import insist
from tests.topologies import Sentinel, ask, redis_cluster
from unstale.demo.servers import Redis

OPTIONS = ["--repl-diskless-sync-delay", "0"]
NEVER = Sentinel.NEVER
POLICIES = [
    "volatile-ttl",
    *(f"{keys}-{by}" for keys in ("allkeys", "volatile") for by in ("lru", "lfu", "random")),
]


class Caches(ExitStack):
    """A topology adds `start`, `url`, `_promote` and `_settle`."""

    checker = None

    @property
    def faults(self):
        return [
            self.restore_redis,
            self.flush_redis,
            self.evict,
            self.fill_redis,
            self.refuse_writes,
            self.freeze_redis,
            self.kill_master,
            self.depose_master,
        ]

    def restore_redis(self, rng):
        master = self._master(rng)
        insist(lambda: ask(master, "SAVE"))
        sleep(rng.uniform(0.2, 1.5))
        with self.checker.rewind():
            master.stop()
            master.start()
            self._settle()

    def flush_redis(self, rng):
        ask(self._master(rng), "FLUSHALL")

    def evict(self, rng):
        master = self._master(rng)
        with _configured(master, "maxmemory-policy", rng.choice(POLICIES), "noeviction"):
            for _ in range(rng.randint(2, 8)):
                memory = ask(master, "INFO")
                limit = memory["used_memory"] - memory["mem_not_counted_for_evict"] - rng.randrange(20_000)
                with _configured(master, "maxmemory", limit, 0):
                    sleep(0.05)
                sleep(0.2)

    def fill_redis(self, rng):
        with _configured(self._master(rng), "maxmemory", 1, 0):
            sleep(rng.uniform(0.5, 3))

    def refuse_writes(self, rng):
        """A snapshot fails, and Redis answers writes with MISCONF while it goes on serving reads."""
        master = self._master(rng)
        snapshot = master.folder / "dump.rdb"
        snapshot.unlink(missing_ok=True)
        snapshot.mkdir()
        with _configured(master, "save", "3600 1", ""):
            insist(lambda: ask(master, "BGSAVE"))
            insist(lambda: ask(master, "INFO")["rdb_last_bgsave_status"] == "err")
            sleep(rng.uniform(0.5, 3.5))
        snapshot.rmdir()
        insist(lambda: ask(master, "SAVE"))

    def freeze_redis(self, rng):
        """Calls that time out meanwhile are carried out when it thaws."""
        master = self._master(rng)
        master.process.send_signal(signal.SIGSTOP)
        sleep(rng.uniform(0.3, 3.5))
        master.process.send_signal(signal.SIGCONT)

    def kill_master(self, rng):
        with self._behind(rng) as (master, replica):
            master.stop()
            self._promote(replica, dead=True)
            master.start()

    def depose_master(self, rng):
        """The old master lives on, and answers those who are still connected to it."""
        with self._behind(rng) as (_, replica):
            self._promote(replica, dead=False)
            sleep(rng.uniform(0, 2))

    @contextmanager
    def _behind(self, rng):
        """Yields a master, and its replica that has missed the last writes."""
        master = self._master(rng)
        replica = insist(lambda: self._replica_of(master))
        ask(replica, "CONFIG SET", "masterauth", "cut off")
        ask(master, "CLIENT", "KILL", "TYPE", "replica")
        sleep(rng.uniform(0.2, 1))
        with self.checker.rewind():
            yield master, replica
            ask(replica, "CONFIG SET", "masterauth", "")
            self._settle()

    def _masters(self):
        return [node for node in self.nodes if ask(node, "INFO")["role"] == "master"]

    def _master(self, rng):
        return rng.choice(self._masters())

    def _replica_of(self, master):
        for node in self.nodes:
            facts = ask(node, "INFO")
            if facts.get("master_port") == master.port and facts["master_link_status"] == "up":
                return node
        return None


class Sentinelled(Caches):
    def start(self):
        self.nodes = [self.enter_context(Redis(OPTIONS)) for _ in range(2)]
        ask(self.nodes[1], "REPLICAOF", "127.0.0.1", self.nodes[0].port)
        insist(lambda: self._replica_of(self.nodes[0]))
        self._sentinel = self.enter_context(Sentinel(self.nodes[0]))
        self.url = self._sentinel.master_url

    def _promote(self, replica, dead):
        if dead:
            self._sentinel.down_after(1000)
        else:
            insist(lambda: ask(self._sentinel, "SENTINEL", "FAILOVER", "cache"))
        insist(lambda: self._chosen() is replica)
        self._sentinel.down_after(NEVER)

    def _settle(self):
        """As Sentinel does, though it would take ten seconds."""
        master = self._chosen()
        (other,) = (node for node in self.nodes if node is not master)
        ask(other, "REPLICAOF", "127.0.0.1", master.port)
        ask(other, "CLIENT", "KILL", "TYPE", "normal")

    def _chosen(self):
        _, port = ask(self._sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "cache")
        return next(node for node in self.nodes if node.port == int(port))


class Clustered(Caches):
    def start(self):
        options = [*OPTIONS, "--cluster-node-timeout", str(NEVER)]
        self.nodes = self.enter_context(redis_cluster(3, replicas=True, options=options))
        self.url = self.nodes[0].url()

    @property
    def faults(self):
        return [*super().faults, self.migrate_slot]

    def migrate_slot(self, rng):
        """Moves a shard to another node, a few keys at a time."""
        masters = self._masters()
        source = insist(lambda: rng.choice([node for node in masters if ask(node, "DBSIZE")] or [None]))
        target = rng.choice([node for node in masters if node is not source])
        slot = ask(source, "CLUSTER", "KEYSLOT", ask(source, "RANDOMKEY"))
        source_id, target_id = (ask(node, "CLUSTER", "MYID") for node in (source, target))
        insist(lambda: ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id))
        insist(lambda: ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id))
        while keys := ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 2):
            ask(source, "MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
            sleep(rng.uniform(0, 0.3))
        for node in sorted(masters, key=lambda node: node is not target):
            ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
        self._settle()

    def _promote(self, replica, dead):
        ask(replica, "CLUSTER", "FAILOVER", "TAKEOVER")

    def _settle(self):
        def owners(node):
            return sorted(
                (first, last, master[1]) for first, last, master, *_ in ask(node, "CLUSTER", "SLOTS")
            )

        insist(lambda: len(self._masters()) == 3 and len({repr(owners(node)) for node in self.nodes}) == 1)


@contextmanager
def _configured(server, name, value, usual):
    ask(server, "CONFIG SET", name, value)
    yield
    ask(server, "CONFIG SET", name, usual)
