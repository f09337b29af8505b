"""Who gets a log, and how it travels."""

import gzip

import pytest

from tests.conformance.wire import GREETING, RELEASE, asking, greet, record
from tests.reader.rig import fetch


def test_the_agent_answers_a_greeting_itself(site):
    assert greet(site)["release"] == RELEASE
    assert greet(site, "?via=http%3A%2F%2Fcaller")["release"] == RELEASE
    assert fetch(site, GREETING, "HEAD").headers["unstale-agent"] is None


def test_a_stranger_gets_no_log(site):
    target = "/note/1"
    headers = ["", "1", "call", "1 2 3 4"]
    for method in (None, "GET"):
        wrong = [
            asking(target, method, secret="another secret, as long"),
            asking(target, method, age=120),
            asking(target, method, age=-120),
            asking("/note/2", method),
            asking(f"{target}?more", method),
        ]
        headers += [header for _, header in wrong]
    for header in headers:
        response = fetch(site, target, unstale_agent=header)
        assert (response.content, response.headers["unstale-agent"]) == (b"note 1", None), header


@pytest.mark.parametrize(("signed", "sent"), [("GET", "POST"), ("POST", "GET"), (None, "POST")])
def test_a_signature_holds_for_one_method(site, signed, sent):
    response = fetch(site, "/note/1", sent, unstale_agent=asking("/note/1", signed)[1])
    assert (response.content, response.headers["unstale-agent"]) == (b"note 1", None)


def test_the_site_sees_none_of_our_headers(site):
    shown = record(site, "/headers", unstale_off="0 nothing", referer="seen").body
    assert b"seen" in shown
    assert b"unstale-" not in shown.lower().replace(b"_", b"-")


def test_the_log_follows_the_body_and_the_header_tells_what_was_changed(site):
    answer = record(site, "/note/1?a=%C3%A9+b&c[]=1")
    assert (answer.body, answer.said["length"], answer.said.get("encoding", "")) == (b"note 1", 6, "")
    assert "max-age=60" in answer.headers["cache-control"]
    assert answer.headers["cdn-cache-control"] == "max-age=60"


def test_the_log_follows_a_compressed_body(site):
    answer = record(site, "/gzipped")
    assert (gzip.decompress(answer.body), answer.said["encoding"]) == (b"note 1", "gzip")
    assert answer.statements


@pytest.mark.parametrize(("target", "body"), [("/empty", b""), ("/events", b"data: 1\n\n")])
def test_a_response_with_no_body_and_an_event_stream_are_left_alone(site, target, body):
    response = fetch(site, target, unstale_agent=asking(target)[1])
    assert (response.content, response.headers["unstale-agent"]) == (body, None)


def test_a_late_lookup_is_reported_before_it_shows(site):
    answer = record(site, "/stream", referer="second")
    assert (answer.body, answer.said.get("length")) == (b"first second", None)
    assert "referer" in answer.log["headers"]
    if "lookups" in answer.said:  # with none, the proxy holds the stream back
        heard = [
            answer.said["lookups"],
            *(said for before, said in answer.reports if b"second" not in before),
        ]
        assert "referer" in heard[-1]["headers"]


def test_a_proxy_that_takes_no_reports_gets_none(site):
    answer = record(site, "/stream", reports=False, referer="second")
    assert (answer.body, answer.reports, answer.said.get("lookups")) == (b"first second", [], None)
    assert record(site, "/headers", reports=False).log.get("headers") is None


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_call_gets_a_log_that_no_cache_may_keep(site, method):
    answer = record(site, "/note/2", method)
    assert (answer.body, len(answer.statements), answer.reports) == (b"note 2", 1, [])
    assert (answer.headers["cache-control"], answer.headers["cdn-cache-control"]) == ("no-store", None)
    assert "max-age=60" in answer.said["cache_control"]
