"""Whether a connection of the site's sees what the worker sees.

The same SQL means other rows in another database, under another search path, or in an old snapshot.
"""

from collections.abc import Sequence
from typing import Any, Final

import msgspec

from unstale.reasons import Reason, Refusal
from unstale.store.plans import Database

# It needs no privilege and reads no table.
PROBE: Final = (
    "select current_database()::text, current_schemas(true)::text,"
    " extract(epoch from pg_postmaster_start_time())::text, pg_is_in_recovery(),"
    " current_setting('transaction_isolation') in ('repeatable read', 'serializable'),"
    " extract(epoch from statement_timestamp() - now())::float8,"
    " extract(epoch from clock_timestamp())::float8"
)


class ConnectionView(msgspec.Struct, frozen=True):
    """What one connection sees."""

    source: Database
    replica: bool
    keeps_snapshot: bool  # its transaction reads from one snapshot throughout
    head_start: float  # the seconds by which its transaction began before the render, or 0
    skew: float = 0  # the least by which the server's clock is ahead of the site's. Negative if it is behind


def read_view(row: Sequence[Any], render_age: float = 0, skew: float = 0) -> ConnectionView:
    """From the answer to PROBE, which was asked `render_age` seconds into the render."""
    return ConnectionView(Database(*row[:3]), row[3], row[4], max(row[5] - render_age, 0), skew)


def mismatch(view: ConnectionView, tracked: Database | None, waits_for_replicas: bool) -> Refusal | None:
    if view.keeps_snapshot and view.head_start:
        return Refusal(Reason.OLD_SNAPSHOT)
    if tracked is None or (seen := view.source).database != tracked.database:
        return Refusal(Reason.OTHER_DATABASE, f"it read {view.source.database}")
    if view.replica and not waits_for_replicas:
        return Refusal(Reason.REPLICA)
    if not view.replica and seen.started != tracked.started:
        return Refusal(Reason.OTHER_DATABASE, f"it read {seen.database} on another server")
    if seen.search_path != tracked.search_path:
        detail = f"the site has {seen.search_path}, the worker {tracked.search_path}"
        return Refusal(Reason.SEARCH_PATH, detail)
    return None
