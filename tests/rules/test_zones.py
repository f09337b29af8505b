"""The site's sessions may use any time zone, and the worker is not told which."""

from datetime import UTC, datetime, timedelta

import pytest

from unstale.compiler import compile_query
from unstale.compiler.clock import SINCE

ZONES = ["UTC", "Pacific/Kiritimati", "Etc/GMT+12", "Asia/Kathmandu", "America/New_York"]
# Summer time begins in New York on the 10th, and a month ends that is longer than the one before.
SCHEMA = """
create table events as
  select at, at at time zone 'utc' as local, (at at time zone 'utc')::date as day, interval '1 month' as lasts
  from generate_series(timestamptz '2024-02-26 00:03:20Z', '2024-04-03Z', '197 min') at"""


@pytest.mark.parametrize(
    "test",
    [
        "local <= now()",
        "local > localtimestamp - interval '90 minutes'",
        "day >= current_date",
        "at::date = current_date - 1",
        "at >= date_trunc('day', now())",
        "date_trunc('month', at) = date_trunc('month', now())",
        "at > now() - interval '2 days'",
        "at > now() - interval '1 month'",
        "at + lasts > now()",
        "at < now() at time zone 'utc'",
    ],
)
def test_a_row_is_due_in_the_very_tick_in_which_it_turns_in_any_zone(shared, test):
    [rule] = compile_query(shared, f"select from events where {test}").rules
    spelled = test.replace("localtimestamp", "now()::timestamp").replace("current_date", "now()::date")
    then, now = (spelled.replace("now()", moment) for moment in ("t", "(t + interval '4 min')"))
    turns = set()
    with shared.transaction(force_rollback=True):
        for zone in ZONES:
            shared.execute(f"set local timezone = '{zone}'; set local jit = off")
            for start in (datetime(2024, 3, 10, 0, 1, tzinfo=UTC), datetime(2024, 3, 31, 9, 1, tzinfo=UTC)):
                turns.update(
                    shared.execute(
                        f"""select t, at from events, generate_series(%s, %s, interval '4 min') t
                            where ({then}) <> ({now})""",
                        [start, start + timedelta(hours=28)],
                    )
                )
        assert turns
        shared.execute("set local timezone = 'UTC'")
        due = rule.due.replace("%", "%%").replace(SINCE, "%(t)s").replace("now()", "%(now)s")
        due = due.replace(" t0 where ", " t0 where at = %(at)s and (", 1) + ")"
        for t, at in turns:
            assert shared.execute(due, {"t": t, "now": t + timedelta(minutes=4), "at": at}).rowcount, (t, at)


@pytest.mark.parametrize(
    "test",
    [
        "at <= now()",
        "at > now() - interval '36 hours'",
        "local <= now() at time zone 'utc'",
        "local > now() at time zone 'utc' - interval '1 month'",
        "day = (now() at time zone 'Europe/Paris')::date",
        "at > '2024-03-01 00:00+01' and local > '2024-03-01' and day < local",
    ],
)
def test_what_names_its_zone_or_needs_none_stays_exact(shared, test):
    [rule] = compile_query(shared, f"select at from events where {test} order by at limit 3").rules
    assert (rule.notes.widened, rule.notes.top) == ((), 3)


@pytest.mark.parametrize(
    "test",
    [
        "at < '2024-03-02'",
        "at in ('2024-03-02 05:00')",
        "at::date = '2024-03-01'",
        "at < local",
        "at < '2024-03-02 00:00Z'::timestamp",
        "at < coalesce('2024-03-02', '')::timestamptz",
        "at::text like '2024-03-01%'",
        "date_trunc('day', at) < timestamptz '2024-03-02 00:00Z'",
        "exists (select from days where events.at::date = days.day and days.day < '2024-03-02')",
    ],
)
def test_a_row_that_passes_only_in_another_zone_drops_the_page(conn, track, test):
    conn.execute("create table events (at timestamptz, local timestamp); set timezone = 'UTC'")
    conn.execute("create table days as select date '2024-03-01' as day")
    page = track(f"select at from events where {test}")
    at = "2024-03-02 10:00Z" if " in " in test else "2024-03-02 03:00Z"
    assert page.drops(f"insert into events values ('{at}', '2024-03-02 01:00')")


def test_a_list_by_a_plain_timestamp_keeps_a_window_that_is_right_in_any_zone(conn, track):
    conn.execute("""
        set timezone = 'UTC';
        create table news as select n as id, '' as title, localtimestamp - n * interval '1 hour' as at
        from unnest(array[1, 30, 60]) n""")
    page = track("select title from news where at <= now() order by at desc limit 1")
    assert page.drops("update news set title = 'x' where id = 30")  # the latest, west of Greenwich
    assert not page.drops("update news set title = 'x' where id = 60")


def test_a_plain_timestamp_is_due_on_time_and_not_at_every_tick(conn, track):
    conn.execute("create table news (id int, at timestamp); set timezone = 'Asia/Tokyo'")
    page = track("select from news where id = :id and at <= now()")
    with conn.transaction():
        conn.execute("""insert into news select n, now() at time zone 'utc' - n * interval '1 min'
                        from unnest(array[0, 7, 900]) n""")
        [(now,)] = conn.execute("select now()")
        assert page.dropped_by(page.rules.tick(conn, now - timedelta(seconds=1)), id=[0, 7, 900]) == [0]
