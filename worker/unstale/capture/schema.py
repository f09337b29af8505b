"""Our schema's migrations, and whether a database is fit to work with."""

import hashlib

import psycopg

from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.postgres.quoting import identifier
from unstale.postgres.templates import SQL, render

MIGRATIONS = {
    int(name.partition("_")[0]): name.removesuffix(".sql")
    for name in sorted(file.name for file in (SQL / "migrations").iterdir())
}
LATEST = max(MIGRATIONS)


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def lock_key(schema: str, purpose: str) -> int:
    return int(short_hash(schema, purpose), 16)


def require_primary(conn: Connection) -> None:
    if conn.info.server_version < 14_00_00:
        raise Problem(
            f"unstale needs Postgres 14 or later, not {conn.info.parameter_status('server_version')}"
        )
    if read(conn, "select pg_is_in_recovery()")[0][0]:
        raise Problem("the database is a read-only standby. Point DATABASE_URL at the primary")


def require_schema(conn: Connection, schema: str) -> None:
    require_primary(conn)
    try:
        [(applied,)] = read(conn, f"select coalesce(max(number), 0) from {identifier(schema)}.migrations")
    except psycopg.errors.UndefinedTable:
        raise Problem(f'schema "{schema}" is not installed in this database. Run `unstale install`') from None
    except psycopg.errors.InsufficientPrivilege:
        role = identifier(conn.info.user)
        raise Problem(
            f'role {role} may not use schema "{schema}". As its owner, run: grant usage on schema {schema} to'
            f" {role}; grant select, insert, update, delete on all tables in schema {schema} to {role}"
        ) from None
    if applied < LATEST:
        raise Problem(f'schema "{schema}" is at migration {applied} of {LATEST}. Run `unstale install`')
    if applied > LATEST:
        raise Problem(
            f'schema "{schema}" is at migration {applied}, and this unstale knows only {LATEST}. Upgrade it'
        )


def identity(conn: Connection, schema: str) -> str:
    """Changes whenever data may have gone backwards: a crash, a failover, a restore of any kind.

    A clean restart changes it too, since it cannot be told from starting a cold copy of the data.
    """
    [(found,)] = read(conn, render("worker/identity.sql", schema))
    return str(found)
