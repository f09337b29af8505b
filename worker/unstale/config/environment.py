"""What differs between deployments, or holds a password, comes from the environment."""

import os
import re

from unstale.errors import MapError

# A site's own DATABASE_URL may have these, which libpq refuses. The schemes are SQLAlchemy's and GeoDjango's.
_ORM_SCHEME = re.compile(r"^(postgres(ql)?\+\w+|postgis)://")
_PRISMA_OPTIONS = {"schema", "pgbouncer", "connection_limit", "pool_timeout", "statement_cache_size"}


def database_url() -> str:
    url = _ORM_SCHEME.sub("postgresql://", _url("DATABASE_URL", "postgresql://user@localhost/site"))
    address, _, query = url.rpartition("?")
    if not address.startswith(("postgresql://", "postgres://")):
        return url
    kept = [option for option in query.split("&") if option.partition("=")[0] not in _PRISMA_OPTIONS]
    return f"{address}?{'&'.join(kept)}" if kept else address


def redis_url() -> str:
    return _url("REDIS_URL", "redis://localhost:6379")


def agent_secret() -> str:
    """Empty if the site runs no agent."""
    secret = os.environ.get("UNSTALE_AGENT_SECRET", "")
    if 0 < len(secret) < 16:
        raise MapError("UNSTALE_AGENT_SECRET needs at least 16 characters. Make one: openssl rand -hex 16")
    return secret


def edge_token() -> str:
    token = os.environ.get("UNSTALE_EDGE_TOKEN", "").strip()
    if not token:
        raise MapError("UNSTALE_EDGE_TOKEN is not set. The worker needs it to purge the map's [edge]")
    if not re.fullmatch(r"[!-~]+", token):
        raise MapError("UNSTALE_EDGE_TOKEN may hold only printable ASCII, with no spaces")
    return token


def _url(name: str, example: str) -> str:
    if url := os.environ.get(f"UNSTALE_{name}") or os.environ.get(name):
        return url
    raise MapError(f"{name} is not set. Set it, or UNSTALE_{name}, to a URL such as {example}")


def replica_urls(names: tuple[str, ...]) -> dict[str, str]:
    if missing := [name for name in names if not os.environ.get(name)]:
        raise MapError(f"{missing[0]} is not set. The map names it in `replicas`")
    return {name: os.environ[name] for name in names}
