"""A newcomer's terminal, into which the guide's blocks are pasted.

All that differs from theirs is here: the ports, paths and URLs, one line of the map, and that no package is
downloaded.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.agent import running
from tests.harness import patient
from tests.manual import ROOT
from tests.waiting import eventually
from unstale.demo.servers import free_port
from unstale.release import COMMIT_VARIABLES

OFFLINE = {
    "PIP_NO_INDEX": "1",
    "PIP_NO_BUILD_ISOLATION": "false",  # so pip spells "no isolation"
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_offline": "true",
    "npm_config_audit": "false",
    "npm_config_update_notifier": "false",
    "no_proxy": "*",
}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    {}
}}
"""


class Terminal:
    def __init__(self, home, database_url, redis_url):
        self.home, self.folder = home, home / "mysite"
        self.folder.mkdir()
        self.ports = {port: free_port() for port in (80, 443, 3000, 8000, 9410)}
        self.examples = {
            "/path/to/unstale": shlex.quote(str(ROOT)),
            "postgresql://site@localhost/site": database_url,
            "redis://localhost:6379": shlex.quote(patient(redis_url)),
            "/srv/mysite": str(self.folder),
            "/etc/ssl": str(home),
        }
        self.env = {
            name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", *COMMIT_VARIABLES)
        }
        self.env |= OFFLINE | running.QUIET | {"XDG_RUNTIME_DIR": str(home)}  # for gunicorn's control socket
        self.env["PATH"] = f"{self._site_environment()}:{self.env['PATH']}"
        self._groups = []

    def _site_environment(self):
        """It sees the tests' packages, but none of unstale until the guide installs the reader."""
        venv.create(folder := self.home / "venv", symlinks=True)
        packages = Path(psycopg.__file__).parents[1]  # the tests' environment may borrow them from another
        (next(folder.glob("lib/*/site-packages")) / "tests.pth").write_text(str(packages))
        modules = {"django-admin": "django", "wagtail": "wagtail.bin.wagtail"}
        modules |= {name: name for name in ("pip", "gunicorn", "uvicorn")}
        scripts = {name: f'exec {folder}/bin/python -m {module} "$@"' for name, module in modules.items()}
        python = shlex.quote(sys.executable)
        # tests/packaging installs the tool in earnest.
        scripts["pipx"] = (
            f'test "$1" = install && test -f "$2/pyproject.toml" && cd {folder}/bin && mv tool unstale'
        )
        scripts["tool"] = (
            f'test "$1" = run && set -- "$@" --listen 127.0.0.1:{self.ports[9410]}\n'
            f'PYTHONPATH={shlex.quote(str(ROOT / "worker"))} exec {python} -P -m unstale "$@"'
        )
        for name, script in scripts.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        return folder / "bin"

    def localize(self, text):
        text = re.sub(r"\b[38]000\b", lambda port: str(self.ports[int(port[0])]), text)
        text = re.sub(r"listen (443|80)\b", lambda port: f"listen 127.0.0.1:{self.ports[int(port[1])]}", text)
        for example, real in self.examples.items():
            text = text.replace(example, real)
        return text

    def paste(self, block):
        """Returns what it printed. Its exports last, and so does whatever it starts with `&`."""
        script = f"{self.localize(block)}\nenv -0 >{self.home}/environment"
        log = self.home / f"output{len(list(self.home.glob('output*')))}"
        options = {
            "cwd": self.folder,
            "env": self.env,
            "stdin": subprocess.DEVNULL,
            "start_new_session": True,
        }
        with log.open("a") as output:
            shell = subprocess.Popen(["bash", "-ec", script], stdout=output, stderr=output, **options)
        self._groups.append(shell.pid)
        assert shell.wait() == 0, f"{block}\n{log.read_text()}"
        if not re.search("&$", block, re.MULTILINE):
            self._groups.pop()
        variables = (self.home / "environment").read_text().split("\0")[:-1]
        self.env = dict(variable.split("=", 1) for variable in variables)
        return log.read_text()

    def write(self, name, text):
        (self.folder / name).write_text(self.localize(text) + "\n")

    def append(self, name, text):
        self.write(name, f"{(self.folder / name).read_text()}\n{text}")

    def prepend(self, name, text):
        self.write(name, f"{text}\n{(self.folder / name).read_text()}")

    def adapt_map(self):
        """Gives it our port as its origin, and a first life that outlasts the test on a slow machine."""
        self.prepend("unstale.toml", 'max_staleness = "1h"')

    def replace(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def add_node_packages(self, *names):
        """As if npm had installed them, with what they need, but by links to the agent's tests' own."""
        running.install()
        source, target = running.SITES / "node_modules", self.folder / "node_modules"
        self.write("package.json", json.dumps({"dependencies": dict.fromkeys(names, "*")}))
        copy = os.link if source.stat().st_dev == self.home.stat().st_dev else shutil.copy2
        for name in (needed := list(names)):
            if (source / name).exists() and not (target / name).exists():
                shutil.copytree(source / name, target / name, symlinks=True, copy_function=copy)
                for manifest in [
                    target / name / "package.json",
                    *(target / name).glob("node_modules/*/package.json"),
                ]:
                    package = json.loads(manifest.read_text())
                    needed += package.get("dependencies", {}) | package.get("optionalDependencies", {})
        self.paste("npm rebuild --ignore-scripts")  # which links their commands

    def start_nginx(self, servers):
        (self.home / "nginx.conf").write_text(NGINX.format(self.localize(servers)))
        self.paste(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=example.com"
            " -keyout /etc/ssl/example.com.key -out /etc/ssl/example.com.crt\n"
            f"nginx -p {self.home} -e stderr -c nginx.conf &"
        )
        eventually(lambda: self.listens(443), 60)

    def listens(self, port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports[port])) == 0

    def stop_last(self):
        """What the latest such block started with `&`."""
        with suppress(ProcessLookupError):
            os.killpg(self._groups.pop(), signal.SIGKILL)

    def stop(self):
        """All that was started with `&`."""
        while self._groups:
            self.stop_last()
        eventually(lambda: not any(map(self.listens, self.ports)))

    def print_logs(self):
        for log in sorted(self.home.glob("output*"), key=lambda log: log.stat().st_mtime):
            print(log.read_text()[-3000:])
