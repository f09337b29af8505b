"""SQLite, which opens its files in C."""

from typing import Any

from unstale.reasons import Reason
from unstale.recording.python.bystanders import doubt
from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.wrapping import before


def hook(sqlite3: Any) -> None:
    for kind in (sqlite3.Connection, sqlite3.Cursor):
        before(kind, "execute", lambda recorder, *_, **__: doubt(recorder, Reason.FILE, "an SQLite database"))


INTEGRATION = Integration(
    name="sqlite",
    patches={"sqlite3": hook},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
