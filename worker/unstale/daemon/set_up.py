"""What a worker checks once, at its start. It exits on a wrong set-up, and waits out an outage."""

import re

import psycopg

from unstale import capture
from unstale.capture.watches import declared_watches
from unstale.config import Map
from unstale.daemon.cycle import QUICK_SECONDS
from unstale.daemon.replicas import require_wal_positions
from unstale.daemon.tasks import Fatal
from unstale.errors import Problem
from unstale.store.link import Link
from unstale.store.operation import Unavailable
from unstale.store.probe import probe

# libpq gives a refused login the same error class as a server that is down. Only the message differs.
LOGIN_FAULT = re.compile("authentication failed|no password supplied|does not exist|pg_hba.conf")


def check_set_up(config: Map, database_url: str, link: Link) -> None:
    """Raises Fatal for a wrong set-up. An outage raises its own error, so that the caller tries again."""
    try:
        with capture.connect(database_url) as conn:
            with capture.deadline(conn, QUICK_SECONDS):
                capture.require_schema(conn, config.name)
                capture.identity(conn, config.name)
                if config.replicas:
                    require_wal_positions(conn)
            declared_watches(conn, config)  # raises if the map is wrong
        probe(link)
    except (Problem, psycopg.Error) as error:
        outage = isinstance(error, Unavailable | psycopg.OperationalError)
        if outage and not LOGIN_FAULT.search(str(error)):
            raise
        raise Fatal(error) from None
