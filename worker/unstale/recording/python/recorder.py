"""Fills the log of one render. Hooks call it from any thread."""

import math
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from unstale.reasons import Reason
from unstale.recording.clues import STATEMENT
from unstale.recording.log import Query, RenderLog
from unstale.recording.python.clues import note_clue
from unstale.recording.python.present import Present
from unstale.recording.python.request.address import AddressText
from unstale.recording.python.scoped import Scoped
from unstale.recording.python.transactions import State, Transactions
from unstale.recording.python.values import PastedSql, as_json, holds_time, moments
from unstale.recording.source import read_view
from unstale.recording.statements import Style

MAX_QUERIES = 20_000


class LostConnection(Exception):
    """The connection broke during our probe.

    Its cause is the driver's error. The site is given that, since its own statement would have met it.
    """


class Recorder:
    def __init__(self, *, keeps_values: bool, recompute: tuple[str, ...] = ()) -> None:
        """A route with `reads` needs no values: its SQL serves only to find what the map leaves out."""
        self.keeps_values, self.recompute = keeps_values, recompute
        self.log, self._began = RenderLog(time.time()), time.monotonic()
        self.state: dict[str, Any] = {}  # what each library's hooks remember during this render
        self.on_stop: list[Callable[[], object]] = []  # these finish the log
        self.transactions = Transactions()
        self._probed: WeakSet[object] = WeakSet()  # weak, since a site may close one by letting go of it
        self._ends: set[float] = set()
        self._skew = 0.0
        self.present = Present()
        for start in on_start:
            with guarded(self):
                start(self)

    def refuse(self, reason: Reason, detail: str = "") -> None:
        self.log.refusals.setdefault(reason, detail)
        note_clue(self.log, reason, detail)

    def fail(self) -> None:
        """Notes a database error, which keeps the page out of the cache.

        The site may put an apology in a 200, which no change of a row would drop.
        """
        self.refuse(Reason.ERROR, "a statement or a connection failed")

    def doubt(self, reason: Reason, detail: str = "") -> None:
        self.log.doubts.setdefault(reason, detail)
        note_clue(self.log, reason, detail)

    def end_by(self, moment: float) -> None:
        self._ends.add(moment)

    def note_times(self, values: Sequence[object]) -> None:
        """Takes values that a driver has read. The site may compare them with the present."""
        self.present.has_row_time = self.present.has_row_time or holds_time(values)
        now = time.time() + self._skew  # or the result of `select now()` could seem to lie ahead
        if ahead := [moment for moment in moments(values) if moment > now]:
            self.end_by(min(ahead))

    def add(self, sql: str, style: Style, arguments: Any) -> Query:
        query = Query(sql, style, at=time.time())
        if len(self.log.queries) >= MAX_QUERIES:
            self.refuse(Reason.UNTRACKED_SQL, f"more than {MAX_QUERIES:,} statements")
        elif query.statements:
            named = isinstance(arguments, Mapping)
            if named or isinstance(arguments, list | tuple):  # a driver reads a copy of it in compiled code
                values = arguments.values() if named else arguments
                self.log.address |= AddressText in map(type, values)
                self.present.sent(values)
            if self.keeps_values and any(statement.kind == "read" for statement in query.statements):
                query.arguments = (
                    {k: as_json(arguments[k]) for k in arguments} if named else as_json(arguments)
                )
            self.log.queries.append(query)
            note_clue(self.log, STATEMENT, sql)
            if (listener := noted.get()) is not None:
                listener.append(query)
        return query

    def note(self, connection: Any, state: State, sql: Any, style: Style, arguments: Any) -> bool:
        """Call it before a driver runs the statement. True if the connection is to be probed first."""
        if not isinstance(sql, str):
            sql = sql.decode() if isinstance(sql, bytes) else sql.as_string(connection)
        query = self.add(str.__str__(sql), style, arguments)
        self.transactions.follow(connection, state, query)
        if any(statement.kind == "setting" for statement in query.statements):
            self._probed.discard(connection)
        return self.wants_probe(connection, query)

    def wants_probe(self, connection: object, query: Query) -> bool:
        """Whether to probe the connection now: before its first read in the render, or after a SET.

        Never before a text that may also set the isolation level, which Postgres allows only before any
        query.
        """
        kinds = {statement.kind for statement in query.statements}
        reads = "read" in kinds and ("opaque" not in kinds or query.sql.lstrip()[:4].lower() == "copy")
        return reads and connection not in self._probed

    @contextmanager
    def probing(self, connection: Any, is_closed: Callable[[], object]) -> Iterator[Callable[[Any], None]]:
        """Run PROBE inside it, and call what it yields with the row."""
        # If we saw the connection idle during this render, its transaction began within the render, however
        # slowly the probe is answered.
        age = math.inf if self.transactions.is_young(connection) else time.monotonic() - self._began
        asked, was_closed = time.time(), is_closed()
        self._probed.add(connection)

        def saw(row: Sequence[Any]) -> None:
            skew = row[-1] - min(max(row[-1], asked), time.time())
            self._skew = max(self._skew, skew)
            self.log.connections.append(read_view(row, age, skew))

        try:
            with recording_to(None):
                yield saw
        except BaseException as error:
            self.fail()  # the hooks were off
            if isinstance(error, Exception) and is_closed() and not was_closed:
                self._probed.discard(connection)
                raise LostConnection from error
            raise

    def stop(self) -> RenderLog:
        """Finishes the log. Threads and tasks that outlive the render add nothing more."""
        self.log.ended = self.log.ended or time.time()
        with guarded(self):  # it calls the site's own time zones
            self._note_present()
        self.log.expires = min(self._ends.copy(), default=None)
        while self.on_stop:
            with guarded(self):
                self.on_stop.pop(0)()
        return self.log

    def _note_present(self) -> None:
        present = self.present
        midnight, read_time_at = present.midnight(self.log.began), present.first_unsent()
        if present.has_row_time and read_time_at:
            self.doubt(Reason.CLOCK, read_time_at)
        if present.has_row_time and present.has_date:
            self.end_by(midnight)
        # From the time of day, a site may work out a date that changes at any hour.
        self.log.midnight = None if read_time_at else midnight


class guarded:
    """Around our code that runs inside the site's. If it fails, the page is not stored.

    It is entered for each row with a time in it, and a class costs far less than `contextmanager`.
    """

    def __init__(self, recorder: Recorder, sites_own: Container[Exception] = ()) -> None:
        self._recorder, self._sites_own = recorder, sites_own

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if isinstance(error, LostConnection):
            raise error.__cause__ or error from None
        if isinstance(error, PastedSql):
            self._recorder.refuse(Reason.UNTRACKED_SQL, "a parameter that is itself SQL")
        elif error not in self._sites_own:  # its message may quote a value, so that is left out
            self._recorder.refuse(Reason.HOOK_FAILED, type(error).__name__)
        return True


on_start: list[Callable[[Recorder], None]] = []  # each is called as any render begins
current: ContextVar[Recorder | None] = ContextVar("unstale.recorder", default=None)
# Set it to a list, to learn which queries some code runs.
noted: ContextVar[list[Query] | None] = ContextVar("unstale.noted", default=None)


def running() -> Recorder | None:
    """The recorder of the render that the caller is inside. None outside one, or once it has ended."""
    recorder = current.get()
    return recorder if recorder and not recorder.log.ended else None


def recording_to(recorder: Recorder | None) -> Scoped:
    return Scoped(current, recorder)
