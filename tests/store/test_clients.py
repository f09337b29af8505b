"""Every kind of Redis and URL, through both links. CI runs this on the oldest redis-py too."""

import asyncio
from contextlib import closing

import pytest

from tests.topologies import Sentinel, ask, redis_cluster, self_signed
from unstale.demo.servers import Redis, free_port
from unstale.errors import MapError
from unstale.store.inbox import clock
from unstale.store.link import AsyncLink, Link
from unstale.store.operation import SHARDS, Call, Read, Unavailable

FOREIGN = (
    "decode_responses=True&protocol=3&retry_on_timeout=true&retry_on_error=x&retry=3&encoding=utf-16"
    "&max_connections=0&health_check_interval=often&timeout=1&ssl_cert_reqs=CERT_NONE&never_heard_of=1"
)


def blocking(url, operation):
    with closing(Link(url, "unstale", timeout=10)) as link:
        return link.run(operation)


def asynchronous(url, operation):
    async def use():
        link = AsyncLink(url, "unstale", timeout=10)
        try:
            return await link.run(operation)
        finally:
            await link.close()

    return asyncio.run(use())


both = pytest.mark.parametrize("run", [blocking, asynchronous])


def use_every_shard():
    for shard in (shards := (yield SHARDS)):
        assert (yield from clock(shard)) > 0
        yield Call(("SET", shard.key("test"), b"\xff"))
        test, none = shard.key("test"), shard.key("none")
        yield Call(("APPEND", test, "more"))
        assert (yield Read(shard.name, (none,), test)) == [None, b"\xffmore"]
        assert (yield Read(shard.name, (none,), test, 2)) == [None, b"\xffm"]
        assert (yield Read(shard.name, (test,), none, 2)) == [b"\xffmore", b""]
    return len(shards)


@both
def test_settings_meant_for_other_clients_are_ignored(run, redis_url):
    assert run(f"{redis_url}?{FOREIGN}", use_every_shard()) == 1


def test_a_cluster_and_sentinels_work_with_those_settings_too(redis_server):
    with redis_cluster() as nodes, Sentinel(redis_server) as sentinel:
        for run in blocking, asynchronous:
            assert run(f"{nodes[0].url()}?{FOREIGN}", use_every_shard()) == 16
            assert run(f"{sentinel.master_url}?{FOREIGN}", use_every_shard()) == 1


def test_the_login_the_database_tls_and_a_socket_are_taken_from_the_url(tmp_path):
    certificate, key = map(str, self_signed(tmp_path))
    port, socket = free_port(), tmp_path / "r"
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key]
    with Redis([*tls, "--tls-auth-clients", "no", "--unixsocket", str(socket)]) as server:
        ask(server, "ACL", "SETUSER", "cache", "on", ">p@ss", "~*", "+@all")

        def whoami():
            info = yield Call(("CLIENT", "INFO"))
            return {b"db=3", b"user=cache"} <= set(info.split())

        secure = f"rediss://cache:p%40ss@127.0.0.1:{port}/3"
        for run in blocking, asynchronous:
            assert run(f"{secure}?ssl_ca_certs={certificate}", whoami())
            assert run(f"{secure}?ssl_cert_reqs=CERT_NONE&ssl_check_hostname=false", whoami())
            assert run(f"unix://cache:p%40ss@{socket}?db=3", whoami())
            # A TLS setting that cannot be honoured is never skipped.
            for url in secure, f"{secure}?ssl_ca_certs={certificate}&ssl_unknown=1", f"{server.url()}?db=99":
                with pytest.raises(Unavailable):
                    run(url, whoami())


@both
def test_a_connection_that_the_server_closed_is_replaced(run, redis_server):
    def use():
        before = yield Call(("CLIENT", "ID"))
        ask(redis_server, "CLIENT", "KILL", "ID", before)
        return before != (yield Call(("CLIENT", "ID")))

    assert run(redis_server.url(), use())


@pytest.mark.parametrize("url", ["http://h", "redis://:se/cret@h", "redis+sentinel://h", "redis://h?db=x"])
def test_a_url_that_cannot_be_read_is_refused_at_the_start_without_its_password(url):
    with pytest.raises(MapError, match="cannot be read") as caught:
        Link(url, "unstale")
    assert "cret" not in str(caught.value)
