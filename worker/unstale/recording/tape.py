"""What one render has read. Hooks write to it, from any thread, and never raise."""

import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from unstale.reasons import Reason, Refusal
from unstale.recording import statements
from unstale.recording.clock import is_from_clock
from unstale.recording.source import View, read_view
from unstale.recording.statements import Statement, Style

MAX_SECONDS = 60  # twice as long as a render may take
MAX_SHAPES = 300
MAX_RUNS = 200  # of one shape. Past that, the page depends on it whatever the values

Params = Mapping[str, object]


class Tape:
    """A declared route's tape is not `whole`: it holds the shapes that were read, and no more."""

    def __init__(self, *, whole: bool, recompute: tuple[str, ...] = ()) -> None:
        self.whole, self.recompute = whole, recompute
        self.reads: dict[str, list[Params]] = {}
        self.writes: set[str] = set()
        self.views: list[View] = []
        self.blind: Refusal | None = None  # something was read that cannot be tracked
        self.doubts: dict[Reason, str] = {}  # reasons for a short life, each with a detail
        self.site_paths: tuple[object, ...] | None = None  # Wagtail's, as this render read them
        self._began = time.monotonic()
        # A render that is refused never stops its tape, and its threads may go on for ever.
        self.until = self._began + MAX_SECONDS
        # Weak, because a site may close these by letting go of them.
        self._probed: WeakSet[object] = WeakSet()
        self._sessions: WeakSet[object] = WeakSet()

    def refuse(self, reason: Reason, detail: str = "") -> None:
        self.blind = self.blind or Refusal(reason, detail)

    def note(self, connection: object, sql: str, style: Style, arguments: Any) -> bool:
        """Call it before the statement runs. True if the connection is to be probed first."""
        reads = False
        for statement in statements.read(sql, style):
            if statement.kind == "read":
                self._note_read(statement, arguments)
                reads = True
            elif statement.kind == "opaque":
                self.refuse(Reason.UNTRACKED_SQL, statement.shape)
            elif statement.kind == "setting":
                self._probed.discard(connection)
            elif self._has_room():
                self.writes.add(statement.shape)
        if not (reads and self.whole) or self.blind or connection in self._probed:
            return False
        self._probed.add(connection)
        return True

    def age(self) -> float:
        return time.monotonic() - self._began

    def saw(self, row: Sequence[Any], allowed_age: float) -> None:
        """Takes the probe's answer."""
        self.views.append(view := read_view(row))
        if view.snapshot_age > allowed_age:
            self.refuse(Reason.OLD_SNAPSHOT)

    def first_use(self, session: object) -> bool:
        first = session not in self._sessions
        self._sessions.add(session)
        return first

    def stop(self) -> None:
        """Threads and tasks that outlive the render keep the tape, but add nothing to it."""
        self.until = 0
        # All at once, which costs far less than between the site's own work.
        for runs in list(self.reads.values()):
            for params in runs:
                self._examine(params)

    def _has_room(self) -> bool:
        if len(self.reads) + len(self.writes) < MAX_SHAPES:
            return True
        self.refuse(Reason.UNTRACKED_SQL, f"more than {MAX_SHAPES} different statements")
        return False

    def _note_read(self, statement: Statement, arguments: Any) -> None:
        if statement.shape not in self.reads and not self._has_room():
            return
        runs = self.reads.setdefault(statement.shape, [])
        if not self.whole:
            return
        try:
            params = statement.bind(arguments)
        except (LookupError, TypeError):  # the driver is about to say what is wrong
            params = {}
        if len(runs) <= MAX_RUNS:
            runs.append(params)
        else:
            self._examine(params)

    def _examine(self, params: Params) -> None:
        for value in params.values():
            if is_from_clock(value, self._began):
                self.doubts[Reason.CLOCK] = ""
            elif type(value).__name__ == "AsIs":  # psycopg2 pastes it into the text
                self.refuse(Reason.UNTRACKED_SQL, "a parameter that is itself SQL")


current: ContextVar[Tape | None] = ContextVar("unstale.tape", default=None)


def running() -> Tape | None:
    tape = current.get()
    return tape if tape and time.monotonic() < tape.until else None
