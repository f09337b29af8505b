"""An `unstale proxy` process for each edition of the map. The site behind them has no agent."""

import os
import subprocess
import sys
from contextlib import ExitStack


class Proxies(ExitStack):
    def __init__(self, folder, settings, checker):
        super().__init__()
        self._folder, self._settings, self._checker = folder, settings, checker
        self._logs = {}  # by process

    def start(self):
        settings = self._settings
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("UNSTALE_")}
        for edition, port in enumerate(settings.proxy_ports):
            ours = {"REDIS_URL": settings.redis_url, "UNSTALE_CONFIG": str(settings.maps[edition])}
            command = [sys.executable, "-m", "unstale", "proxy", "--listen", f"127.0.0.1:{port}"]
            path = self._folder / f"proxy-{edition}.log"
            with path.open("w") as log:
                process = subprocess.Popen(command, env=inherited | ours, stderr=log, start_new_session=True)
            self.callback(process.wait)
            self.callback(process.kill)
            self._logs[process] = path

    def check(self):
        for process, log in self._logs.items():
            if process.poll() is not None:
                self._checker.fail("a proxy that gave up", log.read_text()[-2000:])
