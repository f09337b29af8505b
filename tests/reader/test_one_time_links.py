"""A catch-all route also catches the links that work only once."""

from types import SimpleNamespace

import msgspec
import psycopg
import pytest

from tests.harness import patient
from tests.reader.rig import fetch, page
from tests.waiting import eventually
from unstale.recording.python.request.watcher import parsing
from unstale.wsgi import CacheMiddleware

SCHEMA = "create table invitations (key text primary key); create table visits (at timestamptz)"
MAP = """
routes."/{rest:path}".record = true
record.ignore = ["visits"]
"""


@pytest.fixture
def serve(deploy, servers):
    """Takes a view of a connection and an environ. Returns the deployment and the port."""
    site, server = deploy(SCHEMA, MAP), servers["wsgi"]

    def serve(view):
        def app(environ, start_response):
            with psycopg.connect(site.database_url, autocommit=True) as connection:
                connection.execute("select count(*) from invitations")
                status, headers, body = view(connection, environ)
            start_response(f"{status} Scripted", headers)
            return [body]

        server.app = CacheMiddleware(app, config=site.path, redis_url=patient(site.redis_url))
        return site, server.port

    return serve


def test_a_get_that_writes_runs_once(serve):
    answers = {
        "form": page("welcome", set_cookie="csrf=1"),
        "secret": page("welcome", cache_control="private, no-store"),
        "onward": page("welcome", 302, location="/"),
        "translated": page("welcome", vary="Accept-Language"),
    }

    def accept(connection, environ):
        key = environ["PATH_INFO"][1:]
        used = connection.execute("delete from invitations where key = %s", [key]).rowcount
        return answers[key] if used else page("this link has expired", 404)

    site, port = serve(accept)
    site.write("insert into invitations values ('form'), ('secret'), ('onward'), ('translated')")
    assert [fetch(port, f"/{key}", accept_language="he").text for key in answers] == ["welcome"] * 4


def test_a_write_that_the_map_ignores_does_not_cost_a_visitor_their_own_page(serve):
    def greet(connection, environ):
        connection.execute("insert into visits values (now())")
        return page(environ["REMOTE_ADDR"], cache_control="private")

    _, port = serve(greet)
    assert fetch(port, "/").text == "127.0.0.1"


def test_a_page_that_has_begun_to_write_is_not_rendered_twice_for_ever(serve):
    def view(connection, environ):
        if writes:
            connection.execute("insert into invitations values (gen_random_uuid())")
        with parsing():  # the record is the test's, and no read of the render's
            clients.append(str(environ["REMOTE_ADDR"]))
        return page()

    writes, clients = False, []
    site, port = serve(view)
    eventually(lambda: fetch(port, "/").cache == "hit")
    writes = True
    site.write("insert into invitations values ('new')")
    eventually(lambda: fetch(port, "/").cache == "writes")
    clients.clear()
    for _ in range(3):
        fetch(port, "/")
    assert clients == ["127.0.0.1"] * 3


def test_a_permanent_redirect_that_records_a_copy_of_the_address_never_records_ours(serve):
    def track(connection, environ):
        visit.address = environ["REMOTE_ADDR"]
        connection.execute("insert into visits values (now())")
        clicks.append(msgspec.json.encode(visit.address))  # which takes no subclass of str
        return page("", 301, location="https://elsewhere.test/")

    visit, clicks = SimpleNamespace(), []
    _, port = serve(track)
    assert [fetch(port, "/go").status for _ in range(3)] == [301] * 3
    assert clicks == [b'"127.0.0.1"'] * 3
