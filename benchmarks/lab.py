"""Private servers and processes for one measure, and the rounds that contenders take turns in."""

import os
import platform
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psycopg
from redis import Redis as RedisClient

from unstale.demo.servers import Postgres, Redis

SCHEMA = """
create table authors (id int primary key, name text, updated_at timestamptz default now());
create table posts (id int primary key, author_id int, section int default 0, title text, body text,
  views int default 0, published_at timestamptz, updated_at timestamptz default now());
create table comments (id serial primary key, post_id int, body text);
create table settings (name text);
insert into settings values ('A blog');
insert into authors select n, 'Author ' || n from generate_series(0, 99) n;
insert into posts (id, author_id, title, body, published_at)
  select n, n % 100, 'Post ' || n, repeat('text ', 40), now() - n * interval '1 hour'
  from generate_series(1, {posts}) n;
create index on posts (author_id);
create index on posts (published_at);
create index on comments (post_id);
"""


class Lab(ExitStack):
    def __init__(self, smoke):
        super().__init__()
        self.smoke = smoke
        self._numbers = count()

    def __enter__(self):
        self.postgres = self.enter_context(Postgres(fsync="on", max_wal_size="4GB", shared_buffers="512MB"))
        self.folder = self.postgres.folder
        return self

    def size(self, full):
        return max(full // 50, 1) if self.smoke else full

    def rounds(self, count, contenders):
        """Calls each contender once a round, starting with another one each time."""
        names = list(contenders)
        samples = {name: [] for name in names}
        for number in range(self.size(count)):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(contenders[name]())
        return samples

    def database(self, posts):
        """The URL of a new blog."""
        name = f"blog{next(self._numbers)}"
        execute(self.postgres.url(), f"create database {name}")
        url = self.postgres.url(name)
        execute(url, SCHEMA.format(posts=posts), "vacuum analyze")
        return url

    def redis(self):
        """A client of a new server, with its `url` and `pid`."""
        server = self.enter_context(Redis())
        client = self.enter_context(RedisClient.from_url(server.url()))
        client.url, client.pid = server.url(), server.process.pid
        return client

    @contextmanager
    def process(self, *command, env=None, pass_fds=()):
        log = self.folder / f"process{next(self._numbers)}.log"
        with (
            log.open("w") as output,
            subprocess.Popen(
                command, env=os.environ | (env or {}), stdout=output, stderr=output, pass_fds=pass_fds
            ) as process,
        ):
            try:
                yield process
            finally:
                if process.poll():
                    print(log.read_text())
                process.terminate()

    @contextmanager
    def pgbench(self, url, script, seconds, *options):
        """Runs 32 clients. Yields a function that waits for the end, and gives each second's rate."""
        path = self.folder / "script.sql"
        path.write_text(script)
        command = [self.postgres.programs / "pgbench", "-n", "-Mprepared", "-c32", f"-T{seconds}", "-f", path]

        def finish():
            report = process.communicate()[0]
            assert not process.returncode, report
            return [float(rate) for rate in re.findall(r"([\d.]+) tps", report)]

        with subprocess.Popen(
            [*command, "-P1", *options, url], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            yield finish

    def describe(self):
        model = re.search(r"Model name: *(.*)", output("lscpu"))
        [(postgres,)] = execute(self.postgres.url(), "show server_version")
        return (
            f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
            f"Python {platform.python_version()}, Postgres {postgres.split()[0]}, "
            f"Redis {self.redis().info()['redis_version']}. Medians, with the range of the rounds."
        )


def execute(url, *statements):
    """The rows of the last one."""
    with psycopg.connect(url, autocommit=True) as conn:
        for statement in statements:
            cursor = conn.execute(statement)
        return cursor.fetchall() if cursor.description else None


def output(program, *arguments):
    return subprocess.run([find(program), *arguments], capture_output=True, text=True, check=True).stdout


def find(program):
    if found := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
        return found
    raise SystemExit(f"{program} is not installed. `make bench` fetches it on Debian and Ubuntu.")


def wait_for(condition, seconds=120, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {condition.__qualname__}")
        time.sleep(pause)


def fetch(url, headers=None):
    """The response's headers, or None unless it is a success."""
    try:
        with build_opener(ProxyHandler({})).open(Request(url, headers=headers or {}), timeout=10) as response:
            response.read()
            return response.headers
    except OSError:
        return None


def download(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return response.read().decode()


def megabytes(pid, field):
    """`field` is VmRSS for the process's resident size, or VmHWM for its peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def cpu_seconds(pid):
    """Of a process and its living children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
