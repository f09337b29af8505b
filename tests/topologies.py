"""Replicas, poolers, Sentinels and Clusters of real servers, and a relay that can go silent."""

import shutil
import signal
import socket
import struct
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from threading import Event, Thread

import psycopg
import redis

from tests.waiting import eventually
from unstale.demo.servers import Postgres, Redis, Server, free_port


def standby_of(primary):
    """A streaming replica, not yet started."""
    standby = Postgres()
    standby.run("pg_basebackup", "-d", primary.url(), "-D", str(standby.data), "-R", "-N", "-c", "fast")
    return standby


class PgBouncer(Server):
    """In transaction mode."""

    def __init__(self, postgres):
        super().__init__()
        self.identity = postgres.identity
        self.folder.chmod(0o755)
        (self.folder / "users").write_text('"postgres" ""\n')
        self.point_at(postgres)

    def point_at(self, postgres):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\nserver_login_retry = 1\n"
        )
        if hasattr(self, "process"):
            self.process.send_signal(signal.SIGHUP)

    stop_signal = Redis.stop_signal

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def command(self):
        return [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pgbouncer.ini"]

    def ping(self):
        psycopg.connect(self.url(), connect_timeout=2).close()


def ask(server, *command):
    with redis.Redis.from_url(server.url(), protocol=2, decode_responses=True) as client:
        return client.execute_command(*command)


def follow(replica, master):
    ask(master, "CONFIG SET", "repl-diskless-sync-delay", 0)
    ask(replica, "REPLICAOF", "127.0.0.1", master.port)
    eventually(lambda: ask(replica, "INFO").get("master_link_status") == "up")


class Sentinel(Redis):
    """Until `down_after` says otherwise, it takes no silence for a failure. So a pause causes no failover."""

    NEVER = 600_000  # milliseconds

    def __init__(self, master):
        super().__init__()
        (self.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nsentinel monitor cache 127.0.0.1 {master.port} 1\n"
            f"sentinel down-after-milliseconds cache {self.NEVER}\nsentinel failover-timeout cache 3000\n"
        )
        self.master_url = f"redis+sentinel://127.0.0.1:{self.port}/cache"

    def command(self):
        return [self.program, "sentinel.conf", "--sentinel"]

    def down_after(self, milliseconds):
        ask(self, "SENTINEL", "SET", "cache", "down-after-milliseconds", milliseconds)


@contextmanager
def redis_cluster(size=3, replicas=False, options=()):
    """Yields the masters, and after them a replica of each if asked."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(size * (1 + replicas))]
        options = (*options, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
        nodes = [stack.enter_context(Redis([*options, "--cluster-port", str(bus)])) for bus in buses]
        for number, node in enumerate(nodes[:size]):
            ask(node, "CLUSTER", "ADDSLOTSRANGE", 16384 * number // size, 16384 * (number + 1) // size - 1)
        for number, node in enumerate(nodes):
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for node, (other, bus) in product(nodes, zip(nodes, buses, strict=True)):
            if node.port < other.port:
                ask(node, "CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        eventually(lambda: all("cluster_state:ok" in ask(node, "CLUSTER", "INFO") for node in nodes))
        for master, replica in zip(nodes, nodes[size:], strict=False):
            ask(replica, "CLUSTER", "REPLICATE", ask(master, "CLUSTER", "MYID"))
        yield nodes


def self_signed(folder):
    """Returns the paths of a certificate for 127.0.0.1 and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Relay:
    """Forwards a loopback port. Once silenced, its connections stay open and never carry another byte."""

    def __init__(self, port):
        self.target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._silent = Event()
        self._sockets = [self._listener]

    def silence(self):
        self._silent.set()

    def admit_new_connections(self):
        self._silent = Event()

    def cut(self, reset):
        """Ends its connections with no word from the server: in good order, or as a firewall may."""
        self.silence()
        for connection in self._sockets[1:]:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            connection.shutdown(socket.SHUT_RD)  # which wakes the thread that reads it
            connection.close()

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    client.close()
                    continue
                self._sockets.append(server)
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    Thread(target=self._pump, args=(source, sink, self._silent), daemon=True).start()

    def _pump(self, source, sink, silent):
        with suppress(OSError):
            while data := source.recv(65536):
                if not silent.is_set():
                    sink.sendall(data)
        if not silent.is_set():
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
            source.close()
