"""A short chaos run, and that its checker catches what it should."""

import time

import pytest

from tests.chaos.checker import Checker, Read
from tests.chaos.run import Run


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("seed", "lives", "edge", "faults"), [(9, False, False, 8), (902, True, True, 4)])
def test_random_faults_under_load_break_no_promise(tmp_path, seed, lives, edge, faults):
    run = Run(tmp_path, seed, lives=lives, edge=edge)
    checker = run.go(reads=0 if edge else 10_000, faults=faults)
    assert checker.failures == []
    assert {"fail_site", "deploy"} <= run.injected.keys()
    assert ({"lose_purges", "delay_purges"} <= run.injected.keys()) == edge
    assert checker.counts["hits with a greeting"] > 0
    assert bool(checker.counts["revalidations"]) == lives


@pytest.fixture
def checker():
    """Of one page, which has just changed from "old" to "new"."""
    page = {("/", 0): "old"}
    checker = Checker(60, page.copy, lambda read: f"Hello, {read.visitor}")
    with checker.change():
        page["/", 0] = "new"
    return checker


def verdict(checker, content, later=0, source="cache", greeting="Hello, 0"):
    began = time.monotonic() + later
    checker.judge([Read("/", [content], began, began, source, greeting=greeting)])
    return checker.failures.pop().partition(":")[0] if checker.failures else None


def test_an_old_page_passes_only_within_the_bound(checker):
    assert verdict(checker, "old") is None
    assert verdict(checker, "old", later=61) == "a page older than the bound"
    assert verdict(checker, "new", later=61) is None
    assert verdict(checker, "other") == "a page that was never true"


def test_another_visitors_page_fails_however_fresh_it_is_and_wherever_it_is_from(checker):
    for source in ("cache", "primary", "replica"):
        assert verdict(checker, "new", source=source) is None
        assert verdict(checker, "new", source=source, greeting="Hello, 1") == "another visitor's page"


def test_another_releases_page_fails_however_fresh_it_is(checker):
    now = time.monotonic()
    read = Read("/", ["new"], now, now, "cache", greeting="Hello, 0", release="2", rendered_by="2")
    checker.judge([read])
    assert checker.failures == []
    checker.judge([read._replace(rendered_by="1")])
    assert checker.failures.pop().startswith("another release's page")


def test_a_lagging_replica_excuses_only_the_request_that_read_it(checker):
    assert verdict(checker, "old", later=61, source="replica") is None
    assert verdict(checker, "old", later=61, source="primary")


def test_only_a_sync_that_waited_for_the_edge_speaks_for_it(checker):
    def failures():
        now = time.monotonic()
        checker.judge([Read("/", ["old"], now, now, "cache", greeting="Hello, 0", from_edge=True)])
        return checker.failures

    checker.synced(time.monotonic())
    assert failures() == []
    checker.synced_with_edge(time.monotonic())
    assert failures()[0].startswith("a stale page after sync")


def test_a_redis_restore_excuses_only_the_syncs_before_its_end(checker):
    checker.synced(time.monotonic())
    assert verdict(checker, "old") == "a stale page after sync"
    with checker.rewind():
        checker.synced(time.monotonic())
    assert verdict(checker, "old") is None
    assert verdict(checker, "old", later=61) == "a page older than the bound"
    checker.synced(time.monotonic())
    assert verdict(checker, "old") == "a stale page after sync"
