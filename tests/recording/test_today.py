"""A page that sends today's date in a query ends at midnight, in whichever zone the site took it."""

import time
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone as django_timezone

from tests.recording.reading import recorded
from tests.recording.test_clock import MAP, local_zone
from unstale.recording.clock import holds_today, next_midnight_anywhere
from unstale.recording.python.present import Present

DAY = 86_400


def offset_with_midnight_in(seconds):
    return timedelta(seconds=-int(time.time() + seconds) % DAY)


@pytest.mark.parametrize("whose", ["the process's zone", "a zone of the site's"])
def test_the_page_ends_at_midnight_and_not_with_the_short_life(record, whose):
    site = record(map_text=MAP)
    offset = offset_with_midnight_in(600)
    zone = timezone(offset) if whose == "a zone of the site's" else None
    today = (lambda: datetime.now(zone).date()) if zone else date.today
    site.view = lambda _: site.execute("select title from posts where published_at < %s", [today()])
    with local_zone("UTC" if zone else f"SITE-{offset}"):
        site.warm("/checked/a", "/unseen")
        for target in ("/checked/a", "/unseen"):
            assert site.seconds_left(target) <= 600
            assert site.explain(target)["short_lived"] == "time-ahead"


class OwnKathmandu(tzinfo):
    def utcoffset(self, _):
        return timedelta(seconds=20_700)

    def dst(self, _):
        return timedelta()


@pytest.mark.parametrize("zone", [ZoneInfo("Asia/Kathmandu"), OwnKathmandu()])
def test_a_render_tells_of_each_zone_that_it_converts_a_time_into(zone):
    with local_zone("UTC"):
        plain = recorded(lambda: None)[1]
        converted = recorded(lambda: datetime(2001, 1, 1, tzinfo=UTC).astimezone(zone))[1]
    assert plain.midnight == (plain.began // DAY + 1) * DAY
    in_kathmandu = ((converted.began + 20_700) // DAY + 1) * DAY - 20_700
    assert converted.midnight == min(in_kathmandu, (converted.began // DAY + 1) * DAY)


def test_no_midnight_is_known_if_the_site_read_the_time_of_day(monkeypatch):
    monkeypatch.setattr(django_timezone, "settings", SimpleNamespace(USE_TZ=True))
    assert recorded(lambda: (django_timezone.now() - timedelta(hours=3)).date())[1].midnight is None
    assert next_midnight_anywhere(DAY + 1000.5) == DAY + 1800


@pytest.mark.parametrize(
    ("after", "midnight"),
    [
        ("2030-03-31T00:30Z", "2030-03-31T22:00Z"),  # summer time begins meanwhile
        ("2030-10-27T00:30Z", "2030-10-27T23:00Z"),  # it ends: the page may go an hour early
        ("2030-06-01T22:30Z", "2030-06-02T00:00Z"),  # that of UTC comes first
    ],
)
def test_midnight_is_never_late(after, midnight):
    with local_zone("Europe/Berlin"):
        found = Present().midnight(datetime.fromisoformat(after).timestamp())
    assert 0 <= datetime.fromisoformat(midnight).timestamp() - found <= (3600 if "-10-" in after else 0)


@pytest.mark.parametrize(
    ("value", "is_today"),
    [
        ("2030-01-02", True),
        ([{"p1": {"lower": "2030-01-01", "upper": None}}], True),
        ("20300102", True),
        ("2029-12-01", False),
        ("2030-13-45", False),
        ({"time": "2030-01-02T00:00:00"}, False),  # which may be the present hour's start
    ],
)
def test_only_a_date_near_the_present_counts(value, is_today):
    assert holds_today(value, datetime(2030, 1, 2, 12, tzinfo=UTC).timestamp()) is is_today
