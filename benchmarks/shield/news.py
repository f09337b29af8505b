"""A copy of the news site. Its processes share one listening socket, so a deploy refuses no request."""

import socket
import sys

from benchmarks.lab import execute, wait_for
from benchmarks.sites.contender import Contender

APP = f"{__package__}.news_app"
RATE = 12  # requests a second, of the 15 that the site can render
FIRST_RELEASE = "first-release"
THREADS = 200  # so that a hit in the middleware never waits for one
SCHEMA = """
create table menu (id int primary key, label text);
create table articles (id int primary key, title text, body text);
insert into menu values (1, 'World'), (2, 'Sport'), (3, 'Weather');
insert into articles select n, 'Article ' || n, repeat(md5(n::text) || ' ', 300)
  from generate_series(1, {}) n;
analyze;
"""


def create_articles(lab, count):
    """Makes the database that each copy starts from, and returns the articles' URLs."""
    execute(lab.postgres.url(), "create database news")
    execute(lab.postgres.url("news"), SCHEMA.format(count))
    return [f"/articles/{id}" for id in range(1, count + 1)]


def is_page_of(url, text):
    return f"<title>Article {url.removeprefix('/articles/')}</title>" in text


class News(Contender):
    def __init__(self, lab, name, is_hit=lambda headers: False, factory="plain()"):
        """`factory` makes the application, in news_app.py."""
        super().__init__(lab, name, "news", is_hit)
        self.env["UNSTALE_RELEASE"] = FIRST_RELEASE
        self._factory, self._listener, self._server = factory, None, None

    def deploy(self, **env):
        """Starts the site. If it is running, the old process ends once the new one is ready."""
        if not self._listener:
            self._listener = self.lab.enter_context(socket.create_server(("127.0.0.1", self.site_port)))
        ready, descriptor = self.folder / "ready", self._listener.fileno()
        ready.unlink(missing_ok=True)
        options = f"--bind=fd://{descriptor}", f"--threads={THREADS}", "--no-control-socket"
        command = sys.executable, "-m", "gunicorn", *options, f"{APP}:{self._factory}"
        server = self.start(*command, env=env | {"READY": str(ready)}, pass_fds=[descriptor])
        wait_for(ready.exists)
        self._end_server()
        self._server = server

    def stop(self):
        """Connections are refused from now on."""
        self._listener.close()
        self._end_server()
        self._listener = self._server = None

    def _end_server(self):
        if self._server:
            self._server.terminate()
            self._server.wait()

    def renders(self, start=0, end=float("inf")):
        """How many requests reached the site between two moments of `time.monotonic`."""
        return sum(start <= float(moment) < end for moment in self.renders_log.read_text().split())
