"""Connections, and telling when the database is no longer the one that the cache was filled from."""

import signal
import traceback

import psycopg
import pytest

from tests.capture.watching import (
    POSTS,
    POSTS_TABLE,
    SCHEMA,
    client,
    drained,
    inspect,
    install,
    one,
    psql,
    watch,
)
from tests.topologies import Relay, standby_of
from unstale import capture
from unstale.demo.servers import Postgres, free_port
from unstale.errors import MapError, Problem


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2%zz@127.0.0.1/site",
        "postgresql://me:hunter2%ff@127.0.0.1/site",
        "postgresql://me:x@hunter2@127.0.0.1/site",
        "postgresql://me:hunter2/x@127.0.0.1/site",
        "postgresql://me:hunter2/x?y@127.0.0.1/site",
        "postgresql://me:5/hunter2@127.0.0.1/site",
        "postgresql://me:hunter2@[::1/site",
        "postgresql://me:hunter2@127.0.0.1/site?colour=red",
        "mysql://me:hunter2@127.0.0.1/site",
        "host=127.0.0.1 password=x hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_showing_its_password(url):
    with pytest.raises(MapError) as raised:
        capture.connect(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_failed_connection_does_not_show_its_password():
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/site"
    with pytest.raises(psycopg.OperationalError) as raised:
        capture.connect(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_the_urls_own_parameters_win(postgres):
    with capture.connect(f"{postgres.url()}?application_name=me@work&client_encoding=latin1") as conn:
        assert one(conn, "select current_setting('application_name') || ' ש'") == "me@work ש"


def test_a_deadline_frees_a_call_that_gets_no_answer(postgres):
    with Relay(postgres.port) as relay:
        conn = capture.connect(f"postgresql://postgres@127.0.0.1:{relay.port}/postgres")
        relay.silence()
        with pytest.raises(psycopg.OperationalError, match="did not answer"), capture.deadline(conn, 0.1):
            conn.execute("select")
        conn.close()


def test_a_deadline_that_was_met_cuts_nothing(db):
    with capture.deadline(db, 0.1):
        pass
    db.execute("select pg_sleep(0.4)")


def test_a_restored_dump_has_a_new_identity_and_working_triggers(db, posts, database_url):
    before = capture.identity(db, SCHEMA)
    assert capture.identity(db, SCHEMA) == before
    assert psql(database_url, client("pg_dump", "--clean", database_url).stdout).returncode == 0
    assert capture.identity(db, SCHEMA) != before
    assert inspect(db).drift(watch()) is None
    db.execute("insert into posts values (2)")
    assert drained(db) == {POSTS: [(None, {"id": "2"}, None)]}


def test_a_crash_or_a_promotion_gives_a_new_identity_and_the_same_fingerprints():
    def look(server):
        with capture.connect(server.url()) as conn:
            return (
                capture.identity(conn, SCHEMA),
                one(conn, "select value from unstale.canary"),
                inspect(conn),
            )

    with Postgres() as primary:
        with capture.connect(primary.url()) as conn:
            conn.execute(POSTS_TABLE)
            install(conn, watch())
        looks = [look(primary)]
        primary.stop(signal.SIGQUIT)
        primary.start()
        looks.append(look(primary))
        with standby_of(primary) as standby, capture.connect(standby.url()) as conn:
            with pytest.raises(Problem, match="standby"):
                capture.require_schema(conn, SCHEMA)
            conn.execute("select pg_promote()")
            looks.append(look(standby))
    identities, canaries, installed = zip(*looks, strict=True)
    assert len(set(identities)) == len(set(canaries)) == 3
    assert installed[0] == installed[1] == installed[2]


def test_a_deadline_counts_silence_and_not_work(db):
    with capture.deadline(db, 2):
        for _ in range(25):
            db.execute("select pg_sleep(0.1)")
    assert not db.closed
