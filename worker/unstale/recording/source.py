"""Whether a connection of the site's sees what the worker sees.

The same SQL means other rows in another database, under another search path, or in an old snapshot.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from unstale.reasons import Reason, Refusal
from unstale.store.plans import Database

# It needs no privilege and reads no table.
PROBE: Final = (
    "select current_database()::text, current_schemas(true)::text,"
    " extract(epoch from pg_postmaster_start_time())::text, pg_is_in_recovery(),"
    " current_setting('transaction_isolation') in ('repeatable read', 'serializable'),"
    " extract(epoch from statement_timestamp() - now())::float8"
)


class View(NamedTuple):
    """What one connection sees."""

    source: Database
    replica: bool
    snapshot_age: float  # 0 if each statement takes a snapshot of its own


def read_view(row: Sequence[Any]) -> View:
    database, path, started, replica, keeps_snapshot, age = row
    return View(Database(database, path, started), replica, age if keeps_snapshot else 0)


def mismatch(view: View, tracked: Database | None, *, replicas: bool) -> Refusal | None:
    """`replicas` says whether the worker waits for any."""
    seen = view.source
    if not tracked or seen.database != tracked.database:
        return Refusal(Reason.OTHER_DATABASE, f"it read {seen.database}")
    if view.replica and not replicas:
        return Refusal(Reason.REPLICA)
    if not view.replica and seen.started != tracked.started:
        return Refusal(Reason.OTHER_DATABASE, f"it read {seen.database} on another server")
    if seen.search_path != tracked.search_path:
        return Refusal(
            Reason.SEARCH_PATH, f"the site has {seen.search_path}, the worker {tracked.search_path}"
        )
    return None
