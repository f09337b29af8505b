"""A key of Django's cache that a render misses on purpose stays as it was for other requests."""

import json
import subprocess
import sys

import pytest

KEY, OTHER, FRAGMENT = "listed:a", "other", "template.cache.a"
TAKEN = ["framework-cache"]
# What the render got, what has changed for other requests, and why its page would get the short life.
AFTER_A_MISS = {
    "reset a version": [1, {}, []],
    "take a lock": [[True, False, True, True, True], {}, []],
    "count from nothing": [[5, 4, 4, True], {}, []],
    "many": [[{OTHER: 7}, {KEY: 1, OTHER: 1, FRAGMENT: 1}, {OTHER: 1}], {OTHER: 1}, TAKEN],
    "copies": [[[1], None, [3], None], {}, []],
    "awaited": [[None, 2, 2, {FRAGMENT: 1}], {}, []],
    "a built-in prefix": [[1, 1], {}, []],
}
THE_SITES_OWN = {
    "set with no miss": [1, {KEY: 1}, []],
    "count with no miss": [[False, 8], {KEY: 8}, TAKEN],
    "awaited count": [8, {KEY: 8}, TAKEN],
    "delete what others set": [[None, True], {KEY: None}, []],
    "delete after a write": [None, {KEY: None}, []],
}


@pytest.fixture
def outcomes(redis_url, tmp_path, pytestconfig):
    command = [sys.executable, "-m", "tests.recording.django_recompute", redis_url, tmp_path]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


@pytest.mark.parametrize("expected", [AFTER_A_MISS, THE_SITES_OWN], ids=["after a miss", "the site's own"])
def test_only_writes_that_follow_from_no_forced_miss_reach_other_requests(outcomes, expected):
    for backend in ("redis", "files", "memory", "native"):
        assert {name: outcomes[backend][name] for name in expected} == expected, backend


def test_a_cache_that_holds_nothing_gives_a_render_nothing_back(outcomes):
    assert outcomes["dummy"]["a built-in prefix"][0] == [1, 2]
