"""Whether a connection of the site's sees what the worker sees.

The same SQL means other rows in another database, under another search path, or in an older transaction.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Final

import msgspec

from unstale.reasons import Bypass, Reason
from unstale.store.plans import Database

# Asks a connection what it sees. It needs no privilege and reads no table. It leaves our own schema out of
# the search path, where it appears for a role of the same name.
PROBE: Final = (
    "select current_database()::text, array(select s from unnest(current_schemas(true)) s"
    " where s !~ '^unstale' or to_regclass(quote_ident(s) || '.canary') is null)::text,"
    " extract(epoch from pg_postmaster_start_time())::text, pg_is_in_recovery(),"
    " current_setting('transaction_isolation') in ('repeatable read', 'serializable'),"
    " txid_current_if_assigned() is not null, extract(epoch from statement_timestamp() - now())::float8,"
    " extract(epoch from clock_timestamp())::float8"
)
# The ways to ask for the time at which the transaction began.
USES_NOW = re.compile(
    r"\b(now|today|tomorrow|yesterday|transaction_timestamp|current_date|(current_|local)time(stamp)?)\b",
    re.I,
)


class ConnectionView(msgspec.Struct, frozen=True):
    """What one connection sees."""

    source: Database
    replica: bool
    keeps_snapshot: bool  # its transaction reads from one snapshot throughout
    has_written: bool  # in that transaction
    head_start: float  # the seconds by which that transaction began before the render, or 0
    skew: float = 0  # the least by which the server's clock is ahead of the site's. Negative if it is behind
    api: str = ""  # the origin of the API whose connection it is. The proxy sets this itself


def read_view(row: Sequence[Any], render_age: float = 0, skew: float = 0) -> ConnectionView:
    """From the answer to PROBE, which was asked `render_age` seconds into the render."""
    return ConnectionView(Database(*row[:3]), row[3], row[4], row[5], max(row[6] - render_age, 0), skew)


def mismatches(view: ConnectionView, tracked: Database | None, replicas: Collection[str]) -> Iterator[Bypass]:
    seen = view.source
    if view.head_start and view.has_written:
        yield Bypass(Reason.UNCOMMITTED)
    if not tracked or seen.database != tracked.database:
        yield Bypass(Reason.OTHER_DATABASE, f"it read {seen.database}")
        return
    if view.head_start and view.keeps_snapshot:
        yield Bypass(Reason.OLD_SNAPSHOT)
    if view.replica and seen.started not in replicas:
        yield Bypass(Reason.REPLICA)
    if not view.replica and seen.started != tracked.started:
        yield Bypass(Reason.OTHER_DATABASE, f"it read {seen.database} on another server")
    # With an empty path the site names every schema, so the worker's path cannot matter.
    if seen.search_path not in (tracked.search_path, "{pg_catalog}"):
        detail = f"the site has {seen.search_path}, the worker {tracked.search_path}"
        yield Bypass(Reason.SEARCH_PATH, detail)
