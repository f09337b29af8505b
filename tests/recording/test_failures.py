"""A site may answer 200 with an apology when Postgres fails it. No row's change would drop that page."""

import asyncio
from contextlib import closing

import asyncpg
import psycopg
import psycopg2
import psycopg2.pool
import psycopg_pool
import pytest
import sqlalchemy
from psycopg import connect

from tests.recording.conftest import BOTH
from tests.waiting import eventually
from unstale.demo.servers import free_port

READ = "select title from posts"
BROKEN = "select 1 / (id - id) from posts"
SLOW = "select pg_sleep(60)"


def through_psycopg(url, nowhere):
    def statement():
        with psycopg.connect(url) as conn:
            conn.execute(BROKEN)

    def later_rows():
        with psycopg.connect(url) as conn, conn.cursor("named") as cursor:
            cursor.execute(BROKEN).fetchall()

    def connecting():
        connect(nowhere)  # imported before there were hooks

    def closed():
        with psycopg.connect(url) as conn:
            pass
        conn.execute(READ)

    def cut_off():
        with psycopg.connect(url) as conn, psycopg.connect(url) as other:
            other.execute("select pg_terminate_backend(%s, 60000)", [conn.info.backend_pid])
            conn.execute(READ)

    def full_pool():
        with psycopg_pool.ConnectionPool(url, min_size=1) as pool, pool.connection():
            pool.getconn(0.01)

    async def awaited_statement():
        async with await psycopg.AsyncConnection.connect(url) as conn:
            await conn.execute(BROKEN)

    async def awaited_connecting():
        await psycopg.AsyncConnection.connect(nowhere)

    return [
        statement,
        later_rows,
        connecting,
        closed,
        cut_off,
        full_pool,
        awaited_statement,
        awaited_connecting,
    ]


def through_psycopg2(url, nowhere):
    def statement():
        with closing(psycopg2.connect(url)) as conn:
            conn.cursor().execute(BROKEN)

    def connecting():
        psycopg2.connect(nowhere)

    def closed():
        (conn := psycopg2.connect(url)).close()
        conn.cursor()

    def full_pool():
        psycopg2.pool.SimpleConnectionPool(0, 0, url).getconn()

    return [statement, connecting, closed, full_pool]


def through_asyncpg(url, nowhere):
    async def on_a_connection(work):
        conn = await asyncpg.connect(url)
        try:
            await work(conn)
        finally:
            conn.terminate()  # `close` would wait for a cancellation, which Postgres may get too early

    async def statement():
        await on_a_connection(lambda conn: conn.fetch(BROKEN))

    async def preparing():
        await on_a_connection(lambda conn: conn.prepare("select absent from posts"))

    async def preparing_a_cursor():
        async def open_one(conn):
            async with conn.transaction():
                await conn.cursor("select absent from posts")

        await on_a_connection(open_one)

    async def closed():
        await on_a_connection(lambda conn: conn.terminate() or conn.transaction().start())

    async def given_up():
        await on_a_connection(lambda conn: asyncio.wait_for(conn.fetch(SLOW), 0.05))

    async def connecting():
        await asyncpg.connect(nowhere)

    async def full_pool():
        async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool, pool.acquire():
            await pool.acquire(timeout=0.01)

    return [statement, preparing, preparing_a_cursor, closed, given_up, connecting, full_pool]


def through_sqlalchemy(url, _):
    def full_pool():
        limits = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 0.01}
        engine = sqlalchemy.create_engine(url.replace(":", "+psycopg:", 1), **limits)
        try:
            with engine.connect():
                engine.connect()
        finally:
            engine.dispose()

    return [full_pool]


@pytest.mark.parametrize("ways", [through_psycopg, through_psycopg2, through_asyncpg, through_sqlalchemy])
def test_an_apology_is_not_stored(record, conn, ways):
    site = record(BOTH)
    for fail in ways(site.database_url, f"postgresql://postgres@127.0.0.1:{free_port()}/postgres"):

        def view(_, fail=fail):
            conn.execute(READ)
            try:
                return asyncio.run(pending) if (pending := fail()) else None
            except Exception:
                return "sorry"

        site.view = view
        for page in (f"/recorded/{fail.__name__}", f"/declared/{fail.__name__}"):
            assert (site.outcome(page), site.get(page).text) == ("error", "'sorry'"), page


def test_the_page_is_stored_once_its_statements_succeed(record, conn):
    def view(_):
        try:
            return conn.execute("select 6 / views from posts where id = 1").fetchone()
        except psycopg.DataError:
            return "sorry"

    site = record(BOTH)
    site.view = view
    assert site.outcome("/unseen/page") == "error"
    assert "a statement or a connection failed" in str(site.explain("/unseen/page"))
    site.write("update posts set views = 2")
    eventually(lambda: site.hit("/unseen/page"))
    assert site.get("/unseen/page").text == "(3,)"


def test_an_error_that_is_part_of_ordinary_work_is_no_failure(site, conn, postgres):
    def second_address(_):  # as when `localhost` is first tried over IPv6
        hosts = {"host": "127.0.0.1,127.0.0.1", "port": f"{free_port()},{postgres.port}"}
        with psycopg.connect(site.database_url, **hosts) as own:
            return own.execute(READ).fetchall()

    def stream_left_early(_):  # psycopg cancels the rest
        with closing(
            conn.cursor().stream("select repeat(title, 9999) from posts, generate_series(1, 99999)")
        ) as rows:
            return next(rows)[0][:3]

    def no_rows_to_fetch(_):
        with closing(psycopg2.connect(site.database_url)) as own, own.cursor() as cursor:
            cursor.execute("set statement_timeout = 0")
            with pytest.raises(psycopg2.ProgrammingError):
                cursor.fetchall()
            cursor.execute(READ)

    for view in (second_address, stream_left_early, no_rows_to_fetch):
        site.view = view
        site.warm(f"/{view.__name__}")
