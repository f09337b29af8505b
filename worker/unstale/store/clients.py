"""Makes redis-py's clients from a URL: one server, a Cluster, or a master behind Sentinels."""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.backoff import NoBackoff

from unstale.errors import MapError
from unstale.store.operation import Unavailable


def _flag(text: str) -> bool:
    return text.lower() not in ("0", "f", "false", "n", "no")


# The settings that we take from the URL. With TLS, we also take any `ssl_*`. All others are ignored: the
# site's own clients may share the URL, and their settings (decode_responses, protocol, retries) would break
# ours.
_SETTINGS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("username", "password", "client_name"), str),
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), float),
    **dict.fromkeys(("socket_keepalive", "ssl_check_hostname", "ssl_validate_ocsp"), _flag),
    **dict.fromkeys(("db", "ssl_min_version"), int),
    "ssl_cert_reqs": lambda text: text.lower().removeprefix("cert_"),  # Celery writes CERT_REQUIRED
}


class Clients:
    """`library` is `redis` or `redis.asyncio`, whose classes have the same names."""

    def __init__(self, url: str, timeout: float) -> None:
        self._options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        try:
            self._read(url)
        except ValueError:
            # The original error is hidden, since its message can quote a part of the password.
            raise MapError(
                "the Redis URL cannot be read. It looks like redis://user:password@host:6379/0, with "
                "rediss:// for TLS, or redis+sentinel://host:26379,host:26379/name. "
                "Percent-encode the password"
            ) from None
        self.timeout: float = self._options["socket_timeout"]

    def single(self, library: Any) -> Any:
        options = self._options_for(library)
        if not self.master:
            return library.Redis(**self._place, db=self._db, **options)
        sentinels = library.Sentinel(self._nodes, sentinel_kwargs=options | self._sentinel_login)
        return sentinels.master_for(self.master, db=self._db, **options)

    def cluster(self, library: Any) -> Any:
        before_6 = {} if hasattr(library.retry.Retry, "get_retries") else {"cluster_error_retry_attempts": 0}
        return library.RedisCluster(**self._place, **self._options_for(library), **before_6)

    def _options_for(self, library: Any) -> dict[str, Any]:
        # No retries: a request must not wait twice, and the worker starts its batch over instead.
        retry = library.retry.Retry(NoBackoff(), 0)
        return self._options | {"retry": retry, "protocol": 2, "max_connections": 10_000}

    def _read(self, url: str) -> None:
        parts, options = urlsplit(url), self._options
        query, sentinel = dict(parse_qsl(parts.query)), parts.scheme.endswith("+sentinel")
        scheme, path = parts.scheme.removesuffix("+sentinel"), unquote(parts.path)
        self.master, _, database = path.strip("/").partition("/") if sentinel else ("", "", path.strip("/"))
        if scheme not in ("redis", "rediss", "unix") or (sentinel and not self.master):
            raise ValueError
        tls = scheme == "rediss" or _flag(query.get("ssl", "no"))
        taken = [name for name in query if (tls if name.startswith("ssl_") else name in _SETTINGS)]
        options |= {name: _SETTINGS.get(name, str)(query[name]) for name in taken} | {"ssl": tls}
        options |= {name: unquote(v) for name in ("username", "password") if (v := getattr(parts, name))}
        self._db = options.pop("db", int(database) if database.isdecimal() and scheme != "unix" else 0)
        self._sentinel_login = {name: query.get(f"sentinel_{name}") for name in ("username", "password")}
        nodes = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
        self._nodes = [(n.hostname or "localhost", n.port or (26379 if sentinel else 6379)) for n in nodes]
        host, port = self._nodes[0]
        self._place = {"unix_socket_path": path} if scheme == "unix" else {"host": host, "port": port}


def closers(client: Any) -> list[Callable[[], Any]]:
    """The functions that close all of a client's connections. An asynchronous client's must be awaited."""
    if not (pool := getattr(client, "connection_pool", None)):  # a Cluster client has no single pool
        return [getattr(client, "aclose", None) or client.close]
    sentinels = pool.sentinel_manager.sentinels if hasattr(pool, "sentinel_manager") else ()
    return [pool.disconnect, *(sentinel.connection_pool.disconnect for sentinel in sentinels)]


def is_cluster(hello: Any) -> bool:
    """Reads the server's answer to HELLO."""
    facts = hello if isinstance(hello, dict) else dict(zip(hello[::2], hello[1::2], strict=True))
    version = facts[b"version"].decode()
    if int(version.partition(".")[0]) < 7:
        raise Unavailable(f"Redis {version} is too old: version 7 or later is needed, or Valkey")
    if facts[b"mode"] == b"sentinel":
        raise Unavailable("the Redis URL names a Sentinel. Write it as redis+sentinel://host:26379/name")
    return bool(facts[b"mode"] == b"cluster")
