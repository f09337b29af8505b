"""The present, sent as a value, is tracked as now() is. Other times are never taken for it at a cost."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
import pytest
from sqlalchemy import DateTime, column, create_engine, select, table
from sqlalchemy.ext.asyncio import create_async_engine

from tests.recording.reading import recorded
from unstale.config import load_map
from unstale.recording.clock import present_as_sql
from unstale.recording.shapes import read_shapes

# With `unseen`, a page has its whole life at once, so no new render can hide a time that was missed.
MAP = """
routes."/checked/{rest:path}".record = true
routes."/{rest:path}" = { record = true, accept = ["unseen"] }
"""
EVENTS = """
create table events (id serial primary key, title text, at timestamptz, local timestamp);
create index on events (at); create index on events (local);
"""
ADD = "insert into events (title, at, local) select %s, t, t at time zone %s from (select now() + %s t) x"


@pytest.fixture
def site(record):
    return record(map_text=MAP, schema=EVENTS)


@contextmanager
def local_zone(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", name)
        time.tzset()
        try:
            yield
        finally:
            patch.undo()
            time.tzset()


@pytest.mark.parametrize(
    ("driver", "zone", "name", "now"),
    [
        ("psycopg", "UTC", "at", lambda: datetime.now(UTC)),
        ("asyncpg", "UTC", "at", lambda: datetime.now(ZoneInfo("Asia/Kathmandu"))),
        ("asyncpg", "UTC", "local", datetime.now),
        ("psycopg2", "America/Lima", "local", datetime.now),
    ],
)
def test_a_list_is_dropped_on_time_and_keeps_its_window_and_its_life(site, driver, zone, name, now):
    events = table("events", column("title"), column(name, DateTime(timezone=name == "at")))
    url = site.database_url.replace("postgresql:", f"postgresql+{driver}:")
    engine = (create_async_engine if driver == "asyncpg" else create_engine)(url)

    def latest():
        return select(events.c.title).where(events.c[name] <= now()).order_by(events.c[name].desc()).limit(2)

    def blocking(_):
        with engine.connect() as conn:
            return conn.scalars(latest()).all()

    async def awaited(_):
        async with engine.connect() as conn:
            return (await conn.scalars(latest())).all()

    site.view = awaited if driver == "asyncpg" else blocking
    for minutes in range(1, 13):
        site.execute(ADD, [f"Past {minutes}", zone, timedelta(minutes=-minutes)])
    site.sync()
    with local_zone(zone):
        site.warm("/list", "/checked/list")
        assert site.seconds_left("/checked/list") > 3600
        site.write("update events set title = 'Below the window' where title = 'Past 12'")
        site.write(ADD, ["Tomorrow", zone, timedelta(days=1)])
        assert site.cached("/list")

        site.write(ADD, ["Soon", zone, timedelta(seconds=2)])
        site.warm("/list")
        site.write("select pg_sleep_until(at) from events where title = 'Soon'")
        assert site.get("/list").text == "['Soon', 'Past 1']"
    site.run(engine.dispose()) if driver == "asyncpg" else engine.dispose()


def test_a_use_of_the_present_that_no_rule_follows_is_kept_briefly(site):
    site.view = lambda _: site.execute("select %s - published_at > '1 day' from posts", [datetime.now(UTC)])
    site.warm("/checked/age")
    assert site.seconds_left("/checked/age") <= 30
    assert site.explain("/checked/age")["short_lived"] == "clock"


@pytest.mark.parametrize("comparison", ["at < %s order by at desc", "at >= %s order by at", "at = %s"])
@pytest.mark.parametrize("during_the_render", [False, True])
def test_a_stored_time_near_the_present_leaves_no_page_stale(site, comparison, during_the_render):
    sql = f"select title from events where {comparison} limit 2"
    site.write(
        "insert into events (title, at) select 'Old', now() - n * interval '1 h' from (values (1), (2)) v(n)"
    )
    stored = [datetime.now(UTC)]

    def view(_):
        if during_the_render:  # as if each render met a row that was due just then
            stored[0] = datetime.now(UTC)
        return site.execute(sql, stored)

    site.view = view
    for offset in (-0.001, 0, 0.001, 60):
        for write in (
            "insert into events (title, at) values (%s, %s)",
            "update events set title = %s where at = %s",
        ):
            site.warm("/page")
            [moment] = stored
            shown = site.execute(sql, [moment])
            site.write(write, [f"{write[:6]} {offset}", moment + timedelta(seconds=offset)])
            assert not site.cached("/page") or site.execute(sql, [moment]) == shown, (offset, write)


def test_a_site_whose_clock_is_not_the_databases_keeps_the_value(conn, tmp_path):
    (path := tmp_path / "map.toml").write_text(MAP)
    route = load_map(path).routes[0]
    _, log = recorded(lambda: conn.execute('select 1 as ":p1" where now() > %s', [datetime.now(UTC)]))
    read = read_shapes(log, route)
    assert ([shape.sql for shape in read.runs], read.from_clock) == (
        ['select 1 as ":p1" where now() > now()'],
        False,
    )
    for skew in (-0.5, 0.5):
        log.connections[0] = msgspec.structs.replace(log.connections[0], skew=skew)
        read = read_shapes(log, route)
        assert read.from_clock
        assert not any(shape.clock for shape in read.runs)


BEGAN = datetime(2030, 3, 30, 12, tzinfo=UTC).timestamp()  # Europe's summer time begins the next night


@pytest.mark.parametrize(
    ("zone", "ttl", "value", "sql"),
    [
        ("UTC", 60, "2030-03-30T12:00:00.5+00:00", "now()"),
        ("UTC", 60, "2030-03-30T14:00:00.5+02:00", "now()"),
        ("UTC", 60, "2030-03-30T11:59:59.99+00:00", None),
        ("UTC", 60, "2030-03-30T12:00:01.01+00:00", None),
        ("UTC", 60, "2030-03-30T12:00:00.5", "timezone('utc', now())"),
        ("UTC", 60, "2030-03-30T13:00:00.5", None),
        ("UTC", 60, "12:00:00.5", None),
        ("UTC", 60, "0001-01-01T00:00:00", None),
        ("Europe/Paris", 60, "2030-03-30T12:00:00.5", "timezone('utc', now())"),
        ("Europe/Paris", 60, "2030-03-30T13:00:00.5", "(timezone('utc', now()) + interval '3600 seconds')"),
        ("Europe/Paris", 86400, "2030-03-30T13:00:00.5", "cast(now() as timestamp)"),
        ("Europe/London", 365 * 86400, "2030-03-30T12:00:00.5", "cast(now() as timestamp)"),
    ],
)
def test_only_a_time_within_the_render_is_the_present(zone, ttl, value, sql):
    with local_zone(zone):
        assert present_as_sql({"p1": {"time": value}}, BEGAN, BEGAN + 1, ttl).get("p1") == sql
