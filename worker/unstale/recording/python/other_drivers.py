"""Databases that the worker cannot watch."""

from collections.abc import Callable
from functools import cache

from unstale.reasons import Reason
from unstale.recording.python.recorder import Recorder


def check_driver(recorder: Recorder, conn: object) -> None:
    """Takes the connection on which an ORM is about to run a statement."""
    kind = conn.__class__  # a tracer's proxy, such as Datadog's, answers with the class behind it
    if {"psycopg", "psycopg2", "asyncpg"}.isdisjoint(packages := _packages(kind.__mro__)):
        recorder.refuse(Reason.UNHOOKED_DRIVER, packages[0])


def is_postgres(recorder: Recorder, version: int, setting: Callable[[str], object]) -> bool:
    """Whether the server is Postgres. If it is not, the page is not stored.

    Redshift and CockroachDB speak the same protocol. Our probe would fail there, and abort the transaction.
    """
    if not (found := version >= 10 and not setting("crdb_version")):
        recorder.refuse(Reason.OTHER_DATABASE, "it is another kind of server")
    return found


@cache
def _packages(kinds: tuple[type, ...]) -> list[str]:
    return [kind.__module__.partition(".")[0] for kind in kinds]
