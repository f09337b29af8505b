"""`unstale demo` as a visitor meets it: a process, what it prints, and its pages."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.waiting import eventually

UNSTALE = (sys.executable, "-m", "unstale")
ANY_PORT = ("--listen", "127.0.0.1:0")


class Demo:
    def __init__(self, process, folder, log):
        self.process, self.folder, self._log = process, folder, log

    def output(self):
        return self._log.read_text()

    def wait_until_ready(self):
        eventually(lambda: "Ctrl-C stops" in self.output() or self.process.poll() is not None, 90)
        assert self.process.poll() is None, self.output()
        self.url = re.search(r"http://\S+(?=/\n)", self.output())[0]
        self.psql_line = re.search(r"\S*psql .*", self.output())[0]
        self.exports = re.search(r"export .*", self.output())[0]
        return self

    def request(self, method, path, **options):
        # This is plain HTTP. To verify, httpx would load every certificate for each request.
        return httpx.request(method, self.url + path, trust_env=False, verify=False, timeout=30, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def warm(self, *paths):
        for path in paths:
            eventually(lambda path=path: self.hit(path), 90)

    def hit(self, path):
        return self.get(path).headers["cache-status"].startswith("unstale; hit")

    def shell(self, line):
        """Runs a line as if it were pasted after the printed `export`."""
        command = ["/bin/sh", "-c", f"{self.exports}\n{line}"]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, timeout=60)

    def paste(self, line):
        """Returns once the worker has applied what the line wrote."""
        done = self.shell(f"{line} && {' '.join(self.process.args[: self.process.args.index('demo')])} sync")
        assert done.returncode == 0, done.stderr

    def psql(self, *statements):
        """Each is a transaction of its own."""
        options = " ".join(f'-c "{sql}"' for sql in statements)
        done = self.shell(f"{self.psql_line.partition(' -c ')[0]} {options}")
        assert done.returncode == 0, done.stderr

    def leftovers(self):
        """Its folders, and the processes that work in them."""
        found = [str(path) for path in self.folder.iterdir()]
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command = (process / "cmdline").read_text(errors="replace")
                if f"{self.folder}/" in command or f"{self.folder}/" in os.readlink(process / "cwd"):
                    found.append(command)
        return found


@contextmanager
def launch(*arguments, unstale=UNSTALE, env=(), **options):
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        os.chmod(folder, 0o755)
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
        env = os.environ | {"TMPDIR": folder} | dict(env)
        command = [*map(str, unstale), "demo", *arguments]
        with subprocess.Popen(command, env=env, cwd=folder, start_new_session=True, **options) as process:
            try:
                yield Demo(process, Path(folder), Path(log.name))
            finally:
                process.terminate()
