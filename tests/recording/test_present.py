"""A page that compares a row's time with the present, in Python, changes with no commit."""

import asyncio
import json
import logging
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from time import time_ns
from types import SimpleNamespace

import asyncpg
import jinja2
import psycopg2
import pytest
from django.utils import timezone

from tests.recording.conftest import MAP
from tests.recording.reading import recorded

WEEK = timedelta(days=7)
PAST = "select timestamptz '2001-01-01'"
COMPARISONS = {
    "now": lambda then: datetime.now(UTC) > then + WEEK,
    "now, with no zone": lambda then: datetime.now() > then.replace(tzinfo=None) + WEEK,
    "utcnow": lambda then: datetime.utcnow() > then.replace(tzinfo=None) + WEEK,
    "datetime.today": lambda then: datetime.today() > then.replace(tzinfo=None) + WEEK,
    "time": lambda then: time.time() - then.timestamp() > 3600,
    "time_ns, imported by name": lambda then: time_ns() / 1e9 - then.timestamp() > 3600,
    "in a helper": lambda then: jinja2.Template("{{ now() - then }}").render(now=utc_now, then=then),
}
needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="Python does not report its calls")


def utc_now():
    return datetime.now(UTC)


@pytest.fixture(autouse=True)
def django_now(monkeypatch):
    """`timezone.now()` is seen on every version of Python. It needs just this one setting."""
    monkeypatch.setattr(timezone, "settings", SimpleNamespace(USE_TZ=True))


@needs_monitoring
@pytest.mark.filterwarnings("ignore:.*utcnow:DeprecationWarning")
@pytest.mark.parametrize("compare", COMPARISONS.values(), ids=COMPARISONS)
def test_the_present_beside_a_rows_time_gives_the_short_life(conn, compare):
    log = recorded(lambda: compare(conn.execute(PAST).fetchone()[0]))[1]
    assert (list(log.doubts), log.refusals) == (["clock"], {})


@pytest.mark.parametrize(
    "value", ["time '9:00'", "timetz '9:00+01'", "array[time '9:00']", "date '1980-01-01'"]
)
def test_any_kind_of_time_counts_under_each_driver(database_url, conn, value):
    async def through_asyncpg():
        own = await asyncpg.connect(database_url)
        await own.fetch(f"select {value}")
        await own.close()

    def through_psycopg2():
        with closing(psycopg2.connect(database_url)) as own, own.cursor() as cursor:
            cursor.execute(f"select {value}")
            cursor.fetchall()

    for read in (
        lambda: conn.execute(f"select {value}").fetchall(),
        through_psycopg2,
        lambda: asyncio.run(through_asyncpg()),
    ):
        assert list(recorded(lambda read=read: (timezone.now(), read()))[1].doubts) == ["clock"]


@needs_monitoring
def test_todays_date_beside_a_rows_time_ends_the_page_at_midnight(conn):
    log = recorded(lambda: (conn.execute(PAST).fetchall(), date.today()))[1]
    assert log.doubts == {}
    assert log.began < log.expires == log.midnight


def test_the_present_costs_nothing_with_no_time_from_a_row(conn):
    def render():
        conn.execute("select 'text', null::timestamptz").fetchall()
        return timezone.now(), date.today(), time.time()

    log = recorded(render)[1]
    assert (log.doubts, log.expires) == ({}, None)


def test_the_present_costs_nothing_in_the_sites_own_log_handler(conn):
    class Handler(logging.Handler):
        def emit(self, record):
            record.stamp = timezone.now(), time.time()

    logger = logging.Logger("site")
    logger.addHandler(Handler())
    assert recorded(lambda: (conn.execute(PAST).fetchall(), logger.error("seen")))[1].doubts == {}


def test_a_page_keeps_its_life_if_the_present_only_goes_into_its_query(record):
    site = record(map_text='routes."/accepted/{rest:path}" = { record = true, accept = ["now"] }' + MAP)

    def view(name):
        sql = "select published_at from posts where published_at <= %s"
        (then,), *_ = site.execute(sql, [timezone.now()])
        return name == "compared" and timezone.now() > then + WEEK

    site.view = view
    site.warm("/sent", "/compared", "/accepted/compared")
    assert site.seconds_left("/compared") <= 30 < site.seconds_left("/sent")
    assert site.seconds_left("/accepted/compared") > 30
    explained = site.explain("/compared")
    assert explained["short_lived"] == "clock"
    assert f"{__name__}, line" in explained["meaning"]


def test_djangos_filters_count_and_its_year_and_cookies_do_not(database_url, pytestconfig):
    command = [sys.executable, "-m", "tests.recording.django_present", database_url]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True)
    short, whole = json.loads(done.stdout)
    assert short == {name: ["clock"] for name in short}
    assert whole == {name: [] for name in whole}


@needs_monitoring
def test_only_the_reading_that_went_into_a_query_is_free(conn):
    def render(*, keeps_one):
        kept = datetime.now(UTC) if keeps_one else None
        conn.execute("select pg_sleep(0.001)")
        sent = datetime.now()
        for _ in range(2):
            conn.execute(f"{PAST} where %s > '2001-01-01'", [sent]).fetchall()
        return kept

    assert recorded(lambda: render(keeps_one=False))[1].doubts == {}
    assert list(recorded(lambda: render(keeps_one=True))[1].doubts) == ["clock"]


def test_djangos_times_are_as_they_were():
    recorded(lambda: None)
    made = timezone.now(), timezone.datetime(2001, 1, 1), timezone.datetime.strptime("2001", "%Y")
    assert {type(value) for value in made} == {datetime}
    assert isinstance(made[0], timezone.datetime)
    assert not isinstance(date.today(), timezone.datetime)
