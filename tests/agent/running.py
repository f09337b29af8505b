"""Node sites with the agent, and the proxy in front of them."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.harness import patient
from tests.reader.rig import BROWSER, fetch
from tests.waiting import eventually
from unstale.demo.servers import free_port
from unstale.recording.protocol import GREETING, ask

SITES = Path(__file__).parent / "sites"
PACKAGE = Path(__file__).parents[2] / "sdk/node"
SECRET = "sixteen letters or more"
QUIET = {
    "NEXT_TELEMETRY_DISABLED": "1",
    "ASTRO_TELEMETRY_DISABLED": "1",
    "CHECKPOINT_DISABLE": "1",
    # Prisma would download this program, which only migrations use.
    "PRISMA_SCHEMA_ENGINE_BINARY": "/bin/false",
}
EXPRESS = ("express.js",)
NEXT = ("node_modules/next/dist/bin/next", "start", "--hostname", "127.0.0.1")

ROWS = """
create table heads (id int primary key, text text not null);
create table tails (like heads including all);
insert into heads select id, 'head' || id from generate_series(1, 50) id;
insert into tails select id, 'tail' || id from generate_series(1, 50) id;
"""
# With "unseen" a page has its whole life at once, so no later render can heal one.
RECORDED = """
routes."/{rest:path}" = { record = true, accept = ["unseen"] }
record.tables = ["public.*"]
"""


def once(stamp, sources, *commands, folder=SITES):
    """Runs the commands in the folder, unless an earlier run did so with the same sources."""
    files = sorted(path for pattern in sources for path in folder.glob(pattern) if path.is_file())
    digest = hashlib.sha256(repr([(path, path.read_bytes()) for path in files]).encode()).hexdigest()
    with (folder / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        if not (folder / stamp).exists() or (folder / stamp).read_text() != digest:
            for command in commands:
                subprocess.run(command.split(), cwd=folder, env=os.environ | QUIET, check=True)
            (folder / stamp).write_text(digest)


def install():
    once("node_modules/.installed", ["package-lock.json"], "npm ci")
    once("node_modules/.generated", ["prisma/*"], "npx prisma generate")


def build():
    install()
    sources = [
        "package-lock.json",
        "next.config.mjs",
        "proxy.js",
        "app/**/*",
        "pages/**/*",
        "lib/*",
        "prisma/*",
    ]
    once(".next/.built", sources, "npx next build")


def build_edge():
    """What the other build cannot have too: middleware in the Edge runtime, and Cache Components."""
    install()
    sources = ["package-lock.json", "lib/handlers.js", "lib/rows.js", "edge/*", "edge/app/**/*"]
    once("edge/.next/.built", sources, "npx next build edge")


def agent_without(folder, file, code, instead=""):
    install()
    copy = shutil.copytree(PACKAGE, folder / "agent", ignore=shutil.ignore_patterns("node_modules"))
    source = (copy / file).read_text()
    assert code in source
    (copy / file).write_text(source.replace(code, instead))
    return copy / "register.js"


@contextmanager
def serving(command, port, env, cwd=SITES):
    def answers():
        assert process.poll() is None, command
        try:
            return fetch(port, GREETING)
        except OSError:
            return False

    with subprocess.Popen(command, cwd=cwd, env=env) as process:
        try:
            eventually(answers, 90)
            yield process
        finally:
            process.kill()


def node(arguments, port, *, agent=PACKAGE / "register.js", cwd=SITES, **env):
    ours = {"PORT": str(port), "NODE_ENV": "production", "UNSTALE_AGENT_SECRET": SECRET}
    ours["NODE_OPTIONS"] = f'--no-deprecation --require "{agent}"' if agent else ""
    return serving(["node", *arguments], port, os.environ | QUIET | ours | env, cwd)


@contextmanager
def chromium(port):
    """Yields a function that takes one step: "visitor", "tour", or any method of Playwright's pages."""
    assert shutil.which("chromium"), "these tests need Chromium: apt-get install chromium"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", "browse.js", str(port)], cwd=SITES, **pipes) as process:

        def browser(*step):
            print(json.dumps(step), file=process.stdin, flush=True)
            seen = json.loads(process.stdout.readline())
            assert seen["errors"] == []
            return seen.get("result")

        yield browser


def recorded(port, target, **headers):
    """Asks the agent as the proxy does. Returns the response without its log, and the log."""
    nonce, asking = ask(SECRET, target)
    response = fetch(
        port, target, unstale_agent=asking, via="1.1 unstale", **{"unstale_reports": nonce} | headers
    )
    marker = b"\0" + nonce.encode()
    response.with_reports, _, log = response.content.rpartition(marker)
    response.content = re.sub(marker + rb"\+.*\n", b"", response.with_reports)
    return response, json.loads(log)


def looked_up(port, target, **headers):
    """What a browser's request had looked up, as words such as "header:referer" and "address"."""
    sent = {"x_forwarded_for": "192.0.2.1", "x_request_id": "1", "cookie": "a=1", **BROWSER}
    response, log = recorded(port, target, **sent | headers)
    assert response.status < 500 and "hook-failed" not in log["refusals"], (response.text, log)
    words = {f"{kind}:{name}" for kind in ("header", "cookie", "parameter") for name in log[f"{kind}s"]}
    return words | {"address"} if log["address"] else words


def release(port):
    return json.loads(fetch(port, GREETING, unstale_agent=ask(SECRET, GREETING)[1]).headers["unstale-agent"])[
        "release"
    ]


class Deployment:
    """A database with its worker, which is `site`, and the proxy. `start` puts a Node site behind them."""

    def __init__(self, deploy, cleanup, schema, routes, **options):
        self.origin, self.port, self._cleanup, self._node = free_port(), free_port(), cleanup, None
        self.site = deploy(schema, f'origin = "http://127.0.0.1:{self.origin}"\n{routes}', **options)
        self.write, self.cached = self.site.write, self.site.cached
        command = [sys.executable, "-m", "unstale", "proxy", "--listen", f"127.0.0.1:{self.port}"]
        env = self.site.environment(REDIS_URL=patient(self.site.redis_url))
        cleanup.enter_context(serving(command, self.port, env))

    def start(self, arguments, **env):
        """In place of the one that is running."""
        self.stop()
        urls = {"DATABASE_URL": self.site.database_url, "REDIS_URL": self.site.redis_url}
        self._node = self._cleanup.enter_context(node(arguments, self.origin, **urls | env))
        return self

    def stop(self):
        if self._node:
            self._node.kill()
            self._node.wait()

    def get(self, target, **headers):
        return fetch(self.port, target, **headers)

    def warm(self, *targets, **headers):
        """Returns the last hit."""
        for target in targets:
            self.until(target, "hit", **headers)
        return self.get(targets[-1], **headers)

    def until(self, target, outcome, **headers):
        """The proxy takes a second to notice another site, and on a loaded machine the worker may be late."""
        outcomes = set()

        def reached():
            outcomes.add((response := self.get(target, **headers)).cache)
            return response.cache == outcome and response

        try:
            return eventually(reached, 60)
        except AssertionError:
            raise AssertionError(f"{target} gave {outcomes}, and never {outcome}") from None
