"""Private Postgres and Redis servers on loopback, each in a folder of its own."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from unstale.demo.programs import POSTGRES_PACKAGE, copy_packaged_postgres, postgres_folder, redis_program
from unstale.errors import Problem

MAX_CLAIMS = 32
_claims: list[socket.socket] = []


def free_port() -> int:
    """From below the range of outgoing connections, one of which could take it before the server does.

    Until its server starts, a port still looks free. So the UDP port of that number is held for a while,
    which hinders no server, and keeps this function from choosing it again in any process.
    """
    while True:
        address = "127.0.0.1", 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as claim, suppress(OSError):
            probe.bind(address)
            claim.bind(address)
            _claims.append(claim.dup())
            if len(_claims) > MAX_CLAIMS:
                _claims.pop(0).close()
            return address[1]


def _temporary_folder() -> Path:
    """Root's servers run as `nobody`, who cannot enter a TMPDIR that is root's alone."""
    folder = Path(tempfile.gettempdir())
    closed = any(not path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))
    return Path("/tmp") if closed and os.geteuid() == 0 else folder


class Server:
    """A child process with a port and a folder. Leaving the `with` block removes all three."""

    stop_signal = signal.SIGTERM
    process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="unstale-", dir=_temporary_folder()))
        self.identity: dict[str, Any] = {}

    def command(self) -> list[str]:
        raise NotImplementedError

    def ping(self) -> None:
        raise NotImplementedError

    def start(self) -> None:
        log = self.folder / "server.log"
        with log.open("ab") as output:
            # Its own session keeps Ctrl-C from stopping the server before its clients.
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self.identity,
            )
        for attempt in Retrying(
            retry=retry_if_exception_type((psycopg.OperationalError, redis.RedisError, OSError)),
            stop=stop_after_delay(60),
            wait=wait_fixed(0.02),
            reraise=True,
        ):
            with attempt:
                if self.process.poll() is not None:
                    raise Problem(f"{self.command()[0]} did not start:\n{log.read_text()}")
                self.ping()

    def stop(self, how: signal.Signals | None = None) -> None:
        self.process.send_signal(how or self.stop_signal)
        self.process.send_signal(signal.SIGCONT)
        self.process.wait()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "process"):
            self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    stop_signal = signal.SIGINT  # fast shutdown

    def __init__(self, **settings: object) -> None:
        self.programs = postgres_folder()
        super().__init__()
        self.data = self.folder / "data"
        self.settings = {"fsync": "off", "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self.settings |= {name: str(value) for name, value in settings.items()}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            if POSTGRES_PACKAGE in self.programs.parts:  # root's venv may be closed to other users
                self.programs = copy_packaged_postgres(self.programs, self.folder / "programs")
            for path in (*self.folder.rglob("*"), self.folder):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)

    def url(self, database: str = "postgres", user: str = "postgres") -> str:
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def run(self, program: str, *arguments: str) -> None:
        """Run one of Postgres's own programs as the server's user."""
        command = [str(self.programs / program), *arguments]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, start_new_session=True, **self.identity
        )
        if done.returncode:
            raise Problem(f"{program} failed:\n{done.stderr}")

    def start(self) -> None:
        if not self.data.exists():
            self.run("initdb", "-D", str(self.data), "-Upostgres", "-Atrust", "-EUTF8", "--locale=C", "-N")
        super().start()

    def command(self) -> list[str]:
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        return [str(self.programs / "postgres"), "-D", str(self.data), "-p", str(self.port), *settings]

    def ping(self) -> None:
        psycopg.connect(self.url(), connect_timeout=2).close()


class Redis(Server):
    stop_signal = signal.SIGKILL  # nothing in it is worth saving

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self.program = redis_program()
        super().__init__()
        self.arguments = list(arguments)

    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def command(self) -> list[str]:
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.arguments]

    def ping(self) -> None:
        with redis.Redis.from_url(self.url()) as client:
            client.ping()
