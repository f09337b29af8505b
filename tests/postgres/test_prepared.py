"""Plans that Postgres keeps."""

import psycopg
import pytest

from tests.topologies import PgBouncer
from unstale.postgres.connection import connect, read
from unstale.postgres.prepared import MAX_KEPT, prepared, raw_row
from unstale.postgres.quoting import literal


def kept(conn):
    return read(conn, "select count(*) from pg_prepared_statements")[0][0]


def echoes(conn):
    texts = ["$2", "it's \\1", "$1"]
    found = [
        raw_row(conn, prepared(conn, "select $1::text, $2::int", literal(text), "null")) for text in texts
    ]
    return found == [[text.encode(), None] for text in texts]


def test_a_plan_is_kept_but_not_through_a_pooler(db, database_url, postgres):
    with connect(database_url) as conn:
        assert echoes(conn)
        assert kept(conn) == 1
    with PgBouncer(postgres) as pooler, connect(pooler.url(db.info.dbname)) as conn:
        assert echoes(conn)
        assert kept(conn) == 0


def test_only_so_many_plans_are_kept(database_url):
    with connect(database_url) as conn:
        for number in [*range(2 * MAX_KEPT), 0]:
            for _ in range(2):
                assert read(conn, prepared(conn, f"select {number}")) == [(number,)]
        assert kept(conn) == MAX_KEPT


def test_errors_are_those_that_a_cursor_raises(database_url):
    with connect(database_url) as conn:
        assert raw_row(conn, "select 1 where false") == []
        with pytest.raises(psycopg.errors.DivisionByZero):
            raw_row(conn, "select 1 / 0; select 1")
        for _ in range(2):
            with pytest.raises(psycopg.OperationalError):
                raw_row(conn, "select pg_terminate_backend(pg_backend_pid())")
