"""What a render reads beside rows shortens the life of its page, whether declared or recorded."""

import asyncio
import io
import logging
import logging.handlers
import pickle
import queue
import socket
import sqlite3
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.pool import ThreadPool
from threading import Thread

import aiohttp
import anyio.to_thread
import asyncpg
import botocore.session
import httpx
import itsdangerous
import jinja2
import jwt
import psycopg2.extras
import pytest
import redis
import redis.asyncio
from django.core import signing
from psycopg.rows import dict_row

from tests.harness import patient
from tests.recording.conftest import BOTH
from unstale.fragments import Fragments
from unstale.recording.python.values import moments
from unstale.store import pages

TITLE = "select title from posts where id = 1"
SECRET = "s" * 32


@pytest.fixture
def site(record):
    return record(map_text=BOTH)


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def life(site, target, read):
    """Why the page is kept briefly, if it is. `read` runs beside a query, and may return a coroutine."""

    async def view(_):
        site.execute(TITLE)
        if asyncio.iscoroutine(result := await asyncio.to_thread(read)):
            await result

    site.view = view
    assert site.settled(target) == "stored", target
    return site.explain(target)["short_lived"] if site.seconds_left(target) <= 30 else "whole"


def test_other_services_files_and_signatures(site, service, tmp_path):
    (tmp_path / "index.seg").write_text("words")
    pooled = redis.Redis.from_url(site.redis_url)
    pooled.ping()
    index = sqlite3.connect(":memory:", check_same_thread=False)
    django, flask = (
        signing.TimestampSigner(key=SECRET, fallback_keys=[]),
        itsdangerous.TimedSerializer(SECRET),
    )
    links = django.sign("a"), flask.dumps("a"), jwt.encode({"exp": time.time() + 7200}, SECRET)

    async def async_redis():
        async with redis.asyncio.Redis.from_url(site.redis_url) as client:
            await client.get("key")

    async def async_httpx():
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            await client.get(f"http://{service}")

    async def with_aiohttp():
        async with aiohttp.ClientSession() as session:
            await session.get(f"http://{service}")

    reads = {
        "service": (
            lambda: pooled.get("key"),
            lambda: httpx.get(f"http://{service}", trust_env=False, verify=False),
            lambda: subprocess.check_output("true"),
            async_redis,
            async_httpx,
            with_aiohttp,
        ),
        "file": ((tmp_path / "index.seg").read_bytes, lambda: index.execute("select 1")),
        "signature": (
            lambda: django.unsign(links[0], max_age=3600),
            lambda: flask.loads(links[1], max_age=3600),
            lambda: jwt.decode(links[2], SECRET, ["HS256"]),
            lambda: django.sign("a"),
            lambda: flask.dumps("a"),
            lambda: jwt.encode({"exp": time.time() + 9000}, SECRET),
        ),
        "whole": (lambda: django.unsign(links[0]), lambda: jwt.encode({}, SECRET)),
    }
    with closing(pooled), closing(index):
        for reason, ways in reads.items():
            for number, read in enumerate(ways):
                assert life(site, f"/declared/{reason}{number}", read) == reason, number
            assert life(site, f"/recorded/{reason}", ways[0]) == reason
            assert life(site, f"/unseen/{reason}", ways[0]) == "whole"
        assert life(site, "/late/service", reads["service"][0]) == "whole"
        both = reads["service"][0], reads["signature"][0]
        assert life(site, "/late/both", lambda: [read() for read in both]) == "signature"


def test_a_signed_storage_url_is_never_served_expired(site):
    def links(**config):
        return (
            botocore.session.Session()
            .create_client(
                "s3",
                "us-east-1",
                endpoint_url="http://127.0.0.1:9",
                aws_access_key_id="a",
                aws_secret_access_key="b",
                config=botocore.config.Config(**config),
            )
            .generate_presigned_url
        )

    signed, public = links(), links(signature_version=botocore.UNSIGNED)
    photo = "get_object", {"Bucket": "photos", "Key": "cat.jpg"}, 3600
    assert life(site, "/recorded/signed", lambda: signed(*photo)) == "signature"
    assert life(site, "/recorded/public", lambda: public(*photo)) == "whole"
    life(site, "/unseen/signed", lambda: signed(*photo))
    assert 1700 < site.seconds_left("/unseen/signed") <= 1800


def test_logs_metrics_templates_and_our_own_redis_raise_no_doubt(site, service, tmp_path):
    (tmp_path / "page.html").write_text("{{ 1 }}")
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(tmp_path), cache_size=0)
    shipped = logging.Logger("site")
    shipped.addHandler(logging.handlers.HTTPHandler(service, "/logs"))
    fragments = Fragments(config=site.config, redis_url=patient(site.redis_url))

    def harmless():
        shipped.error("a page was asked for")
        with (tmp_path / "access.log").open("a") as log, socket.socket(type=socket.SOCK_DGRAM) as statsd:
            log.write("a line")
            statsd.bind(("127.0.0.1", 0))
            statsd.sendto(b"views:1|c", statsd.getsockname())
        templates.get_template("page.html").render()
        assert fragments.wait_until_fresh(60)
        return awaited()

    async def awaited():
        assert await fragments.await_until_fresh(60)
        conn = await asyncpg.connect(site.database_url)
        await conn.fetch(TITLE)
        await conn.close()

    assert life(site, "/recorded/a", harmless) == life(site, "/declared/a", harmless) == "whole"


def test_an_answer_from_an_older_thread_raises_a_doubt_and_a_job_with_none_does_not(site):
    jobs, answers = queue.Queue(), queue.SimpleQueue()

    def work():
        for job in iter(jobs.get, None):
            if job == "ask":
                answers.put(site.execute(TITLE))
            elif job != "count":
                job[1].set_result(site.execute(TITLE))

    def with_future():
        jobs.put(("ask", future := Future()))
        return future.result()

    Thread(target=work, daemon=True).start()
    assert life(site, "/recorded/future", with_future) == "service"
    assert life(site, "/recorded/queue", lambda: (jobs.put("ask"), answers.get())) == "service"
    assert life(site, "/recorded/metric", lambda: jobs.put("count")) == "whole"
    assert life(site, "/recorded/anyio", lambda: anyio.to_thread.run_sync(site.execute, TITLE)) == "whole"
    jobs.put(None)


def test_open_is_as_it_was(site):
    class Holder:
        opener = open

    with Holder().opener(file=__file__, mode="rb") as file:
        assert file.read(3) == b'"""'
    assert pickle.loads(pickle.dumps(open)) is io.open is open


def test_a_page_ends_when_a_time_that_it_read_comes(site, conn):
    sql = "select published_at from posts"
    site.write("update posts set published_at = now() + id * interval '1 hour'")

    def through_psycopg2():
        with closing(psycopg2.connect(site.database_url)) as own:
            cursor = own.cursor(cursor_factory=psycopg2.extras.RealDictCursor)
            cursor.execute(sql)
            assert [row["published_at"].year for row in cursor]

    async def through_asyncpg(way):
        own = await asyncpg.connect(site.database_url)
        async with own.transaction():
            await way(own)
        await own.close()

    async def iterate(own):
        return [row async for row in own.cursor(sql)]

    ways = (
        lambda: list(conn.cursor(row_factory=dict_row).execute(sql)),
        lambda: list(conn.cursor(binary=True).stream("select tstzrange(null, published_at) from posts")),
        through_psycopg2,
        lambda: through_asyncpg(lambda own: own.fetch(sql)),
        lambda: through_asyncpg(lambda own: own.fetchval("select min(published_at) from posts")),
        lambda: through_asyncpg(iterate),
    )
    for target, way in {
        **{f"/declared/{n}": way for n, way in enumerate(ways)},
        "/unseen/a": ways[0],
    }.items():
        life(site, target, way)
        assert 3300 < site.seconds_left(target) <= 3600, target
    assert site.explain("/unseen/a")["short_lived"] == "time-ahead"
    life(site, "/declared/now", lambda: conn.execute("select now(), clock_timestamp()").fetchall())
    assert site.seconds_left("/declared/now") > 3600


def test_a_private_link_closes_on_time_even_if_its_route_accepts_unseen_inputs(site, monkeypatch):
    def view(_):
        [(expires,)] = site.execute("select published_at from posts where id = 1")
        return "open" if datetime.now(UTC) < expires else "gone"

    site.view = view
    site.warm("/unseen/link")
    store = pages.store  # a reader may be held up on its way there
    monkeypatch.setattr(pages, "store", lambda *args, **options: time.sleep(0.5) or store(*args, **options))
    site.write("update posts set published_at = now() + interval '2 s'")
    for _ in range(2):
        site.get("/unseen/link")
    site.execute("select pg_sleep_until(published_at + interval '0.1 s') from posts where id = 1")
    assert site.get("/unseen/link").text == "'gone'"


def test_a_date_or_a_time_with_no_zone_may_be_meant_in_several_ways(monkeypatch):
    noon = datetime(2040, 1, 2, 12, tzinfo=UTC)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        naive, day = set(moments([noon.replace(tzinfo=None)])), set(moments([noon.date(), datetime.max]))
    time.tzset()
    assert naive == {(noon + timedelta(hours=hours)).timestamp() for hours in (0, 5)}
    assert day == {(noon + timedelta(hours=hours)).timestamp() for hours in (-12, -7, 12, 17)}


def test_a_fragment_on_a_pools_thread_is_part_of_its_page(site):
    fragments = Fragments(config=site.config, redis_url=patient(site.redis_url))

    def part(_=None):
        return fragments.get_or_render("/declared/part", lambda: site.execute(TITLE)[0][0])

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        for name, on_thread in {
            "a": lambda: executor.submit(part).result(),
            "b": lambda: pool.map(part, [0]),
        }.items():
            part()
            site.view = lambda _, on_thread=on_thread: (site.execute("select name from authors"), on_thread())
            site.warm(f"/recorded/{name}")
            site.write("update posts set title = %s", [name])
            assert not site.cached(f"/recorded/{name}")
