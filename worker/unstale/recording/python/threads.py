"""Threads and greenlets do not inherit a context, so the recorder is handed to them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import wraps
from types import MethodType
from typing import Any

from unstale.recording.python.recorder import Recorder, current, recording_to
from unstale.recording.python.services import read_elsewhere
from unstale.recording.python.wrapping import around, before, preceded


def hook(threading: Any) -> None:
    def start(recorder: Recorder, thread: Any) -> None:
        run = _inside(recorder, thread.run)
        # Sentry takes it for a method, and passes the thread.
        thread.run = MethodType(lambda _: run(), thread)

    around(ThreadPoolExecutor, "submit", _submit)
    before(threading.Thread, "start", start)


def hook_pools(pools: Any) -> None:
    def submit(recorder: Recorder, original: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(pool, pools.ThreadPool):
            return _submit(recorder, original, pool, func, *args, **kwargs)
        read_elsewhere(recorder)
        return original(pool, func, *args, **kwargs)

    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        around(pools.Pool, name, submit)


def hook_gevent(gevent: Any) -> None:
    def start(recorder: Recorder, greenlet: Any) -> None:
        greenlet.gr_context = context = greenlet.gr_context or Context()
        context.run(current.set, recorder)

    gevent.Greenlet.add_spawn_callback(preceded(lambda _: None, start))


def hook_gevent_threads(threadpool: Any) -> None:
    around(threadpool.ThreadPool, "spawn", _submit)


def _submit(recorder: Recorder, original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    with recording_to(None):  # a thread that the pool starts now goes on to serve other requests
        return original(pool, _inside(recorder, work), *args, **kwargs)


def _inside(recorder: Recorder, work: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(work, updated=())
    def recorded(*args: Any, **kwargs: Any) -> Any:
        with recording_to(recorder):
            return work(*args, **kwargs)

    return recorded
