"""An agent that follows a render's calls into an API."""

import json
from urllib.parse import parse_qs, urlencode

import pytest

from tests.conformance.mock_api import BODY, LOG
from tests.conformance.wire import greet, record
from tests.reader.rig import fetch


@pytest.fixture
def call(follower, api):
    """Returns what the site saw of the API's response, the entry of its one call, and its whole log."""

    def call(target, method="GET"):
        answer = record(follower, f"/call?{urlencode({'method': method, 'url': api.origin + target})}")
        entries = [{name: value for name, value in entry.items() if value} for entry in answer.log["calls"]]
        return json.loads(answer.body), next(iter(entries), None), answer.log

    return call


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_log_is_passed_on_whole_and_the_site_gets_the_apis_own_response(call, api, method):
    seen, entry, log = call("/posts?filter[slug]=%C3%A9", method)
    assert entry == {"origin": api.origin, "status": 200, "release": "api-1", "log": LOG}
    assert not log.get("doubts")
    assert (api.last_headers["accept-encoding"], api.last_headers["cache-control"]) == (
        "identity",
        "no-store",
    )
    assert (seen["body"], seen["headers"]["content-length"]) == (BODY, str(len(BODY)))
    assert (seen["headers"]["cache-control"], "unstale-agent" in seen["headers"]) == ("max-age=60", False)


@pytest.mark.parametrize("status", [302, 404, 503])
def test_a_body_that_the_site_does_not_read_still_brings_its_log(call, status):
    seen, entry, _ = call(f"/{status}")
    assert (seen["status"], entry["status"], entry["log"]) == (status, status, LOG)


@pytest.mark.parametrize("target", ["/no-agent", "/repeated"])
def test_a_call_with_no_log_of_its_own_has_none(call, api, target):
    seen, entry, _ = call(target)
    assert (seen["body"], entry) == (BODY, {"origin": api.origin, "status": 200})


@pytest.mark.parametrize("target", ["/no-answer", "/broken", "/compressed-on-its-way"])
def test_a_call_that_fails_has_no_status_and_the_site_hears_of_it(call, api, target):
    seen, entry, _ = call(target)
    assert (seen, entry) == ({"failed": True}, {"origin": api.origin})


def test_a_log_past_the_limit_is_refused(call):
    seen, entry, log = call("/long")
    assert (seen["body"], entry, list(log["refusals"])) == (BODY, None, ["untracked-sql"])


def test_a_request_that_is_not_recorded_asks_for_nothing(follower, api):
    assert json.loads(fetch(follower, f"/call?method=GET&url={api.origin}/plain").text)["body"] == BODY
    assert (api.last_target, api.last_headers["unstale-agent"]) == ("/plain", None)


def test_a_greeting_is_passed_on_to_each_api_that_it_has_not_come_through(follower, api):
    said = greet(follower, "?via=http%3A%2F%2Fcaller")["apis"][api.origin]
    assert (bool(said["nonce"]), said["release"], said["apis"]) == (True, "api-1", {"http://further": None})
    assert parse_qs(api.last_target.partition("?")[2]) == {"via": ["http://caller", api.origin]}
    assert not greet(follower, f"?{urlencode({'via': api.origin})}").get("apis")


@pytest.mark.parametrize(("status", "said"), [(404, {}), (503, None), (429, None)])
def test_an_api_with_no_agent_is_told_from_one_that_is_down(follower, api, monkeypatch, status, said):
    monkeypatch.setattr(api, "greeting_status", status)
    assert greet(follower)["apis"] == {api.origin: said}
