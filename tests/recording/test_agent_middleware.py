"""What is particular to the agent for Python. tests/conformance has the rest."""

import asyncio
import json
import os
import sys
from functools import partial

import httpx
import psycopg
import pytest

from tests.agent.running import serving
from tests.conformance.conftest import FOLDER
from tests.conformance.wire import SECRET, asking, record
from tests.harness import patient
from tests.reader.rig import fetch
from tests.waiting import eventually
from unstale import asgi, wsgi
from unstale.demo.servers import free_port


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("UNSTALE_AGENT_SECRET", SECRET)
    monkeypatch.setenv("UNSTALE_RELEASE", "v1")


def get(app, **headers):
    with httpx.Client(transport=httpx.WSGITransport(app), base_url="http://site.test") as client:
        return client.get("/a b:c", headers=headers)


def call(app):
    """The API's own body, and the log."""
    nonce, header = asking("/a%20b:c", "GET")
    body, _, log = get(app, **{"unstale-agent": header}).content.partition(b"\0" + nonce.encode())
    return body, log and json.loads(log)


def test_the_apis_own_page_cache_hides_nothing_from_a_call(deploy, database_url):
    site = deploy("create table posts as select 'One' as title", 'routes."/{name}".reads = ["posts"]')

    def app(_, start_response):
        with psycopg.connect(database_url) as connection:
            (title,) = connection.execute("select title from posts").fetchone()
        start_response("200 OK", [("content-type", "text/plain")])
        return [title.encode()]

    both = wsgi.AgentMiddleware(
        wsgi.CacheMiddleware(app, config=site.config, redis_url=patient(site.redis_url))
    )
    eventually(lambda: get(both).headers["cache-status"].endswith("hit"))
    body, log = call(both)
    assert (body, [query["sql"] for query in log["queries"]]) == (b"One", ["select title from posts"])


def test_only_a_signed_request_turns_an_integration_off(database_url, db):
    db.execute("create table notes as select 1 as id, 'note' as text")
    command = [sys.executable, "-m", "flask", "--app", "wsgi_site", "run", "--port", str(port := free_port())]
    with serving(command, port, os.environ | {"DATABASE_URL": database_url}, FOLDER):
        assert "refusals" not in record(port, "/note/1", unstale_off=f"{'0' * 32} psycopg").log
        nonce, header = asking("/note/1")
        fetch(port, "/note/1", unstale_agent=header, unstale_off=f"{nonce} psycopg")
        assert "unfit-library" in record(port, "/note/1").log["refusals"]


def short_of_its_length(_, start_response):
    start_response("200 OK", [("content-length", "9")])
    return [b"half"]


def test_a_body_that_is_short_of_its_length_is_an_error():
    assert "error" in call(wsgi.AgentMiddleware(short_of_its_length))[1]["refusals"]


def test_with_no_secret_no_one_gets_a_log(monkeypatch):
    monkeypatch.delenv("UNSTALE_AGENT_SECRET")
    header = asking("/a%20b:c", "GET", secret="")[1]
    response = get(wsgi.AgentMiddleware(short_of_its_length), **{"unstale-agent": header})
    assert "unstale-agent" not in response.headers


def test_a_stream_that_ends_as_if_whole_and_then_raises_gets_no_log_and_no_end():
    async def app(_scope, _receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"half", "more_body": True})
        await send({"type": "http.response.body"})
        raise LookupError

    headers, sent = [(b"unstale-agent", asking("/", "GET")[1].encode())], []
    scope = {"type": "http", "method": "GET", "path": "/", "headers": headers}
    with pytest.raises(LookupError):
        asyncio.run(asgi.AgentMiddleware(app)(scope, None, partial(asyncio.to_thread, sent.append)))
    assert [(message["body"], message["more_body"]) for message in sent[1:]] == [(b"half", True), (b"", True)]
