"""However the site reaches Postgres, a page depends on the rows that it read and on no others."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import asyncpg
import gevent
import httpx
import psycopg
import psycopg2
import pytest
import sqlalchemy
from psycopg import sql
from psycopg.rows import dict_row
from psycopg2.extensions import AsIs
from psycopg2.extras import RealDictCursor
from sqlalchemy.ext.asyncio import create_async_engine

from tests.harness import HOST, patient
from tests.topologies import PgBouncer
from unstale.wsgi import CacheMiddleware

TITLE = "select title from posts where slug = %s"
DOLLAR = TITLE.replace("%s", "$1")
NAMED = sqlalchemy.text(TITLE.replace("%s", ":slug"))


def follows_its_row(site, view):
    site.view = view
    one, two = f"/{view.__name__}/one", f"/{view.__name__}/two"
    site.warm(one, two)
    site.write("update posts set title = %s where slug = 'one'", [view.__name__])
    assert site.cached(one, two) == [two], view.__name__
    assert view.__name__ in site.get(one).text


def test_psycopg(site, conn):
    def plain(slug):
        return conn.cursor(row_factory=dict_row).execute(query=TITLE, params=[slug]).fetchall()

    def composed(slug):
        return conn.execute(sql.SQL("select title from posts where slug = {}").format(slug)).fetchall()

    def raw(slug):
        return psycopg.RawCursor(conn).execute(DOLLAR.encode(), [slug]).fetchall()

    def streamed(slug):
        return list(conn.cursor().stream(TITLE, [slug]))

    def server_side(slug):
        with conn.transaction(), conn.cursor("named") as cursor:
            return cursor.execute(TITLE, [slug]).fetchall()

    def pipelined(slug):
        with conn.pipeline():
            return conn.execute(TITLE, [slug]).fetchall()

    def own_snapshot(slug):
        with psycopg.connect(site.database_url) as own:
            own.execute("set transaction isolation level repeatable read")
            return own.execute(TITLE, [slug]).fetchall()

    async def awaited(slug):
        async with await psycopg.AsyncConnection.connect(site.database_url) as own:
            return await (await own.execute(TITLE, [slug])).fetchall()

    async def awaited_stream(slug):
        async with await psycopg.AsyncConnection.connect(site.database_url) as own:
            return [row async for row in own.cursor().stream(TITLE, [slug])]

    for view in (
        plain,
        composed,
        raw,
        streamed,
        server_side,
        pipelined,
        own_snapshot,
        awaited,
        awaited_stream,
    ):
        follows_its_row(site, view)


def test_psycopg2_with_no_orm(site):
    with closing(psycopg2.connect(site.database_url)) as conn:
        conn.autocommit = True

        def fetch(*query, **options):
            with conn.cursor(**options) as cursor:
                cursor.execute(*query)
                return list(cursor)

        def plain(slug):
            return fetch(f"{TITLE} and title not like '%%?'", [slug])

        def named_rows(slug):
            return fetch(TITLE.replace("%s", "%(slug)s"), {"slug": slug}, cursor_factory=RealDictCursor)

        def server_side(slug):
            return fetch(TITLE, [slug], name="named", withhold=True)

        def pasted(slug):
            return fetch(conn.cursor().mogrify(TITLE, [slug]))

        for view in (plain, named_rows, server_side, pasted):
            follows_its_row(site, view)
        site.view = lambda _: fetch("select title from posts where id = %s", [AsIs("author_id")])
        assert site.outcome("/pasted") == "untracked-sql"


def test_asyncpg_behind_a_pooler(site, postgres):
    with PgBouncer(postgres) as pooler:
        url = pooler.url(site.database_url.rpartition("/")[2])

        async def uncached(slug):
            conn = await asyncpg.connect(url, statement_cache_size=0)
            try:
                return await conn.fetchval(DOLLAR, slug)
            finally:
                await conn.close()

        async def uniquely_named(slug):  # as SQLAlchemy's manual advises
            conn = await asyncpg.connect(url)
            try:
                return await (await conn.prepare(DOLLAR, name=uuid4().hex)).fetchval(slug)
            finally:
                await conn.close()

        async def unnamed(slug):
            conn = await asyncpg.connect(url)
            try:
                return await (await conn.prepare(DOLLAR, name="")).fetchval(slug)
            finally:
                await conn.close()

        for view in (uncached, uniquely_named, unnamed):
            follows_its_row(site, view)
        # Another process would count from the same number, and find the name taken.
        with psycopg.connect(url) as conn:
            assert not conn.execute("select from pg_prepared_statements where name ~ 'asyncpg'").fetchall()


def test_asyncpg(site):
    async def make_pool():
        return await asyncpg.create_pool(site.database_url, min_size=1)

    pool = site.run(make_pool())

    async def pooled(slug):
        return await pool.fetchval(DOLLAR, slug)

    async def prepared(slug):
        async with pool.acquire() as conn:
            return await (await conn.prepare(DOLLAR)).fetch(slug)

    async def cursor(slug):
        async with pool.acquire() as conn, conn.transaction():
            return [row async for row in conn.cursor(DOLLAR, slug)]

    for view in (pooled, prepared, cursor):
        follows_its_row(site, view)
    site.run(pool.close())


def test_sqlalchemy_on_each_driver(site):
    for driver in ("psycopg", "psycopg2"):
        engine = sqlalchemy.create_engine(
            site.database_url.replace(":", f"+{driver}:", 1), pool_pre_ping=True
        )

        def view(slug, engine=engine):
            with engine.connect() as conn:
                return conn.scalar(NAMED, {"slug": slug})

        view.__name__ = driver
        follows_its_row(site, view)
        engine.dispose()
    for driver in ("psycopg_async", "asyncpg"):
        engine = create_async_engine(site.database_url.replace(":", f"+{driver}:", 1), pool_pre_ping=True)

        async def view(slug, engine=engine):
            async with engine.connect() as conn:
                return await conn.scalar(NAMED, {"slug": slug})

        view.__name__ = driver
        follows_its_row(site, view)
        site.run(engine.dispose())


def test_threads_that_inherit_no_context_are_recorded(site):
    with ThreadPoolExecutor(1) as pool:

        def pooled(slug):
            return pool.submit(site.execute, TITLE, [slug]).result()

        async def executor(slug):
            return await asyncio.get_running_loop().run_in_executor(None, site.execute, TITLE, [slug])

        def own_thread(slug):
            rows = []
            thread = threading.Thread(target=lambda: rows.extend(site.execute(TITLE, [slug])))
            thread.start()
            thread.join()
            return rows

        def greenlet(slug):
            try:
                return gevent.spawn(site.execute, TITLE, [slug]).get()
            finally:
                gevent.get_hub().destroy()

        for view in (pooled, executor, own_thread, greenlet):
            follows_its_row(site, view)


def test_concurrent_renders_keep_their_statements_apart(site):
    site.view = lambda slug: site.execute(TITLE, [slug])
    site.warm("/one", "/two")
    site.write("update posts set title = 'New'")
    both = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(1) as pool:

        def view(slug):
            both.wait()
            rows = pool.submit(site.execute, TITLE, [slug]).result()
            both.wait()
            return rows

        site.view = view
        for request in [site.request("/one"), site.request("/two")]:
            request.result(60)
    site.write("update posts set title = '' where slug = 'one'")
    assert site.cached("/one", "/two") == ["/two"]


def test_what_a_streamed_wsgi_body_reads_is_recorded(site):
    def app(_environ, start_response):
        start_response("200 OK", [])
        yield repr(site.execute(TITLE, ["one"])).encode()
        yield repr(site.execute(TITLE, ["two"])).encode()

    cached = CacheMiddleware(app, config=site.config, redis_url=patient(site.redis_url))
    client = httpx.Client(transport=httpx.WSGITransport(cached), base_url=f"http://{HOST}")
    assert any(client.get("/both") and site.cached("/both") for _ in range(100))
    site.write("update posts set title = '' where slug = 'two'")
    assert not site.cached("/both")


def test_outside_a_render_nothing_is_added(site, conn):
    site.view = lambda slug: conn.execute(TITLE, [slug]).fetchall()
    site.warm("/one")
    with psycopg.connect(site.database_url, autocommit=True, prepare_threshold=0) as other:
        other.execute("select title from posts")
        ran = other.execute("select statement from pg_prepared_statements", prepare=False).fetchall()
    assert ran == [("select title from posts",)]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_connection_that_the_site_lets_go_of_frees_its_locks(site):
    locking = f"{TITLE} for update"

    def view(slug):
        for _ in range(2):
            psycopg.connect(site.database_url, options="-c lock_timeout=5s").execute(locking, [slug])
            gc.collect()

    site.view = view
    site.warm("/one")


def test_a_site_that_prepares_no_statement_is_left_with_none(site, conn):
    site.view = lambda slug: psycopg.ClientCursor(conn).execute(TITLE, [slug]).fetchall()
    site.warm(*(f"/{number}" for number in range(8)))
    assert conn.execute("table pg_prepared_statements").fetchall() == []


def test_the_readers_import_no_driver_or_framework():
    code = "import sys, unstale.asgi, unstale.wsgi; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"psycopg", "psycopg2", "asyncpg", "sqlglot", "django", "sqlalchemy"} & set(loaded.split())
