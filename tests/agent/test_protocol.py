"""Who may ask for a log, how it travels, and what the proxy does with it."""

import asyncio
import gzip
import json
import re
import shutil
import subprocess
import time
from http.client import IncompleteRead
from unittest.mock import patch

import aiohttp
import pytest

from tests.agent.running import EXPRESS, PACKAGE, RECORDED, ROWS, SECRET, node, recorded, release
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale.config import parse_map
from unstale.demo.servers import free_port
from unstale.errors import MapError
from unstale.proxy import Forwarder
from unstale.proxy.agent import LogCutter
from unstale.reasons import Reason
from unstale.recording.protocol import ask
from unstale.recording.reported import MAX_LOG_BYTES, AgentRecording

NONCE = "0123456789abcdef" * 2
LOG = b'{"began": 1, "cookies": ["session"]}'
BODY = b"a page \0 with \0" + NONCE[:9].encode() + b" false starts \0"


def report(text):
    return b"\0" + NONCE.encode() + b"+" + text + b"\n"


def through_cutter(parts, asked=NONCE, headers=(), status=200, on_body=None, **said):
    """What the visitor is sent, and the recording."""
    recording, sent = AgentRecording(parse_map(RECORDED), {}, "v1"), []

    async def send(message):
        sent.append(message)
        if on_body and "body" in message:
            on_body(message["body"], recording.log)

    async def respond():
        cutter = LogCutter(send, recording, asked)
        head = [(b"unstale-agent", json.dumps({"nonce": NONCE, "release": "v1"} | said).encode()), *headers]
        await cutter({"type": "http.response.start", "status": status, "headers": head})
        for number, part in enumerate(parts, 1):
            await cutter({"type": "http.response.body", "body": part, "more_body": number < len(parts)})

    asyncio.run(respond())
    assert b"unstale-agent" not in dict(sent[0]["headers"])
    return b"".join(message["body"] for message in sent[1:]), recording


def test_the_log_is_cut_off_wherever_the_parts_end():
    whole = BODY + b"\0" + NONCE.encode() + LOG
    splits = [[whole[:at], whole[at:]] for at in range(len(whole) + 1)]
    for parts in [*splits, [bytes([byte]) for byte in whole]]:
        body, recording = through_cutter(parts)
        assert (body, recording.fault, recording.log.cookies) == (BODY, None, {"session"})


def test_a_report_is_cut_out_and_heard_before_what_follows_it_wherever_the_parts_end():
    whole = BODY + report(b'{"cookies": ["session"]}') + b"Y\n+" + report(b'{"address": true}') + b"Z"
    whole += report(b"{}") + b"\0" + NONCE.encode() + LOG.replace(b" ", b"\n")

    def on_body(body, log):
        if not log.began:
            assert b"Y" not in body or log.cookies != set()
            assert b"Z" not in body or log.address or log.cookies is None

    splits = [[whole[:at], whole[at:]] for at in range(len(whole) + 1)]
    for parts in [*splits, [bytes([byte]) for byte in whole]]:
        body, recording = through_cutter(parts, on_body=on_body, lookups={"cookies": []})
        assert (body, recording.fault, recording.log.cookies) == (BODY + b"Y\n+Z", None, {"session"})
        assert through_cutter(parts, asked="another")[0] == body


@pytest.mark.parametrize(
    "bad", [report(b"{"), report(b'{"cookies": 1}'), report(b"{}")[:-1]], ids=["malformed", "type", "unended"]
)
def test_a_report_that_cannot_be_read_stores_nothing_and_reaches_no_one(bad):
    body, recording = through_cutter([BODY, bad, b"\0" + NONCE.encode() + LOG])
    assert (body, recording.fault.reason) == (BODY, Reason.ERROR)


@pytest.mark.parametrize(
    ("log", "options", "why"),
    [
        (None, {}, Reason.ERROR),
        (b'{"began": ', {}, Reason.ERROR),
        (b'{"began": 1, "refusals": {"new": ""}}', {}, Reason.ERROR),
        (LOG + b" " * MAX_LOG_BYTES, {}, Reason.ERROR),
        (LOG, {"release": "v2"}, Reason.ERROR),
        (LOG, {"asked": "another"}, Reason.NO_AGENT),
    ],
    ids=["missing", "malformed", "unknown", "long", "release", "replayed"],
)
def test_a_log_that_cannot_be_trusted_stores_nothing_and_reaches_no_one(log, options, why):
    body, recording = through_cutter([BODY, b"\0" + NONCE.encode() + log if log else b""], **options)
    assert (body, recording.fault.reason) == (BODY, why)


def test_a_log_that_was_compressed_on_its_way_reaches_no_one():
    with pytest.raises(aiohttp.ClientPayloadError):
        through_cutter(
            [gzip.compress(BODY + b"\0" + NONCE.encode() + LOG)], headers=[(b"content-encoding", b"gzip")]
        )


def test_a_range_that_a_cache_cut_from_a_log_reaches_no_one():
    with pytest.raises(aiohttp.ClientPayloadError):
        through_cutter([LOG], asked="", status=206)
    assert through_cutter([BODY, b"\0" + NONCE.encode() + LOG], status=206)[0] == BODY  # the site's own


def test_a_short_secret_is_refused(monkeypatch):
    monkeypatch.setenv("UNSTALE_AGENT_SECRET", "short")
    with pytest.raises(MapError, match="at least 16 characters"):
        Forwarder(parse_map(f'origin = "http://127.0.0.1:1"\n{RECORDED}'))


def test_a_stranger_cannot_ask_for_a_log(express):
    target = "/sent/whole"
    with patch("unstale.recording.protocol.time.time", return_value=time.time() - 120):
        old = ask(SECRET, target)[1]
    for asking in ("", "1", ask("another secret, as long", target)[1], ask(SECRET, "/other")[1], old):
        response = fetch(express, target, unstale_agent=asking)
        assert (response.content, response.headers["unstale-agent"]) == (b"head1", None)
    assert recorded(express, target)[1]["queries"]
    for look in ("copy", "raw"):  # nor can the site show them a request for one
        shown = recorded(express, f"/look/{look}")[0].text
        assert str(int(time.time()))[:7] not in shown
        assert not re.search("[0-9a-f]{32}", shown)


def test_the_log_follows_a_compressed_body(express):
    response, log = recorded(express, "/look/nothing", accept_encoding="gzip")
    assert (gzip.decompress(response.content), len(log["queries"])) == (b'["head1",""]', 1)


def test_the_log_has_the_services_that_were_called(express):
    assert recorded(express, "/look/nothing")[1]["doubts"] == {}
    for service in ("fetch", "http", "process", "redis"):
        assert list(recorded(express, f"/look/{service}")[1]["doubts"]) == ["service"], service


def test_watched_headers_and_cookies_pass_for_plain_objects(express):
    for target in ("/look/plain", "/look/added", "/look/jar-copy"):
        assert recorded(express, target, cookie="a=1")[0].text == fetch(express, target, cookie="a=1").text


def test_a_visitor_gets_what_the_site_sent_and_no_more(behind_proxy):
    site = behind_proxy(ROWS, RECORDED).start(EXPRESS)
    site.warm("/look/nothing")
    for way, outcome in (("whole", "hit"), ("parts", "hit"), ("gzipped", "encoded"), ("empty", "status")):
        direct = fetch(site.origin, target := f"/sent/{way}")
        first = site.get(target, unstale_agent=ask(SECRET, target)[1])
        assert first.headers["content-length"] == direct.headers["content-length"]
        for response in (first, site.get(target), site.until(target, outcome)):
            assert (response.status, response.content) == (direct.status, direct.content)
            assert response.headers.get_all("link") == direct.headers.get_all("link")
            assert response.headers["unstale-agent"] is None
    # This one passes through, and its header is signed rightly.
    passed = site.get("/sent/whole", authorization="Basic YTpi", unstale_agent=ask(SECRET, "/sent/whole")[1])
    assert passed.content == b"head1"
    assert site.get("/sent/private").cache == "cache-control"  # only from Next.js does it mean nothing
    for _ in range(3):
        with pytest.raises(IncompleteRead):
            site.get("/sent/broken")
    assert site.cached("/sent/broken") == []


def test_cookies_follow_the_log(behind_proxy):
    site = behind_proxy(ROWS, RECORDED).start(EXPRESS)
    site.warm("/look/cookie", "/look/jar")
    assert site.get("/look/cookie", cookie="other=1").cache == "hit"
    own = site.get("/look/cookie", cookie="session=ann")
    assert (own.cache, own.text) == ("cookie", '["head1","ann"]')
    assert site.get("/look/jar", cookie="other=1").cache == "cookie"
    site.until("/look/address", "address")


def test_declared_routes_are_checked_and_the_workers_renders_are_recorded(behind_proxy):
    routes = """
    routes."/rows/pg/{id}".reads = ["select text from heads where id = :id"]
    routes."/rows/knex/{id}" = { record = true, on_change = "render", accept = ["unseen"] }
    record.tables = ["public.*"]
    """
    site = behind_proxy(ROWS, routes).start(EXPRESS)
    site.warm("/rows/knex/1")
    site.until("/rows/pg/1", "forgotten")
    for table, text in (("heads", "new tail1"), ("tails", "new new")):  # the second drops the worker's page
        site.write(f"update {table} set text = 'new' where id = 1")
        eventually(lambda: site.cached("/rows/knex/1"))
        response = site.get("/rows/knex/1")
        assert (response.cache, response.text) == ("hit", text)
    assert site.site.command("audit").returncode == 0
    site.stop()
    time.sleep(1.1)  # for the proxy to greet it again
    assert [site.get("/rows/knex/1").cache for _ in range(2)] == ["hit", "hit"]


def test_a_recorded_route_with_no_agent_says_so(behind_proxy):
    site = behind_proxy(ROWS, RECORDED + 'routes."/sent/whole".reads = ["heads"]').start(EXPRESS, agent=None)
    site.warm("/sent/whole")
    assert site.get("/sent/whole", cookie="other=1").cache == "cookie"
    assert site.until("/rows/pg/1", "no-agent").text == "head1 tail1"
    eventually(lambda: re.search("(?s)no-agent.*UNSTALE_AGENT_SECRET", site.site.command("status").stdout))
    site.start(EXPRESS)
    site.warm("/rows/pg/1")


def test_the_agent_does_not_call_a_clock_that_the_site_has_replaced():
    """Next.js replaces it, and gives up a prerender in which it is called."""
    site = """
    let calls = 0;
    Date.now = ((now) => () => (calls++, now()))(Date.now);
    require("node:http").createServer((_, out) => out.end(`${calls}`)).listen(process.env.PORT, "127.0.0.1");
    """
    with node(["--eval", site], port := free_port()):
        assert recorded(port, "/")[0].text == "0"


@pytest.mark.parametrize("packed", [True, False], ids=["npm pack", "path"])
def test_the_package_installs_outside_the_checkout(tmp_path, packed):
    def npm(*arguments):
        done = subprocess.run(["npm", *arguments, "--offline"], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    (folder := tmp_path / "site").mkdir()
    (folder / "package.json").write_text("{}")
    (folder / "site.mjs").write_text(
        'import { createServer } from "node:http";\n'
        'createServer((_, response) => response.end("hello")).listen(process.env.PORT, "127.0.0.1");'
    )
    npm("install", "--no-audit", f"./{npm('pack', PACKAGE)}" if packed else PACKAGE)

    def started(where, **env):
        with node(["site.mjs"], port := free_port(), agent="unstale/register", cwd=where, **env):
            response, log = recorded(port, "/")
            assert (response.text, log["queries"]) == ("hello", [])
            return release(port)

    first = started(folder)
    if packed:  # the release is the same on another host, until the code changes
        moved = shutil.copytree(folder, tmp_path / "moved")
        assert started(moved) == first
        (moved / "page.jsx").write_text("<p />")
        assert started(moved) != first
        assert started(moved, UNSTALE_RELEASE="שלום") == "שלום"
