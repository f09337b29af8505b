"""Installing and uninstalling, as steps that we run or print.

A step is one DO statement. It looks at the database that it runs in and does only what is missing, so a
script made from one database works on another, and a second run locks nothing.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent

import psycopg
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random

from unstale.capture.installed import inspect
from unstale.capture.schema import LATEST, MIGRATIONS, lock_key, require_primary
from unstale.capture.trigger import function_name, plan
from unstale.capture.trigger_code import watch_sql
from unstale.compiler.watch import Watch
from unstale.errors import Problem
from unstale.postgres.connection import Connection, read
from unstale.postgres.quoting import array, dollar_quoted, literal
from unstale.postgres.templates import render

ATTEMPTS = 8
BUSY = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)

# Called with each line of the report as soon as its step is done, since a later step may fail.
Tell = Callable[[str], object] | None

HEADER = """\
-- Made by `unstale {command} --sql`. It is safe to run again.
-- Run it with `psql -v ON_ERROR_STOP=1 -f FILE`, or one step at a time. Do not wrap it in a transaction:
-- holding several tables at once can deadlock the application."""


@dataclass(frozen=True)
class Step:
    table: str  # what it locks
    block: str  # PL/pgSQL

    @property
    def statement(self) -> str:
        return f"do {dollar_quoted(self.block, 'step')};"


@dataclass(frozen=True)
class Steps:
    schema: str
    attempts: int  # a script retries by itself; when we run the steps, tenacity does

    def transaction(self, work: str) -> str:
        return render(
            "install/transaction.sql",
            self.schema,
            work=work,
            attempts=self.attempts,
            install_lock=lock_key(self.schema, "install"),
        )

    def step(self, table: str, work: str) -> Step:
        return Step(table, f"begin\n{self.transaction(work)}\nend")

    def migrate(self) -> Step:
        """Applies the migrations that are missing, and repairs what has happened to the schema since."""
        sources = {n: render(f"migrations/{name}.sql", self.schema) for n, name in MIGRATIONS.items()}
        migrations = (
            render("install/migration.sql", number=n, name=literal(name), source=indent(sources[n], "  "))
            for n, name in MIGRATIONS.items()
        )
        work = render(
            "install/migrate.sql",
            self.schema,
            latest=LATEST,
            version=render("worker/version.sql", self.schema),
            migrations=indent("\n".join(migrations), "  "),
            last_migration=literal(f"do {dollar_quoted(f'begin {sources[LATEST]} end', 'again')}"),
            ledger=", ".join(f"({n}, {literal(name)})" for n, name in MIGRATIONS.items()),
            damage=render("worker/damage.sql", self.schema),
        )
        return self.step(f"{self.schema}.log", work)

    def watch(self, conn: Connection, watches: Mapping[str, Watch]) -> Iterator[Step]:
        relations = inspect(conn, self.schema, watches).seen
        for table, watch in sorted(watches.items()):
            if not relations[table].kind:
                raise Problem(f"table {table} does not exist")
            if re.fullmatch(r"unstale(_\w+)?\.log", table):
                raise Problem(f"{table} is a change log: a trigger on it would fire itself without end")
            if relations[table].kind == "m":  # a materialized view: its fingerprint shows each refresh
                continue
            if relations[table].kind not in ("r", "p"):
                raise Problem(f"{table} is not an ordinary table, so no trigger can see its changes")
            trigger = plan(watch, relations[table].columns, partitioned=relations[table].kind == "p")
            yield self.step(table, watch_sql(self.schema, trigger))

    def unwatch(self, table: str, unwanted: str) -> Step:
        drop = render("install/drop_function.sql", self.schema)
        transaction = indent(self.transaction(indent(drop, " " * 4)), " " * 4)
        return Step(
            table,
            render(
                "install/unwatch.sql",
                self.schema,
                functions=render("install/functions.sql", self.schema),
                unwanted=unwanted,
                transaction=transaction,
            ),
        )

    def unwatch_others(self, kept: Iterable[str]) -> Step:
        functions = sorted(function_name(self.schema, table) for table in kept)
        return self.unwatch("", f"proname <> all ({array(functions)})")

    def unwatch_each_other(self, conn: Connection, kept: Iterable[str]) -> Iterator[Step]:
        """Like `unwatch_others`, but with a step for each table, so that a failure can name it."""
        functions = {function_name(self.schema, table) for table in kept}
        for function, table in read(conn, render("install/functions.sql", self.schema)):
            if function not in functions:
                yield self.unwatch(table, f"proname = {literal(function)}")

    def drop_schema(self) -> Step:
        return self.step(f"{self.schema}.log", render("install/drop_schema.sql", self.schema))


def install(conn: Connection, schema: str, watches: Mapping[str, Watch], tell: Tell = None) -> list[str]:
    """Brings the schema and the triggers in line with `watches`, and returns what it did."""
    require_primary(conn)
    steps = Steps(schema, attempts=1)
    planned = [steps.migrate(), *steps.watch(conn, watches), *steps.unwatch_each_other(conn, watches)]
    return run(conn, planned, tell)


def uninstall(conn: Connection, schema: str, tell: Tell = None) -> list[str]:
    require_primary(conn)
    steps = Steps(schema, attempts=1)
    return run(conn, [*steps.unwatch_each_other(conn, ()), steps.drop_schema()], tell)


def install_sql(conn: Connection, schema: str, watches: Mapping[str, Watch]) -> str:
    """`conn` is only asked for the tables' columns."""
    steps = Steps(schema, ATTEMPTS)
    return script("install", [steps.migrate(), *steps.watch(conn, watches), steps.unwatch_others(watches)])


def uninstall_sql(schema: str) -> str:
    steps = Steps(schema, ATTEMPTS)
    return script("uninstall", [steps.unwatch_others(()), steps.drop_schema()])


def script(command: str, steps: list[Step]) -> str:
    return "\n\n-- step\n".join([HEADER.format(command=command), *(step.statement for step in steps)]) + "\n"


def run(conn: Connection, steps: list[Step], tell: Tell) -> list[str]:
    done = []
    for step in steps:
        for line in run_patiently(conn, step):
            done.append(line)
            if tell:
                tell(line)
    return done


def run_patiently(conn: Connection, step: Step) -> list[str]:
    retrying = Retrying(
        retry=retry_if_exception_type(BUSY),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_random(0.1, 0.4),
        reraise=True,
    )
    try:
        return retrying(run_once, conn, step)
    except BUSY:
        holders = [row[0] for row in read(conn, render("install/blockers.sql", table=literal(step.table)))]
        raise Problem(
            f"could not lock {step.table}: it is in use by {'; '.join(holders) or 'other sessions'}."
            " Run this again when that has finished"
        ) from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise Problem(
            f"{error.diag.message_primary}. The installer's role must own the watched tables,"
            " and own our schema or be allowed to create it"
        ) from None
    except psycopg.errors.DependentObjectsStillExist as error:
        raise Problem(f"{error.diag.message_primary}: {error.diag.message_detail}") from None
    except psycopg.errors.RaiseException as error:
        raise Problem(error.diag.message_primary) from None


def run_once(conn: Connection, step: Step) -> list[str]:
    done: list[str] = []

    def note(notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "INFO" and notice.message_primary:
            done.append(notice.message_primary)

    conn.add_notice_handler(note)
    try:
        # In READ COMMITTED, so that after waiting for another installer a step sees what that one did.
        read(conn, f"{step.statement} select")
    finally:
        conn.remove_notice_handler(note)
    return done
