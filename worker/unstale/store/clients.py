"""Makes redis-py's clients from a URL: one server, a Cluster, or a master behind Sentinels."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.backoff import NoBackoff
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url

from unstale.errors import MapError
from unstale.store.operation import Unavailable

SENTINEL_PORT = 26379


class Clients:
    """`library` is `redis` or `redis.asyncio`, whose classes have the same names."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url = url
        # No retries: a request must not wait twice, and the worker starts its batch over instead.
        self._options = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "protocol": 2}
        try:
            parts = urlsplit(url)
            self.timeout = float(dict(parse_qsl(parts.query)).get("socket_timeout", timeout))
            self._sentinel = _sentinel_settings(url) if parts.scheme.endswith("+sentinel") else None
            if not self._sentinel:
                parse_url(url)  # type: ignore[no-untyped-call]
        except ValueError:
            # The library's message can quote a part of the password.
            raise MapError(
                "the Redis URL cannot be read. It looks like redis://user:password@host:6379/0, with "
                "rediss:// for TLS, or redis+sentinel://host:26379,host:26379/name. "
                "Percent-encode the password"
            ) from None

    def single(self, library: Any) -> Any:
        options = self._options | {"retry": library.retry.Retry(NoBackoff(), 0), "max_connections": 10_000}
        if not self._sentinel:
            return library.Redis.from_url(self._url, **options)
        addresses, master, transport, login, sentinel_login = self._sentinel
        options |= transport
        sentinels = library.Sentinel(addresses, sentinel_kwargs=options | sentinel_login)
        return sentinels.master_for(master, **options, **login)

    def cluster(self, library: Any) -> Any:
        retry = library.retry.Retry(NoBackoff(), 0)
        return library.RedisCluster.from_url(self._url, retry=retry, max_connections=10_000, **self._options)


def sentinels_of(client: Any) -> Any:
    """Their connections stay open when a master's client is closed."""
    return getattr(getattr(client, "connection_pool", None), "sentinel_manager", None)


def is_cluster(hello: Any) -> bool:
    """Reads the server's answer to HELLO."""
    facts = hello if isinstance(hello, dict) else dict(zip(hello[::2], hello[1::2], strict=True))
    version = facts[b"version"].decode()
    if int(version.partition(".")[0]) < 7:
        raise Unavailable(f"Redis {version} is too old: version 7 or later is needed, or Valkey")
    if facts[b"mode"] == b"sentinel":
        raise Unavailable("the Redis URL names a Sentinel. Write it as redis+sentinel://host:26379/name")
    return bool(facts[b"mode"] == b"cluster")


def _sentinel_settings(url: str) -> tuple[Any, ...]:
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    username, _, password = map(unquote, credentials.partition(":"))
    master, _, database = parts.path.strip("/").partition("/")
    if not master:
        raise ValueError
    nodes = [urlsplit(f"//{host}") for host in hosts.split(",")]
    parsers: Any = URL_QUERY_ARGUMENT_PARSERS
    transport = {name: parsers.get(name, str)(value) for name, value in parse_qsl(parts.query)}
    sentinel_login = {name: transport.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return (
        [(node.hostname, node.port or SENTINEL_PORT) for node in nodes],
        unquote(master),
        transport | ({"ssl": True} if parts.scheme.startswith("rediss") else {}),
        {"username": username or None, "password": password or None, "db": int(database or 0)},
        sentinel_login,
    )
