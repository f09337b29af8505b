"""The site's visitors come first. No server is needed to show that."""

from random import Random

import pytest

from unstale.daemon.pace import MAX_PAUSE_SECONDS, Pace
from unstale.store.queue import Demand

USUAL = 0.2


def with_credit(most=4, hits=10**6):
    pace = Pace(most)
    pace.observe(Demand(hits, 0, 0), 0)
    return pace


def allows(pace, now):
    return pace.seconds_to_wait(now) == 0


def start_all(pace, now, seconds=0.9):
    """As many as may start in that time, if none ends."""
    count, end = 0, now + seconds
    while (now := now + pace.seconds_to_wait(now)) <= end:
        pace.started(now)
        count += 1
    return count


def rounds(pace, times, seconds=USUAL):
    """How many run together from each time on, if each takes so long."""
    counts = []
    for now in times:
        pace.observe(Demand(10**6, 0, 0), now)
        counts.append(start_all(pace, now))
        for _ in range(counts[-1]):
            pace.answered(now, seconds, USUAL)
    return counts


def test_quick_refreshes_do_not_queue_up_at_the_site_ahead_of_a_visitor():
    pace = with_credit()
    rounds(pace, range(0, 6, 2))
    pace.observe(Demand(10**6 + 20, 0, 0), 10)
    pace.started(10)
    assert pace.seconds_to_wait(10) == pytest.approx(1 / 15)
    pace.skipped(asked_site=False)
    assert allows(pace, 10)


def test_it_starts_with_one_at_a_time_and_grows_to_what_the_map_allows():
    assert rounds(with_credit(), range(0, 10, 2)) == [1, 2, 4, 4, 4]


def test_a_slow_answer_brings_a_rest_and_fewer_at_once():
    pace = with_credit()
    rounds(pace, range(0, 6, 2))
    assert rounds(pace, [10, 12, 16], seconds=5) == [4, 0, 1]


def test_each_failure_doubles_the_pause_and_one_answer_ends_them():
    pace, now, pauses = with_credit(), 0, []
    for _ in range(5):
        pace.started(now)
        pace.failed(now)
        failed_at = now
        while not allows(pace, now):
            now += 1
            pace.observe(Demand(10**6, 0, 0), now)
        pauses.append(now - failed_at)
    assert pauses == [1, 2, 4, 8, MAX_PAUSE_SECONDS]
    assert rounds(pace, [now, now + 2]) == [1, 2]


def test_a_new_release_need_not_wait_out_the_failures_of_its_restart():
    pace = with_credit()
    pace.started(0)
    pace.failed(0)
    assert not allows(pace, 0.5)
    pace.end_pause()
    assert allows(pace, 0.5)


@pytest.mark.parametrize(("hits", "trips", "at_once"), [(100, 10, 4), (40, 60, 1), (0, 10, 0)])
def test_it_gives_way_while_visitors_go_to_the_site(hits, trips, at_once):
    pace = with_credit()
    rounds(pace, range(0, 6, 2))
    pace.observe(Demand(10**6 + hits, trips, 0), 10)
    assert start_all(pace, 10) == at_once


@pytest.mark.parametrize("seed", range(20))
def test_with_an_endless_queue_the_site_renders_no_more_than_with_no_cache(seed):
    random, pace = Random(seed), Pace(4)
    hits = trips = refreshes = 0
    pace.observe(Demand(0, 0, 0), 0)
    for second in range(1, 200):
        requests = random.choice([0, 1, 10, 50])
        new_hits = random.randint(0, requests)
        hits, trips, before = hits + new_hits, trips + requests - new_hits, refreshes
        for tenth in range(10):
            now = second * 1.01 + tenth / 10
            pace.observe(Demand(hits, trips, refreshes), now)
            for _ in range(start_all(pace, now, 0.09)):
                pace.answered(now, USUAL, USUAL)
                refreshes += 1
        assert refreshes <= hits
        assert refreshes - before + requests - new_hits <= max(requests, 4)
    assert refreshes > hits / 4
