"""All that plans depend on in the database, as of one moment."""

from dataclasses import dataclass, field

from unstale import capture
from unstale.capture import Connection, Installed
from unstale.config import Map
from unstale.postgres import code_fingerprint
from unstale.postgres.connection import read
from unstale.recording.source import PROBE, read_view
from unstale.store.plans import Database


@dataclass(frozen=True)
class Snapshot:
    installed: Installed = field(default_factory=lambda: Installed({}))
    code: frozenset[tuple[str, str]] = frozenset()  # the names of functions, each with its version
    database: Database | None = None  # the database that we watch. The site must read the same


def take_snapshot(conn: Connection, config: Map, last: Snapshot) -> Snapshot:
    """A snapshot of the relations that have our triggers, and of those that `last` covered."""
    return Snapshot(
        capture.inspect(conn, config.name, last.installed.seen),
        code_fingerprint(conn),
        read_view(read(conn, PROBE)[0]).source,
    )
