"""The merge of an API's log into the site's, and the releases that a key then holds."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from unstale.config import parse_map
from unstale.reasons import Reason
from unstale.recording.releases import Greeting
from unstale.recording.reported import Acknowledgement, AgentRecording
from unstale.recording.shapes import read_shapes

MAP = parse_map('routes."/".record = true\nrecord.tables = ["public.*"]')
API = "https://cms.test"
NOW = 1_800_000_000.25


def greeting(**apis):
    return msgspec.convert({"release": "site", "apis": apis}, Greeting)


def log_of(began=NOW, sql="select 1 from posts", **fields):
    return {"began": began, "ended": began + 0.1, "queries": [{"sql": sql, "at": began + 0.05}]} | fields


def call(log, release="one", status=200):
    return {"origin": API, "status": status, "release": release, "log": log}


def received(*calls, key=None):
    recording = AgentRecording(MAP, {}, (key or greeting(cms={"release": "one"})).key_release)
    recording.acknowledge(Acknowledgement("nonce", "site"))
    log = {"began": NOW, "ended": NOW + 1, "calls": calls, "headers": [], "cookies": [], "parameters": []}
    recording.receive(json.dumps(log).encode())
    return recording


def test_what_an_api_read_joins_the_log_and_what_it_looked_up_does_not():
    further = log_of(sql="select 2 from authors", doubts={"file": "a.md"}, partial=True)
    log = received(call(log_of(calls=[call(further)], cookies=["session"], address=True, prefetch=True))).log
    assert [query.sql for query in log.queries] == ["select 1 from posts", "select 2 from authors"]
    assert log.doubts[Reason.FILE].startswith(f"a.md, in the API at {API}")
    assert (log.partial, log.cookies, log.address, log.prefetch) == (True, set(), False, False)


@pytest.mark.parametrize("status", [None, 429, 500])
def test_a_failed_call_is_an_error_however_deep(status):
    failed = call(log_of(), status=status)
    assert received(failed).fault.reason is Reason.ERROR
    assert received(call(log_of(calls=[failed]))).fault.reason is Reason.ERROR
    assert received(call(log_of(), status=404)).fault is None


@pytest.mark.parametrize("ahead", [-50, 0, 50])
def test_times_are_read_by_the_clock_of_the_api(ahead):
    def shapes(moment):
        log = log_of(NOW + ahead, "select 1 from posts where at <= $1", expires=NOW + ahead + 20)
        log["queries"][0]["arguments"] = [{"time": datetime.fromtimestamp(moment, UTC).isoformat()}]
        merged = received(call(log)).log
        assert merged.expires == NOW + 20
        return read_shapes(merged, MAP.routes[0])

    present = shapes(NOW + ahead + 0.01)
    assert ("now()" in next(iter(present.runs)).sql, present.from_clock) == (True, False)
    week = 7 * 86400
    assert shapes(NOW + ahead + 0.01 - week).from_clock  # the API worked it out
    assert shapes(NOW + 0.01 - week).from_clock  # the site did, and put it in the call
    assert not shapes(NOW - week - 333).from_clock


def test_calls_nested_past_all_use_are_refused():
    recording = received()
    nested = '{"began": 1, "calls": [{"origin": "", "status": 200, "log": ' * 5000
    recording.receive(f"{nested}null{'}]}' * 5000}".encode())
    assert recording.fault.reason is Reason.ERROR


def test_a_release_that_the_key_lacks_stores_no_lasting_page():
    assert "another release of the API" in received(call(log_of(), "two")).fault.detail
    assert received(call(log_of(calls=[call(log_of(), "two")]))).fault
    ungreeted = received(call(log_of()), key=greeting(cms={}))
    assert (ungreeted.fault, list(ungreeted.log.doubts)) == (None, [Reason.SERVICE])


def test_a_key_changes_when_an_api_moves_to_a_release_that_another_has():
    def key(*releases):
        return greeting(**{f"api{at}": {"release": each} for at, each in enumerate(releases)}).key_release

    assert key("old", "old", "new") != key("old", "new", "new")


def test_a_key_changes_with_any_apis_release_and_not_while_one_is_down():
    def chain(further):
        return greeting(cms={"release": "one", "apis": {"further": further}})

    first = chain({"release": "a"})
    assert first.key_release not in (chain({"release": "b"}).key_release, chain({}).key_release)
    for down in (chain(None), greeting(cms=None)):
        assert down.keeping(first).key_release == first.key_release
    assert greeting().keeping(first).key_release == "site"
