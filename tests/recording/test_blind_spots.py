"""What recording cannot follow is not stored, or not for long, and `explain` says why."""

import time
from datetime import UTC, date, datetime, timedelta

import psycopg
import pytest
import sqlalchemy
from psycopg.types.range import Range
from sqlalchemy.orm import DeclarativeBase, Session

from tests.topologies import standby_of
from unstale.recording.clock import is_from_clock
from unstale.recording.python.values import as_json

TITLES = "select title from posts"


def test_sql_that_cannot_be_followed_is_not_stored(site, conn):
    site.execute("create table untriggered (a int); create procedure noop() language sql as ''")

    def copy():
        with conn.cursor().copy("copy posts to stdout") as rows:
            return len(list(rows))

    for number, read in enumerate(
        (
            lambda: conn.execute("select * from untriggered"),
            lambda: conn.execute("select random()"),
            lambda: conn.execute("select relname from pg_class"),
            lambda: conn.execute("call noop()"),
            lambda: conn.execute("with gone as (delete from authors where false returning id) table gone"),
            lambda: [conn.execute(f"select title as t{n} from posts") for n in range(400)],
            copy,
        )
    ):
        site.view = lambda _, read=read: (site.execute(TITLES), read())
        assert site.outcome(f"/{number}") == "untracked-sql", number
    assert "public.untriggered has no trigger" in site.explain("/0")["meaning"]

    site.install()
    site.sync()
    site.view = lambda _: site.execute("select * from untriggered")
    site.warm("/installed")


def test_a_render_with_no_sql_is_not_stored(site):
    site.view = lambda _: site.execute("select 1")
    assert site.outcome("/page") == "no-sql"


def test_an_unhooked_driver_is_noticed(site):
    sqlite = sqlalchemy.create_engine("sqlite://")
    site.view = lambda _: (site.execute(TITLES), sqlite.connect().exec_driver_sql("select 2"))
    assert site.outcome("/sqlite") == "unhooked-driver"


@pytest.mark.parametrize(
    "first", ["set transaction isolation level repeatable read", "set local schema 'public'"]
)
def test_a_batch_that_changes_what_it_sees_runs_as_written_and_is_not_stored(site, first):
    def view(_):
        with psycopg.connect(site.database_url) as own:
            own.execute(f"{first}; {TITLES}")

    site.view = view
    assert site.outcome("/page") == "untracked-sql"


def test_another_database_or_search_path_is_noticed(site, conn, postgres):
    site.execute("create schema tenant; create table tenant.posts as table posts")

    def elsewhere(_):
        with psycopg.connect(postgres.url()) as other:
            other.execute("select 2")

    def tenant(_):
        with conn.transaction():
            conn.execute(TITLES)
            conn.execute("set local search_path = tenant")
            conn.execute(TITLES)

    site.view = elsewhere
    assert site.outcome("/elsewhere") == "other-database"
    site.view = tenant
    assert site.outcome("/tenant") == "search-path"


def test_a_snapshot_from_before_the_render_is_not_stored(site, conn):
    site.view = lambda _: conn.execute(TITLES).fetchall()
    for level, outcome in (("repeatable read", "old-snapshot"), ("read committed", "stored")):
        conn.execute(f"begin isolation level {level}; {TITLES}")
        assert site.outcome(f"/{outcome}") == outcome
        conn.execute("commit")


@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.LegacyAPIWarning")
def test_a_session_that_holds_old_objects_is_not_stored(site):
    engine = sqlalchemy.create_engine(site.database_url.replace(":", "+psycopg:", 1))

    class Base(DeclarativeBase):
        pass

    class Post(Base):
        __table__ = sqlalchemy.Table("posts", Base.metadata, autoload_with=engine)

    with Session(engine) as session:
        held = session.get(Post, 1)
        site.view = lambda _: (session.get(Post, 1) is held, site.execute(TITLES))
        assert site.outcome("/held") == "old-session"
        site.view = lambda _: (session.query(Post).get(1) is held, site.execute(TITLES))
        assert site.outcome("/legacy") == "old-session"
        site.view = lambda _: (session.get(Post, 1).title, session.commit())
        session.commit()
        site.warm("/expired")
    engine.dispose()


def test_a_time_from_the_clock_shortens_the_life_of_the_page(site):
    moments = {
        "now": lambda: datetime.now(UTC) - timedelta(days=7),
        "fixed": lambda: datetime(2005, 1, 1, tzinfo=UTC),
    }
    site.view = lambda name: site.execute(f"{TITLES} where published_at <= %s", [moments[name]()])
    site.warm("/fixed", "/now")
    assert site.seconds_left("/now") <= 30 < site.seconds_left("/fixed")
    assert site.explain("/now")["short_lived"] == "clock"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda: datetime.now(UTC).replace(microsecond=1) - timedelta(days=30), True),
        (lambda: datetime.now(UTC) - timedelta(days=30, seconds=400), False),
        (lambda: datetime.now().isoformat(), True),
        (lambda: (1, datetime.now()), True),
        (date.today, False),  # its page ends at midnight instead
        (lambda: datetime.now().timestamp(), True),
        (lambda: datetime.now().time(), True),
        (lambda: Range(None, datetime.now()), True),
        (lambda: Range(date(2005, 1, 1), None), False),
        (lambda: "tomorrow 10:00", True),
        (lambda: "now-playing", False),
        (lambda: date.min, False),
        (lambda: "2020-99-99", False),
        (lambda: 10**400, False),
    ],
)
def test_times_that_move_with_the_clock_are_told_from_others(value, expected):
    assert is_from_clock(as_json(value()), time.time() - 60, time.time()) == expected


def test_a_replica_that_the_worker_does_not_wait_for_is_noticed(site, postgres):
    with standby_of(postgres) as standby:
        url = standby.url(site.database_url.rpartition("/")[2])

        def view(_):
            with psycopg.connect(url) as replica:
                return replica.execute(TITLES).fetchall()

        site.view = view
        assert site.outcome("/page") == "replica"
