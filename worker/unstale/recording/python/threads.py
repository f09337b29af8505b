"""New threads and pools' threads do not inherit a context, so the recorder is handed to them."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.wrapping import around, before


def hook(threading: Any) -> None:
    def submit(recorder: Recorder, original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        with recording_to(None):  # a thread that the pool starts now goes on to serve other requests
            return original(pool, recording_to(recorder)(work), *args, **kwargs)

    def start(recorder: Recorder, thread: Any) -> None:
        thread.run = recording_to(recorder)(thread.run)

    around(ThreadPoolExecutor, "submit", submit)
    before(threading.Thread, "start", start)
