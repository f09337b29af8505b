"""One copy of a site with whatever cache it has, and how it is asked for a page."""

import gzip
import os
import re
import socket
import subprocess
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple

from benchmarks.lab import execute, fetch, wait_for
from benchmarks.ours import UNSTALE, count_refreshes
from benchmarks.sites.oracle import shows
from benchmarks.sites.traffic import HOST
from unstale.demo.servers import free_port

NO_CACHE, OURS, NO_REFRESHES = "No cache", "unstale", "unstale, no refreshes"


class Response(NamedTuple):
    status: int
    headers: object
    text: str
    seconds: float
    hit: bool

    @property
    def shows(self):
        return shows(self.status, self.text)


class Contender:
    """A copy of a site, with its own database, folder and processes. `is_hit` takes headers."""

    def __init__(self, lab, name, template, is_hit):
        self.lab, self.name, self._is_hit = lab, name, is_hit
        self.site_port = free_port()
        self.port = self.site_port  # where visitors come, which changes if a proxy is put in front
        self._worker_address = None
        self.prefix = ""  # of the paths of its pages
        execute(lab.postgres.url(), f"create database site{self.port} template {template}")
        self.folder = lab.folder / f"site{self.port}"
        self.folder.mkdir()
        self.renders_log = self.folder / "renders.log"  # the site adds to it in each render
        self.renders_log.touch()
        self.env = {"DATABASE_URL": lab.postgres.url(f"site{self.port}"), "RENDERS": str(self.renders_log)}

    def renders(self):
        """Of a site that logs one byte for each."""
        return self.renders_log.stat().st_size

    def refreshes(self):
        """By cause and outcome."""
        return count_refreshes(self._worker_address) if self._worker_address else Counter()

    def start(self, *command, env=None, pass_fds=()):
        return self.lab.enter_context(
            self.lab.process(*command, env=self.env | (env or {}), pass_fds=pass_fds)
        )

    def set_up_unstale(self, map_text=None):
        """As the manual says, and by default with the map that `init` writes.

        Its `origin` is pointed at the site itself, and never at a proxy.
        """
        path, redis = self.folder / "unstale.toml", self.lab.redis()
        self.env |= {"UNSTALE_CONFIG": str(path), "REDIS_URL": redis.url}
        if map_text is None:
            self._run_unstale("init")
            map_text = re.sub("(?m)^origin = .*", "", path.read_text())
        settings = f'origin = "http://127.0.0.1:{self.site_port}"\n'
        if self.name == NO_REFRESHES:
            settings += "background_renders = 0\n"
        path.write_text(settings + map_text)
        self._run_unstale("install")
        self._worker_address = f"127.0.0.1:{free_port()}"
        self.start(*UNSTALE, "run", "--listen", self._worker_address)
        wait_for(lambda: fetch(f"http://{self._worker_address}/readyz"), pause=0.1)

    def _run_unstale(self, command):
        env = os.environ | self.env
        subprocess.run([*UNSTALE, command], check=True, cwd=self.folder, env=env, stdout=subprocess.DEVNULL)

    def start_our_proxy(self):
        self.port = free_port()
        self.start(*UNSTALE, "proxy", "--listen", f"127.0.0.1:{self.port}")
        self.wait_until_up()

    def wait_until_up(self):
        def listening():
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", self.port))

        wait_for(listening, pause=0.1)

    def ask(self, target, headers, body=None, *, may_fail=False):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            began = time.perf_counter()
            connection.request("POST" if body else "GET", target, body, {"host": HOST} | headers)
            response = connection.getresponse()
            content, seconds = response.read(), time.perf_counter() - began
        if response.headers["content-encoding"] == "gzip":
            content = gzip.decompress(content)
        assert may_fail or response.status < 500, (self.name, target, content)
        return Response(
            response.status, response.headers, content.decode(), seconds, self._is_hit(response.headers)
        )

    def read(self, read, *, may_fail=False):
        url = (self.prefix + read.url).rstrip("/") if self.prefix else read.url
        query = f"{'&' if '?' in url else '?'}{read.tracking}" if read.tracking else ""
        return self.ask(url + query, read.headers, may_fail=may_fail)

    def psql(self, sql):
        command = [self.lab.postgres.programs / "psql", "--no-psqlrc", self.env["DATABASE_URL"], "-c", sql]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def our_hit(headers):
    """A page that stands in for a failing site is a hit too, with `detail=outage`."""
    return headers.get("cache-status", "").startswith("unstale; hit")
