"""Fills the log of one render. Hooks call it from any thread."""

import datetime as dt
import math
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID
from weakref import WeakSet

from unstale.reasons import Reason
from unstale.recording.log import Query, RenderLog
from unstale.recording.source import read_view
from unstale.recording.statements import Style

MAX_SECONDS = 60  # twice as long as a render may take
MAX_QUERIES = 20_000


class Recorder:
    def __init__(self, *, keeps_values: bool, recompute: tuple[str, ...] = ()) -> None:
        """A route with `reads` needs no values: its SQL serves only to find what the map leaves out."""
        self.keeps_values, self.recompute = keeps_values, recompute
        self.log, self._began = RenderLog(time.time()), time.monotonic()
        # A render that is refused is never stopped, and threads that it started may go on for ever.
        self.until = self._began + MAX_SECONDS
        self.state: dict[str, Any] = {}  # what each library's hooks remember during this render
        self.on_stop: list[Callable[[], object]] = []  # these finish the log
        self._probed: WeakSet[object] = WeakSet()  # weak, since a site may close one by letting go of it

    def refuse(self, reason: Reason, detail: str = "") -> None:
        self.log.refusals.setdefault(reason, detail)

    def note(self, connection: Any, sql: Any, style: Style, arguments: Any) -> bool:
        """Call it before the statement runs. True if the connection is to be probed first."""
        if not isinstance(sql, str):
            sql = sql.decode() if isinstance(sql, bytes) else sql.as_string(connection)
        query = Query(str.__str__(sql), style, at=time.time())
        kinds = {statement.kind for statement in query.statements}
        if len(self.log.queries) >= MAX_QUERIES:
            self.refuse(Reason.UNTRACKED_SQL, f"more than {MAX_QUERIES:,} statements")
        elif kinds:
            self.log.queries.append(query)
            if (listener := noted.get()) is not None:
                listener.append(query)
        if "setting" in kinds:
            self._probed.discard(connection)
        if "read" not in kinds or not self.keeps_values or "opaque" in kinds or self.log.refusals:
            return False
        named = isinstance(arguments, Mapping)
        query.arguments = {k: as_json(v) for k, v in arguments.items()} if named else as_json(arguments)
        return connection not in self._probed

    @contextmanager
    def probing(self, connection: object, in_transaction: bool) -> Iterator[Callable[[Sequence[Any]], None]]:
        """Run PROBE inside it, and call what it yields with the row."""
        # A transaction that the probe itself begins is younger than the render, however slow the network.
        age = time.monotonic() - self._began if in_transaction else math.inf
        asked = time.time()
        self._probed.add(connection)

        def saw(row: Sequence[Any]) -> None:
            skew = row[6] - min(max(row[6], asked), time.time())
            self.log.connections.append(read_view(row, age, skew))

        with recording_to(None):
            yield saw

    def stop(self) -> RenderLog:
        """Threads and tasks that outlive the render add nothing more."""
        self.until, self.log.ended = 0, self.log.ended or time.time()
        while self.on_stop:
            with guarded(self):
                self.on_stop.pop(0)()
        return self.log


@contextmanager
def guarded(recorder: Recorder, sites_own: Container[Exception] = ()) -> Iterator[None]:
    """Around our code that runs inside the site's. If it fails, the page is not stored."""
    try:
        yield
    except Exception as error:
        if error not in sites_own:  # its message may quote a value, so that is left out
            recorder.refuse(Reason.HOOK_FAILED, type(error).__name__)


def as_json(value: Any) -> Any:
    """A copy of a statement's argument, with None wherever we cannot tell what the driver sends."""
    match value:
        case Enum():  # some drivers send its name, and some its value
            return None
        case str():
            return str.__str__(value)  # a subclass is no JSON
        case int() | float():
            return value if type(value) is bool else +value
        case list() | tuple():
            return [as_json(item) for item in value]
        case dt.datetime() | dt.time():
            return {"time": value.isoformat()}
        case dt.date() | UUID() | Decimal() if "E" not in str(value):  # Postgres writes 1E+2 as 100
            return str(value)
    if type(value).__name__ == "AsIs":  # psycopg2 pastes it into the text
        raise TypeError("a parameter is itself SQL")
    is_range = type(value).__name__.endswith("Range")  # each driver has its own
    return {end: as_json(getattr(value, end, None)) for end in ("lower", "upper")} if is_range else None


_current: ContextVar[Recorder | None] = ContextVar("unstale.recorder", default=None)
# Set it to a list, to learn which queries some code runs.
noted: ContextVar[list[Query] | None] = ContextVar("unstale.noted", default=None)


def running() -> Recorder | None:
    """That of the render that the caller is inside, if its page may be stored."""
    recorder = _current.get()
    return recorder if recorder and time.monotonic() < recorder.until else None


@contextmanager
def recording_to(recorder: Recorder | None) -> Iterator[None]:
    token = _current.set(recorder)
    try:
        yield
    finally:
        _current.reset(token)
