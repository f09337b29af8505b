"""Our schema's migrations, and whether a database is fit to work with."""

import hashlib
from collections.abc import Iterable

import psycopg

from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.postgres.prepared import prepared
from unstale.postgres.quoting import array, identifier
from unstale.postgres.templates import SQL, render

MIGRATIONS = {
    int(name.partition("_")[0]): name.removesuffix(".sql")
    for name in sorted(file.name for file in (SQL / "migrations").iterdir())
}
LATEST = max(MIGRATIONS)
TABLES = 4


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def lock_key(schema: str, purpose: str) -> int:
    return int(short_hash(schema, purpose), 16)


def require_primary(conn: Connection) -> None:
    # Postgres 14 is let in for the sites that run on it, but the tests were never run there.
    if conn.info.server_version < 14_00_00:
        raise Problem(
            f"unstale needs Postgres 15 or later, not {conn.info.parameter_status('server_version')}"
        )
    if read(conn, "select pg_is_in_recovery()")[0][0]:
        raise Problem("the database is a read-only standby. Point DATABASE_URL at the primary")


def require_schema(conn: Connection, schema: str) -> None:
    """Raises Problem, with the remedy, unless a worker can run on this connection."""
    require_primary(conn)
    [(tables, allowed, hidden)] = read(conn, prepared(conn, render("worker/access.sql", schema)))
    if not tables:
        raise Problem(f'schema "{schema}" is not installed in this database. Run `unstale install`')
    if not allowed:
        role = identifier(conn.info.user)
        raise Problem(
            f'role {role} may not use schema "{schema}". As its owner, run: grant usage on schema {schema} to'
            f" {role}; grant select, insert, update, delete on all tables in schema {schema} to {role}"
        )
    if tables < TABLES or hidden:
        raise Problem(f"{damage(conn, schema)}. Run `unstale install`")
    [(applied,)] = read(conn, prepared(conn, render("worker/version.sql", schema)))
    if applied < LATEST:
        raise Problem(f'schema "{schema}" is at migration {applied} of {LATEST}. Run `unstale install`')
    if applied > LATEST:
        raise Problem(
            f'schema "{schema}" is at migration {applied}, and this unstale knows only {LATEST}. Upgrade it'
        )


def damage(conn: Connection, schema: str, *, minor: bool = False) -> str | None:
    """The first fault in our schema. Without `minor`, only one that stops the worker or loses changes."""
    found = read(conn, prepared(conn, render("worker/damage.sql", schema)))
    return next((problem for stops, problem, _ in found if stops or minor), None)


def unlogged_write(conn: Connection, schema: str) -> str | None:
    """Names an open transaction that wrote while the log was damaged, if there is one.

    Its changes were not logged, so the damage counts until it ends, even after a repair.
    """
    for (writer,) in read(conn, prepared(conn, render("worker/unlogged.sql", schema))):
        return f"{writer} wrote while {schema}.log was out of order, and must first commit or be ended"
    return None


def try_logging(conn: Connection, schema: str) -> None:
    """Raises Problem unless a change would be logged now. It writes a row, which no one ever sees."""
    require_schema(conn, schema)
    if problem := damage(conn, schema):
        raise Problem(f"changes may be lost: {problem}. Run `unstale install`")
    # Minor damage can keep a worker from restoring its row, which a crash removes.
    [(rows,)] = read(conn, f"select count(*) from {identifier(schema)}.worker")
    if rows != 1 and (problem := damage(conn, schema, minor=True)):
        raise Problem(f"{schema}.worker has lost its row, and {problem}. Run `unstale install`")
    try:
        read(conn, render("worker/try_logging.sql", schema))
    except psycopg.Error as error:
        if conn.closed:
            raise
        raise Problem(f"a write to {schema}.log fails: {error.diag.message_primary}") from None


def identity(conn: Connection, schema: str) -> str:
    """A text that changes whenever the log may have missed something, or data may have gone backwards.

    That is after a crash, a failover, a restore of any kind, or tampering with the log. A clean restart
    changes it too, since it cannot be told from starting a cold copy of the data.
    """
    query = prepared(conn, render("worker/identity.sql", schema))
    [(found,)] = read(conn, render("worker/canary.sql", schema) + query)
    return str(found)


def backup_roles(conn: Connection, schema: str, tables: Iterable[str]) -> dict[str, bool]:
    """The roles whose pg_dump would fail on our schema alone, and whether each is read-only."""
    return dict(read(conn, render("install/backup_roles.sql", schema, names=array(tables))))
