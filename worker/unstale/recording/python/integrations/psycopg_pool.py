"""psycopg's pools. A render that gets no connection may still answer 200, so its page is not stored."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration
from unstale.recording.python.wrapping import on_failure


def hook(pools: Any) -> None:
    on_failure(pools.ConnectionPool, "getconn")
    on_failure(pools.AsyncConnectionPool, "getconn")


INTEGRATION = Integration(
    name="psycopg-pool",
    patches={"psycopg_pool": hook},
    without=Cost.NOT_STORED,
    used_through={"psycopg_pool": "PoolTimeout.__init__ PoolClosed.__init__ TooManyRequests.__init__"},
)
