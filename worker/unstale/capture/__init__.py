"""The Postgres side: migrations, triggers, the change log, its doorbell, and drift."""

from unstale.capture.doorbell import Doorbell
from unstale.capture.installed import Installed, inspect
from unstale.capture.installer import install, install_sql, uninstall, uninstall_sql
from unstale.capture.log import Backlog, Batch, backlog, drain, tidy
from unstale.capture.schema import backup_roles, identity, require_schema, try_logging
from unstale.capture.watches import map_watches, record_watches
from unstale.postgres.connection import Connection, connect, deadline

__all__ = [
    "Backlog",
    "Batch",
    "Connection",
    "Doorbell",
    "Installed",
    "backlog",
    "backup_roles",
    "connect",
    "deadline",
    "drain",
    "identity",
    "inspect",
    "install",
    "install_sql",
    "map_watches",
    "record_watches",
    "require_schema",
    "tidy",
    "try_logging",
    "uninstall",
    "uninstall_sql",
]
