import os
import pty
import signal
import socket
from contextlib import ExitStack, suppress

import pytest

from tests.demo.running import ANY_PORT, UNSTALE, launch
from tests.waiting import eventually

MOMENTS = {
    "at the first folder": lambda demo: eventually(lambda: any(demo.folder.glob("unstale-*"))),
    "during initdb": lambda demo: eventually(lambda: any(demo.folder.glob("*/data"))),
    "while serving": lambda demo: demo.wait_until_ready(),
}


@pytest.mark.parametrize(
    ("moment", "stop"),
    [
        ("at the first folder", signal.SIGTERM),
        ("during initdb", signal.SIGINT),
        ("while serving", signal.SIGINT),
    ],
)
def test_a_signal_however_often_repeated_leaves_nothing_behind(moment, stop):
    with launch(*ANY_PORT) as demo:
        MOMENTS[moment](demo)
        assert demo.leftovers()
        # To the whole group, as a terminal sends it.
        eventually(lambda: demo.process.poll() is not None or os.killpg(demo.process.pid, stop), 90)
        assert demo.process.returncode == 0, demo.output()
        assert "Traceback" not in demo.output()
        assert demo.leftovers() == []


def test_closing_the_terminal_leaves_nothing_behind():
    window, terminal = pty.openpty()
    # A session's leader that opens a terminal is bound to it, and gets SIGHUP when it closes.
    shell = ("/bin/sh", "-c", f'exec "$@" <>{os.ttyname(terminal)} >&0 2>&0', "sh", *UNSTALE)
    with launch(*ANY_PORT, unstale=shell) as demo:
        seen = b""
        while b"Ctrl-C stops" not in seen:
            seen += os.read(window, 4096)
        assert demo.leftovers()
        os.close(terminal)
        os.close(window)
        demo.process.wait(60)
        assert demo.leftovers() == []


def test_it_takes_another_port_when_the_default_is_busy():
    with ExitStack() as stack:
        with suppress(OSError):  # then it is busy already
            stack.enter_context(socket.create_server(("127.0.0.1", 8400)))
        demo = stack.enter_context(launch()).wait_until_ready()
        assert demo.get("/").status_code == 200


def test_a_busy_port_that_was_asked_for_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        with launch("--listen", address) as demo:
            assert demo.process.wait(60) == 1
            assert f"cannot listen on {address}: Address already in use." in demo.output()
