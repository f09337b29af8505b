"""Capture with no worker: the test installs the triggers and drains the log itself."""

import secrets
import subprocess

from unstale import capture
from unstale.compiler.watch import Watch
from unstale.demo.servers import postgres_folder

SCHEMA = "unstale"
POSTS = "public.posts"
POSTS_TABLE = "create table posts (id int, slug text, title text, views int default 0)"
PARTITIONED = """
    create table events (id int, year int, name text) partition by list (year);
    create table recent partition of events for values in (2024, 2025) partition by list (year);
    create table y2024 partition of recent for values in (2024);
    create table y2025 partition of recent for values in (2025);
"""


def watch(table=POSTS, watched=("title",), captured=("id",), ignored=()):
    return Watch(
        table, None if watched is None else frozenset(watched), frozenset(captured), frozenset(ignored)
    )


def by_table(*watches):
    return {watch.table: watch for watch in watches}


def install(conn, *watches):
    return capture.install(conn, SCHEMA, by_table(*watches))


def inspect(conn, *relations):
    return capture.inspect(conn, SCHEMA, relations)


def batches(conn, installed=None):
    with conn.transaction():
        conn.execute("set transaction isolation level repeatable read")
        return list(capture.drain(conn, SCHEMA, installed or inspect(conn)))


def drained(conn, installed=None):
    changes = {}
    for batch in batches(conn, installed):
        for table, found in batch.changes.items():
            so_far = changes.get(table, [])
            changes[table] = None if found is None or so_far is None else so_far + found
    return changes


def one(conn, query, *params):
    return conn.execute(query, params or None).fetchone()[0]


def new_role(conn):
    """Roles outlive a test's database, so each has a name of its own."""
    name = f"role_{secrets.token_hex(4)}"
    conn.execute(f"create role {name} login")
    return name


def each_table(action, schemas=(SCHEMA,)):
    """A statement that runs `action` with each table's name in place of the @."""
    return f"""do $$ declare name text; begin
        for name in select schemaname || '.' || tablename from pg_tables
                    where schemaname = any (array{list(schemas)}) loop
          execute replace('{action}', '@', name);
        end loop; end $$"""


def client(program, *arguments, script=None):
    command = [postgres_folder() / program, *arguments]
    return subprocess.run(command, input=script, capture_output=True, encoding="utf-8")


def psql(url, script):
    return client("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-d", url, "-f", "-", script=script)
