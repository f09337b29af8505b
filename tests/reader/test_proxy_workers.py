"""`unstale proxy --workers`: its processes serve, count and end as one."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

import pytest

from tests.reader.rig import fetch, page
from tests.waiting import eventually
from unstale.demo.servers import free_port


class Running:
    def __init__(self, rig, folder, cleanup, port=None, metrics_port=None):
        (folder / "unstale.toml").write_text(rig.map_text)
        env = {name: value for name, value in os.environ.items() if not name.startswith("UNSTALE_")}
        self.port, self.metrics_port, self.log = (
            port or free_port(),
            metrics_port or free_port(),
            folder / "log",
        )
        command = [sys.executable, "-m", "unstale", "proxy", "--workers=2", f"--listen=127.0.0.1:{self.port}"]
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, f"--metrics-port={self.metrics_port}"],
                cwd=folder,
                env=env | {"REDIS_URL": rig.redis_url},
                stderr=output,
                start_new_session=True,
            )
        cleanup.callback(self._end)
        eventually(lambda: self.process.poll() or " caching " in self.log.read_text(), 60)

    def _end(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def children(self):
        return [
            int(pid)
            for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        ]

    def is_closed(self):
        with socket.socket() as visitor:
            return visitor.connect_ex(("127.0.0.1", self.port)) != 0


def handles_signals(pid):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


@pytest.fixture
def rig(make_rig):
    return make_rig("proxy")


@pytest.fixture
def start(rig, tmp_path):
    with ExitStack() as cleanup:
        yield lambda **ports: Running(rig, tmp_path, cleanup, **ports)


def test_each_process_serves_and_their_counts_add_up(rig, start):
    rig.warm("/posts/a")
    proxy = start()
    for held, requests in zip(proxy.children, (2, 5), strict=True):
        os.kill(held, signal.SIGSTOP)  # so the other one answers
        eventually(lambda held=held: ") T " in Path(f"/proc/{held}/stat").read_text())
        assert [fetch(proxy.port, "/posts/a").cache for _ in range(requests)] == ["hit"] * requests
        os.kill(held, signal.SIGCONT)
    metrics = fetch(proxy.metrics_port, "/metrics").text
    assert re.findall(r'unstale_reader_requests_total\{.*result="hit".*\} (.*)', metrics) == ["7.0"]


@pytest.mark.parametrize(
    "send", [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)], ids=["term", "ctrl-c"]
)
def test_a_request_in_flight_outlives_a_shutdown(rig, start, pool, send):
    proxy, closed = start(), Event()
    rig.site.respond = lambda _: closed.wait(60) and page("late")
    visit = pool.submit(fetch, proxy.port, "/account")
    eventually(lambda: rig.site.seen, 60)
    fetch(proxy.metrics_port, "/metrics")
    eventually(lambda: all(map(handles_signals, proxy.children)))  # the idle one may still be starting
    send[0](proxy.process.pid, send[1])
    eventually(proxy.is_closed)
    closed.set()
    assert visit.result().text == "late"
    assert proxy.process.wait(60) == 0
    assert "Traceback" not in proxy.log.read_text()


def test_a_process_that_dies_ends_the_proxy(start):
    proxy = start()
    os.kill(dead := proxy.children[0], signal.SIGKILL)
    assert proxy.process.wait(60) == 1
    assert f"process {dead} was ended by signal 9" in proxy.log.read_text()
    assert proxy.is_closed()


def test_no_process_outlives_its_parent(start):
    proxy = start()
    proxy.process.kill()
    eventually(proxy.is_closed, 60)


@pytest.mark.parametrize("which", ["port", "metrics_port"])
def test_a_port_that_is_taken_is_named(start, which):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        proxy = start(**{which: port})
        assert proxy.process.wait(60) == 1
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in proxy.log.read_text()
    assert "Traceback" not in proxy.log.read_text() and proxy.is_closed()
