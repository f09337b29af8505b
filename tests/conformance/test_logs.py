"""What a log holds."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
import pytest

from tests.conformance.wire import record
from unstale.recording.log import RenderLog

VISITOR = {
    "referer": "there",
    "cookie": "theme=dark",
    "x_forwarded_for": "192.0.2.1",
    "user_agent": "Mozilla/5.0",
}


def values(answer):
    """Those of its statements, as the proxy reads them."""
    queries = msgspec.convert(answer.log | {"queries": answer.statements}, RenderLog).queries
    return [
        value
        for query in queries
        for each in query.statements
        for value in each.bind(query.arguments).values()
    ]


def test_a_plain_render_has_its_statement_and_its_connection_and_nothing_else(site):
    record(site, "/note/1")  # a library may be loaded on first use
    before = time.time()
    answer = record(site, "/note/7?page=2", **VISITOR)
    log = msgspec.convert(answer.log, RenderLog)

    assert "7" in map(str, values(answer))
    assert before - 0.001 <= log.began <= answer.statements[0]["at"] <= log.ended <= time.time() + 0.001
    (view,) = {
        (view.source.database, view.replica, view.has_written, view.head_start) for view in log.connections
    }
    assert view == ("conformance", False, False, 0)
    assert (log.refusals, log.doubts, log.expires, log.address) == ({}, {}, None, False)
    assert log.headers.isdisjoint({"*", "referer", "user-agent"})
    assert log.cookies.isdisjoint({"*", "theme"})


def test_each_of_many_renders_at_once_has_its_own_statement(site):
    with ThreadPoolExecutor(10) as visitors:
        answers = list(visitors.map(lambda number: record(site, f"/note/{number}"), range(2, 21)))
    for number, answer in enumerate(answers, 2):
        assert str(number) in map(str, values(answer))


@pytest.mark.parametrize(
    ("target", "shown", "kind", "name"),
    [
        ("/header", b"there", "headers", "referer"),
        ("/cookie", b"dark", "cookies", "theme"),
        ("/parameter?page=2", b"2", "parameters", "page"),
    ],
)
def test_a_lookup_is_listed(site, target, shown, kind, name):
    answer = record(site, target, **VISITOR)
    assert answer.body == shown
    assert {name, "*"} & set(answer.log[kind])


def test_a_copy_of_the_headers_reads_them_all(site):
    assert "*" in record(site, "/headers", **VISITOR).log["headers"]


def test_the_clients_address_is_noted(site):
    assert record(site, "/address", **VISITOR).log["address"] is True


def test_a_time_ahead_ends_the_page(site):
    assert record(site, "/ahead").log["expires"] == datetime(2100, 1, 1, tzinfo=UTC).timestamp()


def test_the_present_is_sent_as_a_time(site):
    answer = record(site, "/present")
    (sent,) = [datetime.fromisoformat(value["time"]) for value in values(answer) if isinstance(value, dict)]
    assert answer.log["began"] - 0.001 <= sent.timestamp() <= answer.statements[0]["at"] + 0.001


def test_a_failure_that_the_site_hides_is_reported(site):
    assert "error" in record(site, "/failing").log["refusals"]


def test_a_write_that_was_rolled_back_is_uncommitted(site):
    assert [query.get("uncommitted") for query in record(site, "/rolled-back").statements] == [True]


def test_a_log_past_its_limit_is_refused(site):
    log = record(site, "/long").log
    assert "untracked-sql" in log["refusals"]
    assert len(json.dumps(log)) <= 1_000_000


def test_a_file_is_a_doubt(site):
    assert "file" in record(site, "/file").log["doubts"]


def test_a_service_that_is_not_followed_is_a_doubt_and_is_not_asked_for_a_log(site, api):
    other_origin = api.origin.replace("127.0.0.1", "localhost")
    log = record(site, f"/call?method=GET&url={other_origin}/a-secret").log
    assert (api.last_target, api.last_headers["unstale-agent"]) == ("/a-secret", None)
    assert "a-secret" not in log["doubts"]["service"]
