"""Threads do not inherit a context, so the recorder is handed to them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from types import MethodType
from typing import Any

from unstale.recording.python.integration import (
    Cost,
    Integration,
)
from unstale.recording.python.integrations.sockets import read_elsewhere
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.wrapping import around, before


def hook(threading: Any) -> None:
    def start(recorder: Recorder, thread: Any) -> None:
        run = _inside(recorder, thread.run)
        # Sentry expects `run` to be a bound method, and passes it the thread.
        thread.run = MethodType(lambda _: run(), thread)

    around(ThreadPoolExecutor, "submit", submit_inside)
    before(threading.Thread, "start", start)


def hook_pools(pools: Any) -> None:
    def submit(recorder: Recorder, original: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(pool, pools.ThreadPool):
            return submit_inside(recorder, original, pool, func, *args, **kwargs)
        read_elsewhere(recorder)
        return original(pool, func, *args, **kwargs)

    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        around(pools.Pool, name, submit)


def submit_inside(
    recorder: Recorder, original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any
) -> Any:
    with recording_to(None):  # a thread that the pool starts now goes on to serve other requests
        return original(pool, _inside(recorder, work), *args, **kwargs)


def _inside(recorder: Recorder, work: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(work, updated=())
    def recorded(*args: Any, **kwargs: Any) -> Any:
        with recording_to(recorder):
            return work(*args, **kwargs)

    return recorded


INTEGRATION = Integration(
    name="threads",
    patches={"threading": hook, "multiprocessing.pool": hook_pools},
    without=Cost.NOT_STORED,
)
