"""gevent: its sockets, and its greenlets and threads, which do not inherit a context."""

from contextvars import Context
from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.integrations.sockets import hook_sockets, hook_tls
from unstale.recording.python.integrations.threads import submit_inside
from unstale.recording.python.recorder import Recorder, current
from unstale.recording.python.wrapping import around, preceded


def hook(gevent: Any) -> None:
    def start(recorder: Recorder, greenlet: Any) -> None:
        greenlet.gr_context = context = greenlet.gr_context or Context()
        context.run(current.set, recorder)

    gevent.Greenlet.add_spawn_callback(preceded(lambda _: None, start))


def hook_threads(threadpool: Any) -> None:
    around(threadpool.ThreadPool, "spawn", submit_inside)


INTEGRATION = Integration(
    name="gevent",
    patches={
        "gevent": hook,
        "gevent.threadpool": hook_threads,
        "gevent.socket": hook_sockets,
        "gevent.ssl": hook_tls,
    },
    without=Cost.NOT_STORED,
)
