"""The store under a real worker and a real reader."""

import asyncio
import os
import signal

import httpx
import redis

from tests.blog import MAP, RETITLE_A, SCHEMA, A, B
from tests.harness import HOST, patient
from tests.store.cache import indexed
from tests.topologies import ask
from tests.waiting import eventually
from unstale.asgi import CacheMiddleware
from unstale.demo.servers import Redis
from unstale.store import survey
from unstale.store.operation import SHARDS


def use_reader(site, redis_url, app=None):
    app = CacheMiddleware(app or site._app, config=site.config, redis_url=redis_url)
    site._client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=f"http://{HOST}")


def get_at_once(site, targets):
    async def get_all():
        await asyncio.gather(*map(site._client.get, targets))

    site._submit(get_all()).result(60)


async def large_page(_scope, _receive, send):
    """Of a type that is not compressed."""
    headers = [(b"content-type", b"image/png"), (b"content-length", b"60000")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": bytes(60_000)})


def test_a_flood_of_large_pages_costs_neither_the_sites_keys_nor_the_popular_pages(deploy):
    options = ["--maxmemory", "25mb", "--maxmemory-policy", "allkeys-lru"]
    with Redis(options) as server, redis.Redis.from_url(server.url()) as client:
        client.mset({f"session:{number}": os.urandom(2000) for number in range(2000)})
        site = deploy(SCHEMA, MAP, redis_url=server.url())
        use_reader(site, patient(server.url()), large_page)
        popular = [f"/list?popular={number}" for number in range(10)]
        for _ in range(10):
            get_at_once(site, popular)
        for first in range(0, 1100, 20):
            junk = [f"/list?junk={number}" for number in range(first, first + 20)]
            for _ in range(3):
                get_at_once(site, junk)
        assert client.info()["evicted_keys"] == 0
        assert site.cached(*popular) == popular
        memory = site.link.run(survey.memory())
        assert memory.limit / 2 < memory.used <= memory.limit == 25 * 2**20 // 4
        site.warm("/list?new=1")
        site.stop_worker()


def test_a_recorded_list_is_not_dropped_by_a_row_that_it_no_longer_shows(deploy, db):
    schema = "create table items (id int primary key, name text); create table shown (first int)"
    site = deploy(schema, 'routes."/list" = { record = true, accept = ["unseen"] }')
    site.execute("insert into items select generate_series(0, 50), ''; insert into shown values (0)")

    def render(*_):
        [(first,)] = db.execute("select first from shown")
        rows = [db.execute("select name from items where id = %s", [first + n]).fetchall() for n in range(5)]
        return 200, repr(rows)

    site._render = render
    for _ in range(40):
        db.execute("update shown set first = first + 1")
        site.sync()
        eventually(lambda: site.hit("/list"))
    with redis.Redis.from_url(site.redis_url) as client:
        # Its URL, `shown` and five items.
        eventually(lambda: len(indexed(client, *site.link.perform(SHARDS))) == 7)
    site.write("update items set name = 'new' where id < 40")
    assert site.cached("/list")
    site.write("update items set name = 'new' where id = 40")
    assert not site.cached("/list")


def test_after_a_thaw_no_old_page_is_served_however_late_the_worker_is(deploy):
    with Redis() as server:
        site = deploy(SCHEMA, 'max_staleness = "1h"' + MAP, redis_url=server.url())
        use_reader(site, f"{server.url()}?socket_timeout=1")
        site.warm(A, B)
        site.stop_worker()
        server.process.send_signal(signal.SIGSTOP)
        site.execute(RETITLE_A)
        assert "New A" in site.get(A).text
        server.process.send_signal(signal.SIGCONT)

        def reader_has_reached_redis():
            assert "New A" in site.get(A).text
            return ask(server, "LLEN", "unstale:{0}#inbox") > asked

        asked = ask(server, "LLEN", "unstale:{0}#inbox")
        eventually(reader_has_reached_redis)
        assert site.cached(A) == [A]
        site.start_worker()
        eventually(lambda: site.hit(B))
        assert "New A" in site.get(A).text
        site.stop_worker()


def test_no_setting_and_no_error_of_redis_fails_a_request(deploy):
    with Redis() as server:
        site = deploy(SCHEMA, MAP, redis_url=server.url())
        use_reader(site, f"{server.url()}?decode_responses=True&protocol=3&unknown=1&socket_timeout=10")
        site.warm(A)
        site.stop_worker()
        for fault in (
            ("HSET", "unstale:{0}:site.test/posts/b", "not", "a page"),
            ("CONFIG SET", "maxmemory", 1),
            ("CONFIG SET", "min-replicas-to-write", 1),
            ("ACL", "SETUSER", "default", "-@scripting"),
            ("ACL", "SETUSER", "default", "-@all"),
        ):
            ask(server, *fault)
            responses = [site.get(target) for target in (A, B, B, B)]
            assert [(r.status_code, "Post" in r.text) for r in responses] == [(200, True)] * 4, fault


def test_a_worker_on_a_redis_that_forbids_time_says_so_and_ends(deploy):
    with Redis() as server:
        site = deploy(SCHEMA, MAP, redis_url=server.url(), worker=False)
        ask(server, "ACL", "SETUSER", "default", "-time")
        with site.daemon() as process:
            assert process.wait(60) != 0
        assert "forbids TIME in scripts" in process.log.read_text()
