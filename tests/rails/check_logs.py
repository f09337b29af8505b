"""What the Ruby agent says of a render. `make rails` runs this folder, since it needs Debian's Rails."""

import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psycopg
import pytest

from tests.agent.running import SECRET, looked_up, recorded, release
from tests.rails.running import GEM, ROWS, SITE, puma
from tests.reader.rig import BROWSER, fetch
from tests.waiting import eventually
from unstale.demo.servers import free_port
from unstale.proxy.agent import ask

# What Rails itself, or the action that runs each step, looks up.
USUAL = {"header:(format)", "parameter:format", "parameter:id", "parameter:step"}
EVERYTHING = {"header:*", "cookie:*", "parameter:*", "address"}


@pytest.fixture(scope="module")
def rows(postgres):
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("create database rails")
        with psycopg.connect(postgres.url("rails"), autocommit=True) as connection:
            connection.execute(ROWS)
            yield connection
        admin.execute("drop database rails with (force)")


@pytest.fixture(scope="module")
def port(postgres, rows):
    """One worker, which is forked from a process that has loaded the site. The site is its own API."""
    port = free_port()
    api = f"http://localhost:{port}"
    options = ["--workers", "1", "--preload", "--threads", "4:4"]
    with puma(port, *options, DATABASE_URL=postgres.url("rails"), UNSTALE_FOLLOW=api, API=api):
        yield port


def log_of(port, step, **headers):
    response, log = recorded(port, f"/run?step={step}", **headers)
    assert response.status == 200
    return log


def said(response):
    return json.loads(response.headers["unstale-agent"])


def test_a_log_has_the_pages_statement_and_none_of_active_records_own(port):
    response, log = recorded(port, "/title/3")
    assert (response.text, said(response)["length"]) == ("title3", 6)
    assert said(response)["default_cache_control"] == response.headers["cache-control"]
    ((sql, arguments),) = [(query["sql"], query["arguments"]) for query in log["queries"]]
    assert (sql.startswith('SELECT "posts"."id", "posts"."title", '), arguments) == (True, [3, 1])
    (connection,) = log["connections"]
    assert (connection["source"]["database"], connection["head_start"]) == ("rails", 0)
    assert (log["refusals"], log["doubts"], "fill" in log, "expires" in log) == ({}, {}, False, False)


def test_a_policy_that_the_site_chose_is_not_called_a_default(port):
    assert "default_cache_control" not in said(recorded(port, "/run?step=own-policy")[0])


def test_a_request_that_is_not_signed_for_its_target_gets_no_log(port):
    for asking in (ask("another secret, as long", "/title/1")[1], ask(SECRET, "/title/2")[1], "1 é"):
        response = fetch(port, "/title/1", unstale_agent=asking)
        assert (response.text, "unstale-agent" in response.headers) == ("title1", False)


@pytest.mark.parametrize(
    ("step", "expected"),
    {
        "nothing": set(),
        "header": {"header:accept-language"},
        "env": {"header:referer"},
        "accept": {"header:accept"},
        "all-headers": EVERYTHING,
        **dict.fromkeys(("merged", "updated", "replaced", "constructed", "splatted", "keywords"), EVERYTHING),
        **dict.fromkeys(("to-h", "copy-of-dup"), EVERYTHING),
        **{step: {"header:referer"} for step in ("dup", "clone", "written")},
        "merged-cookies": {"cookie:*"},
        **{step: {"parameter:*"} for step in ("splatted-query", "parsed-query", "defaults")},
        "cookie": {"cookie:session_id"},
        "rack-cookie": {"cookie:theme"},
        "all-cookies": {"cookie:*"},
        "cookie-header": {"cookie:*"},
        "parameter": {"parameter:utm_source"},
        "query-parameter": {"parameter:*"},
        "all-parameters": {"parameter:*"},
        "permit": {"parameter:gclid"},
        "yaml": {"parameter:*"},
        "url": {"parameter:*"},
        "fullpath": {"parameter:*"},
        "address": {"address"},
        "rack-address": {"address"},
        "whole-session": {"cookie:_site_session"},
        "session-write": {"cookie:_site_session"},
        "session-default": {"cookie:theme"},
    }.items(),
)
def test_the_sites_lookups_are_seen_and_the_loggers_are_not(port, step, expected):
    found = looked_up(port, f"/run?step={step}") - USUAL
    # Of the headers that browsers seldom send, the key holds each anyway.
    assert {word for word in found if not word.startswith("header:x-")} == expected


@pytest.mark.parametrize("step", ["as-hashes", "every-method"])
def test_what_stands_in_for_a_hash_gives_the_same_page(port, step):
    target = f"/run?step={step}&nested[a][]=1"
    response, _ = recorded(port, target, cookie="a=1; b=2")
    assert (response.status, response.text) == (200, fetch(port, target, cookie="a=1; b=2").text)


def test_a_middleware_outside_rails_is_watched(port):
    assert "cookie:gate" in looked_up(port, "/title/7")


def test_for_a_script_the_exact_accept_counts(port):
    assert "header:accept" in looked_up(port, "/title/1", x_requested_with="XMLHttpRequest")


def test_values_are_described(port):
    title, one, two, present = log_of(port, "values")["queries"][-1]["arguments"]
    assert (title, one, two, list(present)) == ("é", 1, 2, ["time"])
    assert log_of(port, "raw")["queries"][-1]["arguments"] == [["2", "3"]]


@pytest.mark.parametrize(
    ("step", "kept"),
    {
        "one-column": {"title"},
        "before-cast": {"title", "published_at"},  # the action has shown a title, by the same statement
        "query-cache": {"title", "published_at"},
        **{step: {"title", "published_at"} for step in ("attributes", "frozen", "rows-too", "own-class")},
    }.items(),
)
def test_a_column_is_unused_only_if_no_value_of_it_can_have_been_read(port, step, kept):
    unused = log_of(port, step)["queries"][-1].get("unused", ())
    assert {name for at, name in ((1, "title"), (2, "published_at")) if at not in unused} == kept


@pytest.mark.parametrize("step", ["ahead", "sent"])
def test_a_page_ends_at_a_time_ahead_that_it_read(port, step):
    assert time.gmtime(log_of(port, step)["expires"] + 86_400).tm_year == 2999


def test_a_write_that_was_rolled_back_is_marked_and_no_write_has_its_values(port):
    for step, uncommitted in (("write", False), ("rollback", True)):
        (write,) = [query for query in log_of(port, step)["queries"] if query["sql"].startswith("UPDATE")]
        assert (write["uncommitted"], "arguments" in write) == (uncommitted, False)


def test_a_connection_is_checked_again_when_its_settings_change(port):
    assert log_of(port, "isolation")["connections"][-1]["keeps_snapshot"]
    assert "information_schema" in log_of(port, "search-path")["connections"][-1]["source"]["search_path"]
    assert "information_schema" not in str(log_of(port, "nothing")["connections"])


@pytest.mark.parametrize(
    ("step", "refusals", "doubts"),
    [
        ("failure", ["error"], []),
        ("no-connection", ["error"], []),
        ("session-id", ["set-cookie"], []),
        ("session-write", ["set-cookie"], []),
        ("many-forms", ["csrf"], []),
        ("cache-read", [], ["framework-cache"]),
        ("counter", [], ["framework-cache"]),
        ("file", [], ["file"]),
        ("source-file", [], []),
        ("http", [], ["service"]),
        ("socket", [], ["service"]),
        ("command", [], ["service"]),
        ("signature", [], ["signature"]),
        ("lasting-signature", [], []),
    ],
)
def test_what_cannot_be_followed_is_refused_or_doubted(port, step, refusals, doubts):
    log = log_of(port, step)
    assert (list(log["refusals"]), list(log["doubts"])) == (refusals, doubts)


@pytest.mark.parametrize("target", ["/run?step=fetch", "/run?step=fetch-multi", "/fragment/5"])
def test_a_recorded_render_passes_by_the_cache_and_other_requests_use_it(port, rows, target):
    assert "title5" in fetch(port, target).text
    rows.execute("update posts set title = 'edited' where id = 5")
    try:
        response, log = recorded(port, target)
        assert ("edited" in response.text, log["doubts"]) == (True, {})
        assert any(query["arguments"][0] == 5 for query in log["queries"])
        assert "title5" in fetch(port, target).text
    finally:
        rows.execute("update posts set title = 'title5' where id = 5")


def test_a_value_that_comes_from_no_rows_is_the_caches_own(port):
    first, _ = recorded(port, "/run?step=code")
    again, log = recorded(port, "/run?step=code")
    assert first.text == again.text == fetch(port, "/run?step=code").text
    assert list(log["doubts"]) == ["framework-cache"]


def test_a_default_that_a_job_may_replace_gives_the_short_life(port):
    for _ in range(2):  # the cache lacks the key, and then holds the default
        assert list(log_of(port, "banner")["doubts"]) == ["framework-cache"]
    fetch(port, "/run?step=write-banner")
    response, log = recorded(port, "/run?step=banner")
    assert (response.text, list(log["doubts"])) == ("title1 Sale", ["framework-cache"])


@pytest.mark.parametrize("session_is_read", ["early", "late"])
def test_a_members_render_uses_the_cache_and_its_fragments(port, session_is_read):
    cookie = fetch(port, "/run?step=sign-in").headers["set-cookie"].partition(";")[0]
    target = f"/cached?{session_is_read}=1"
    usual = fetch(port, target, cookie=cookie).text.split()
    response, log = recorded(port, target, cookie=cookie)
    assert (response.text.split(), usual[-1], log["personal"]) == (usual, "Ann", True)
    assert not set(recorded(port, target)[0].text.split()) & set(usual)


def test_a_guest_with_a_session_still_shows_the_proxy_some_sql(port):
    cookie = fetch(port, "/form/1").headers["set-cookie"].partition(";")[0]
    fetch(port, "/cached")
    _, log = recorded(port, "/cached", cookie=cookie)
    assert (len(log["queries"]), log["personal"]) == (1, False)


def test_a_render_gets_the_statements_of_its_threads_and_none_of_other_requests(port, rows):
    assert log_of(port, "thread")["queries"][-1]["arguments"] == [4]
    rows.execute("select pg_advisory_lock(1)")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(log_of, port, "lock")
        eventually(lambda: rows.execute("select from pg_locks where not granted").rowcount)
        fetch(port, "/title/6")
        recorded(port, "/title/7")
        rows.execute("select pg_advisory_unlock(1)")
    assert [query.get("arguments") for query in waiting.result()["queries"]] == [[1, 1], None]


def test_a_stream_stays_one_and_a_late_lookup_is_reported_before_its_bytes(port, rows):
    nonce, asking = ask(SECRET, "/streams/2")
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    rows.execute("select pg_advisory_lock(1)")
    connection.request("GET", "/streams/2", headers={"unstale-agent": asking, "unstale-reports": nonce})
    response = connection.getresponse()
    while (line := response.readline()) != b"first title2\n":
        assert line.startswith(b"\0")
    rows.execute("select pg_advisory_unlock(1)")
    report, rest = response.read().split(b"\n", 1)
    connection.close()
    assert "accept-language" in json.loads(report.removeprefix(f"\0{nonce}+".encode()))["headers"]
    assert rest.startswith(f"second \n\0{nonce}{{".encode())


def test_a_streamed_template_arrives_whole(port):
    response, log = recorded(port, "/streamed/2", **BROWSER)
    assert response.text.startswith("<!DOCTYPE") and response.text.endswith("</html>\n")
    assert len(log["fill"]["tokens"]) == 3


def test_a_stream_that_fails_half_way_is_refused(port):
    response, log = recorded(port, "/streams/2?fail=1")
    assert (response.status, list(log["refusals"])) == (200, ["error"])


def test_a_call_to_a_followed_api_brings_its_log_and_the_site_sees_none_of_it(port):
    response, log = recorded(port, "/api?path=title/4")
    assert response.text == "title4 nil max-age=0, private, must-revalidate"
    (call,) = log["calls"]
    assert (call["origin"], call["status"]) == (f"http://localhost:{port}", 200)
    assert (call["release"], call["log"]["queries"][0]["arguments"]) == (release(port), [4, 1])
    assert (log["queries"], log["doubts"]) == ([], {})
    assert recorded(port, "/api?path=title/4&post=1")[1]["calls"][0][
        "log"
    ]  # refused for its token, yet recorded


def test_the_release_follows_the_code_and_the_bundle_but_not_the_data(port, postgres, tmp_path):
    site = shutil.copytree(SITE, tmp_path / "site")
    releases = []
    for name in ("storage/upload.html", "public/vite-ssr/ssr.js"):
        (site / name).parent.mkdir(parents=True)
        (site / name).write_text("new")
        with puma(other := free_port(), site=site, DATABASE_URL=postgres.url("rails")):
            releases.append(release(other))
    assert releases[0] == release(port) != releases[1]


def test_if_the_sessions_hook_misses_no_page_is_stored(postgres, rows):
    with puma(port := free_port(), DATABASE_URL=postgres.url("rails"), WITHOUT="Session"):
        response, log = recorded(port, "/greeting/1")
    assert response.text == "title1 for a guest"
    assert "session" in said(response)["unfit"] and "unfit-library" in log["refusals"]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_the_gem_installs_from_a_git_url(tmp_path):
    shutil.copytree(GEM, (clone := tmp_path / "clone") / "sdk/ruby")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Gem"]):
        run("git", *command, cwd=clone)
    (tmp_path / "Gemfile").write_text(f'gem "unstale", git: "file://{clone}", glob: "sdk/ruby/*.gemspec"\n')
    options = {"cwd": tmp_path, "env": os.environ | {"BUNDLE_PATH": str(tmp_path / "gems")}}
    run("bundle", "install", **options)
    script = 'require "bundler/setup"; require "unstale"; p Unstale.secret'
    assert run("ruby", "-e", script, **options) == '""\n'


def test_the_gem_builds_and_installs_with_nothing_else(tmp_path):
    run("gem", "build", "-C", GEM, "unstale.gemspec", "--output", tmp_path / "unstale.gem")
    run("gem", "install", "--local", "--no-document", "--install-dir", tmp_path, tmp_path / "unstale.gem")
    (installed,) = tmp_path.glob("gems/*/lib")
    assert {path.relative_to(installed) for path in installed.rglob("*.rb")} == {
        path.relative_to(GEM / "lib") for path in GEM.glob("lib/**/*.rb")
    }
    # With no secret it loads nothing, not even Rails.
    assert run("ruby", "-I", installed, "-r", "unstale", "-e", "p defined?(Rails)") == "nil\n"
