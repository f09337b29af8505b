"""Work that a render hands to a thread or a task that was there before it. What that reads goes unseen.

Only a render that expects an answer is in doubt. One that merely queues a log line or a metric is not.
"""

import asyncio
import queue
import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import callers, doubt, module_of
from unstale.recording.python.integration import (
    Cost,
    Integration,
    minds_unseen_inputs,
)
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.transient import during_renders
from unstale.recording.python.wrapping import preceded

_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_ANSWERS = (*_QUEUES, Future, asyncio.Future, threading.Event, asyncio.Event)
# These carry the render's context along with the work, or keep a pool of connections in a queue.
_FOLLOWED = {"anyio", "asgiref", "concurrent", "multiprocessing", "psycopg_pool", "sqlalchemy"}


def hook(_module: Any) -> None:
    putting = partial(preceded, hook=_put)
    during_renders(queue.Queue, "put", putting)
    during_renders(queue.SimpleQueue, "put put_nowait", putting)
    during_renders(asyncio.Queue, "put_nowait", putting)
    for kind in _QUEUES:
        during_renders(kind, "get", partial(preceded, hook=_get))


def _put(recorder: Recorder, jobs: Any, /, item: Any, *_: Any, **__: Any) -> None:
    if not _carries_work(jobs):
        return
    recorder.state.setdefault("queues", set()).add(id(jobs))
    parts = item if isinstance(item, dict) else getattr(item, "__dict__", {})
    if any(
        isinstance(part, _ANSWERS) for part in (item if isinstance(item, tuple | list) else parts.values())
    ):
        doubt(recorder, Reason.SERVICE, "through a queue")


def _get(recorder: Recorder, answers: Any, /, *_: Any, **__: Any) -> None:
    if recorder.state.get("queues", set()) - {id(answers)} and _carries_work(answers):
        doubt(recorder, Reason.SERVICE, "through a queue")


def _carries_work(jobs: Any) -> bool:
    """Whether the queue may carry work that we cannot follow. A LIFO queue is taken for a connection pool."""
    if isinstance(jobs, queue.LifoQueue | asyncio.LifoQueue):
        return False
    packages = (module_of(frame).partition(".")[0] for frame in callers())
    caller = next((name for name in packages if name not in ("unstale", "queue", "asyncio")), "")
    return caller not in _FOLLOWED


INTEGRATION = Integration(
    name="queues",
    patches={"queue": hook},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
