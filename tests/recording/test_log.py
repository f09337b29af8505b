"""The render log is plain JSON, and a hook that fails costs only the page's place in the cache."""

import enum
import uuid
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

import asyncpg
import msgspec
import pytest

from unstale.recording.log import RenderLog
from unstale.recording.python.recorder import Recorder, recording_to, running
from unstale.recording.python.wrapping import around, before


def test_a_log_survives_json(site, conn):
    values = [
        1,
        True,
        "a",
        Decimal("1.5"),
        uuid.UUID(int=1),
        date(2001, 2, 3),
        datetime(2001, 2, 3),
        [2],
        b"x",
    ]
    values.append(enum.StrEnum("Colour", "red").red)
    logs = []

    def view(_):
        logs.append(running().log)
        conn.execute(f"select title, {', '.join(['%s'] * len(values))} from posts", values)

    site.view = view
    site.outcome("/page")
    log = logs[-1]
    assert log.connections
    assert log.queries[0].arguments[3:] == [
        *("1.5", str(uuid.UUID(int=1)), "2001-02-03", {"time": "2001-02-03T00:00:00"}, [2], None, None)
    ]
    assert msgspec.json.decode(msgspec.json.encode(log), type=RenderLog) == log


def fails_first(*_):
    raise AttributeError("renamed")


def fails_last(_recorder, original, *args):
    try:
        original(*args)
    finally:
        raise AttributeError("renamed")


@pytest.mark.parametrize(
    ("wrap", "hook"), [(before, fails_first), (around, fails_first), (around, fails_last)]
)
def test_the_call_under_a_failing_hook_runs_once_and_ends_as_it_would_have(wrap, hook):
    calls = []
    library = SimpleNamespace(divide=lambda by: calls.append(by) or 6 // by)
    wrap(library, "divide", hook)
    with recording_to(recorder := Recorder(keeps_values=True)):
        assert library.divide(2) == 3
        with pytest.raises(ZeroDivisionError):
            library.divide(0)
    assert calls == [2, 0]
    assert "AttributeError" in str(recorder.log.refusals)


def test_an_error_of_the_librarys_own_is_no_failure_of_the_hook():
    library = SimpleNamespace(divide=lambda by: 6 // by)
    around(library, "divide", lambda _recorder, original, by: original(by))
    with recording_to(recorder := Recorder(keeps_values=True)), pytest.raises(ZeroDivisionError):
        library.divide(0)
    assert not recorder.log.refusals


def test_a_private_name_that_has_gone_is_no_error_in_the_site(site):
    async def view(_):
        conn = await asyncpg.connect(site.database_url)
        try:
            statement = await conn.prepare("select title from posts where id = 1")
            del statement._query
            return await statement.fetchval()
        finally:
            await conn.close()

    site.view = view
    assert site.outcome("/page") == "hook-failed"
    assert site.get("/page").text == "'One'"
