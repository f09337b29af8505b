"""Hooks that are in place only while the process has a render running.

They are for calls so cheap and so common, as on a queue, that even an idle hook would be felt.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import RLock
from typing import Any
from weakref import WeakSet

from unstale.recording.python.recorder import Recorder, on_start
from unstale.recording.python.wrapping import replace


@dataclass
class _Hook:
    owner: Any
    name: str
    wrap: Callable[[Any], Any]
    original: Any = None
    wrapper: Any = None

    def put_in(self) -> None:
        found = getattr(self.owner, self.name)
        if found is not self.original:  # the first time, or a tracer has since put its own hook there
            self.original, self.wrapper = found, self.wrap(found)
        replace(self.owner, self.name, self.wrapper)

    def take_out(self) -> None:
        if getattr(self.owner, self.name) is self.wrapper:  # or we would take out a tracer's too
            replace(self.owner, self.name, self.original)


_lock = RLock()  # the garbage collector may end one render while its thread begins another
_renders: WeakSet[Recorder] = WeakSet()  # weak, in case one is abandoned
_out: list[_Hook] = []
_in: list[_Hook] = []


def during_renders(owner: Any, names: str, wrap: Callable[[Any], Any]) -> None:
    """`wrap(original)` gives what stands in for each of the attributes."""
    with _lock:
        _out.extend(_Hook(owner, name, wrap) for name in names.split())
        if _begin not in on_start:
            on_start.append(_begin)


def _begin(recorder: Recorder) -> None:
    recorder.on_stop.append(partial(_end, recorder))
    with _lock:
        _renders.add(recorder)
        while _out:
            _out[-1].put_in()
            _in.append(_out.pop())


def _end(recorder: Recorder) -> None:
    with _lock:
        _renders.discard(recorder)
        while _in and not _renders:
            _in[-1].take_out()
            _out.append(_in.pop())
