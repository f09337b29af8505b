"""Redis restored, emptied, full, failed over, locked down and spread over nodes."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.blog import MAP, PAGES, RETITLE_A, SCHEMA, A, B
from tests.topologies import Sentinel, ask, follow, redis_cluster, self_signed
from tests.waiting import eventually
from unstale.daemon.cycle import LONG_CHUNK
from unstale.daemon.leadership import TERM_SECONDS
from unstale.daemon.worker import Worker
from unstale.demo.servers import Redis, free_port
from unstale.store.link import AsyncLink
from unstale.store.operation import SHARDS, Unavailable
from unstale.store.session import Session

MORE_POSTS = "; insert into posts select n, 'p' || n, 'old' from generate_series(10, 49) n"
POSTS = [f"/posts/p{number}" for number in range(10, 50)]


def synced(site):
    try:
        site.sync()
    except Unavailable:
        return False
    return True


def test_a_deleted_page_does_not_return_with_an_old_snapshot(blog):
    with Redis() as server:
        site = blog(redis_url=server.url())
        ask(server, "SAVE")
        site.write(RETITLE_A)
        site.sync()  # so that Postgres no longer holds the change
        server.stop()
        server.start()
        eventually(lambda: synced(site))
        assert "New A" in site.get(A).text
        assert site.metric("flushes_total", cause="behind") == 1
        eventually(lambda: site.hit(B))
        site.stop_worker()


def test_a_deleted_page_does_not_return_with_a_failover_to_a_replica_that_is_behind(blog):
    with Redis() as master, Redis() as replica:
        follow(replica, master)
        with Sentinel(master) as sentinel:
            site = blog(redis_url=sentinel.master_url)
            eventually(lambda: ask(replica, "EXISTS", "unstale:{0}:site.test/posts/a"))
            eventually(lambda: ask(sentinel, "SENTINEL", "REPLICAS", "cache"))
            ask(replica, "CONFIG SET", "masterauth", "cut off")
            ask(master, "CLIENT", "KILL", "TYPE", "replica")
            site.write(RETITLE_A)
            site.sync()
            assert ask(replica, "EXISTS", "unstale:{0}:site.test/posts/a")
            master.stop()
            sentinel.down_after(1000)
            eventually(lambda: synced(site), 60)
            assert "New A" in site.get(A).text
            assert site.metric("flushes_total", cause="behind") == 1
            eventually(lambda: site.hit(B))
            site.stop_worker()


def test_a_long_chunk_that_redis_does_not_take_stays_in_the_log(blog, monkeypatch):
    """Another thread sends it, and the batch must wait to hear how that went."""
    site, invalidate, failed_on = blog(), Session.invalidate, []

    def fail_once(session, outdated):
        if not failed_on:
            failed_on.append(threading.current_thread().name)
            raise Unavailable("Redis: not now")
        return invalidate(session, outdated)

    monkeypatch.setattr(Session, "invalidate", fail_once)
    site.write(f"{RETITLE_A}; insert into posts select generate_series(10, 10 + {LONG_CHUNK})")
    assert failed_on[0].startswith("invalidate")
    assert site.cached(A, B) == [B]


def test_a_closed_link_leaves_no_connection_to_a_sentinel(redis_server):
    async def use_and_close(link):
        await link.perform(SHARDS)
        await link.close()

    with Sentinel(redis_server) as sentinel:
        link = AsyncLink(sentinel.master_url, "unstale", timeout=10)
        asyncio.run(use_and_close(link))
        eventually(lambda: ask(sentinel, "INFO")["connected_clients"] == 1)


def test_two_workers_settle_although_opening_every_shard_outlasts_a_term(deploy, monkeypatch):
    def distant_session(*arguments, **options):
        time.sleep(TERM_SECONDS / 10)
        return Session(*arguments, **options)

    monkeypatch.setattr("unstale.daemon.cycle.Session", distant_session)
    with redis_cluster() as nodes, ThreadPoolExecutor() as pool:
        site = deploy(SCHEMA, MAP, redis_url=nodes[0].url(), worker=False)
        other = Worker(site.config, site.database_url, site.redis_url)
        pool.submit(other.run)
        try:
            site.start_worker()
            site.stop_worker()
        finally:
            other.stop()


def test_the_cache_fills_again_after_flushall(blog, redis_server):
    site = blog()
    ask(redis_server, "FLUSHALL")
    site.write(RETITLE_A)
    site.warm(*PAGES)
    assert "New A" in site.get(A).text
    assert site.metric("flushes_total", cause="lost") == 1


def test_a_change_made_while_redis_is_frozen_is_applied_when_it_thaws(blog):
    with Redis() as server:
        site = blog(redis_url=server.url())
        server.process.send_signal(signal.SIGSTOP)
        site.execute(RETITLE_A)
        eventually(lambda: not site.worker.readiness()[0])
        server.process.send_signal(signal.SIGCONT)
        site.sync()
        assert site.cached(A, B) == [B]
        site.stop_worker()


@pytest.mark.parametrize(
    "policy",
    [
        "noeviction",
        "volatile-ttl",
        *(f"{keys}-{order}" for keys in ("allkeys", "volatile") for order in ("lru", "lfu", "random")),
    ],
)
def test_no_page_is_stale_when_redis_is_full(deploy, policy):
    with Redis(["--maxmemory-policy", policy]) as server, redis.Redis.from_url(server.url()) as client:
        site = deploy(SCHEMA + MORE_POSTS, MAP, redis_url=server.url())
        site.warm(*POSTS)
        for number in range(40):
            client.set(f"other:{number}", os.urandom(50_000), ex=3600)
        client.config_set("maxmemory", client.info()["used_memory"] - 1_000_000)
        site.write("update posts set title = 'new' where id % 2 = 0")
        assert ["new" in site.get(target).text for target in POSTS] == [True, False] * 20
        assert policy == "noeviction" or client.info()["evicted_keys"]
        site.stop_worker()


def test_a_user_with_few_rights_works_over_tls(blog, tmp_path):
    certificate, key = map(str, self_signed(tmp_path))
    port = free_port()
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key]
    with Redis([*tls, "--tls-auth-clients", "no"]) as server:
        ask(server, "ACL", "SETUSER", "cache", "on", ">p@ss", "~unstale:*", "+@all", "-@dangerous", "+info")
        site = blog(redis_url=f"rediss://cache:p%40ss@127.0.0.1:{port}?ssl_ca_certs={certificate}")
        site.write(RETITLE_A)
        assert site.cached(A, B) == [B]
        assert site.command("status").returncode == 0
        assert ask(server, "ACL", "LOG") == []
        site.stop_worker()


def test_a_cluster_holds_pages_on_every_node_and_a_restored_node_loses_only_its_own(deploy):
    with redis_cluster() as nodes:
        site = deploy(SCHEMA + MORE_POSTS, MAP, redis_url=nodes[0].url())
        site.warm(*POSTS)
        assert all(ask(node, "KEYS", "*site.test/posts/*") for node in nodes)
        kept = len(ask(nodes[0], "KEYS", "*site.test/posts/*") + ask(nodes[1], "KEYS", "*site.test/posts/*"))

        ask(nodes[2], "SAVE")
        site.sync()
        site.sync()
        nodes[2].stop()
        nodes[2].start()
        eventually(lambda: synced(site))
        assert len(site.cached(*POSTS)) == kept

        eventually(lambda: all([site.hit(target) for target in POSTS]))  # noqa: C419
        site.write("update posts set title = 'new' where id % 2 = 0")
        assert site.cached(*POSTS) == POSTS[1::2]
        site.stop_worker()
