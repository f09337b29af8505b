"""Reads `unstale.toml`, and says what is wrong with it."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import urlsplit

import msgspec

from unstale.config.cookies import IGNORED_COOKIES
from unstale.config.edge import EdgeKeys, read_edge
from unstale.config.ignored_text import compile_ignored_text
from unstale.config.integrations import check_off
from unstale.config.map import Map, Record, Route
from unstale.config.patterns import parse_pattern
from unstale.errors import MapError
from unstale.tags import digest

MAX_BYTES = 4_000_000
MAX_BACKGROUND_RENDERS = 256
AUDIT_SECONDS = 30.0  # by default, unless max_staleness is less
DEFAULTS = "..."  # in a list of names to ignore, it stands for our own
CLICK_IDS = (
    *("utm_*", "gclid", "gclsrc", "gad_source", "gbraid", "wbraid", "dclid", "srsltid", "_ga", "_gl"),
    *("fbclid", "msclkid", "twclid", "ttclid", "igshid", "yclid", "mc_cid", "mc_eid"),
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_TOKEN = re.compile(r"[!#$%&'+.^_`|~0-9A-Za-z-]+")


class _RouteKeys(msgspec.Struct):
    reads: tuple[str, ...] | None = None
    ttl: str | None = None
    on_change: Literal["delete", "render"] | None = None
    query: dict[str, str | int | float | bool] = {}
    vary: tuple[str, ...] = ()
    vary_cookies: tuple[str, ...] = ()
    record: bool = False
    accept: tuple[str, ...] = ()
    ignore_text: tuple[str, ...] = ()


class _RecordKeys(msgspec.Struct):
    tables: tuple[str, ...] = ("public.*",)
    ignore: tuple[str, ...] = ()
    recompute: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    unshown: tuple[str, ...] = ()
    no_trigger: tuple[str, ...] = ()


class _MapKeys(msgspec.Struct):
    namespace: str = ""
    origin: str | None = None
    max_staleness: str = "30s"
    max_memory: str | int | float | None = None
    audit_every: str | None = None
    background_renders: int = 4
    reads: tuple[str, ...] = ()
    routes: dict[str, Any] = {}
    record: dict[str, Any] = {}
    edge: dict[str, Any] | None = None
    ignore_cookies: tuple[str, ...] = (DEFAULTS,)
    ignore_query: tuple[str, ...] | None = None
    ignore_headers: tuple[str, ...] = ()
    trusted_proxies: tuple[str, ...] = ()
    replicas: tuple[str, ...] = ()


Keys = TypeVar("Keys", bound=msgspec.Struct)


def load_map(path: str | os.PathLike[str] | None = None) -> Map:
    path = Path(path or os.environ.get("UNSTALE_CONFIG") or "unstale.toml")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = "Name the map with --config or UNSTALE_CONFIG, or write one with `unstale init`"
        raise MapError(f"{path}: no such file. {hint}") from None
    except OSError as error:
        raise MapError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise MapError(f"{path}: the file is not UTF-8. Save it as UTF-8") from None
    return parse_map(text, str(path))


def parse_map(text: str, source: str = "unstale.toml") -> Map:
    with _within(source):
        if len(text) > MAX_BYTES:
            raise ValueError(f"the map is longer than {MAX_BYTES:,} characters")
        keys = _convert(_parse_toml(text), _MapKeys)
        keys.ignore_cookies = _with_defaults(keys.ignore_cookies, IGNORED_COOKIES)
        ignore_query = (
            CLICK_IDS if keys.ignore_query is None else _with_defaults(keys.ignore_query, CLICK_IDS)
        )
        if not re.fullmatch(r"[a-z0-9_]{0,30}", keys.namespace):
            raise ValueError("namespace takes up to 30 lower-case letters, digits and underscores")
        if not keys.routes:
            raise ValueError('the map has no routes. Add one, such as [routes."/blog/{slug}"]')
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in keys.replicas):
            raise ValueError('replicas names environment variables that hold URLs: ["REPLICA_URL"]')
        for name in keys.ignore_headers:
            if not _TOKEN.fullmatch(name.replace("*", "x")):
                raise ValueError(f'ignore_headers: "{name}" is not the name of a header')
        with _within("[record]"):
            record = Record(**msgspec.structs.asdict(_convert(keys.record, _RecordKeys)))
            check_off(record.off)
        with _within("[edge]"):
            edge = None if keys.edge is None else read_edge(_convert(keys.edge, EdgeKeys))
        with _within("trusted_proxies"):
            proxies = tuple(ip_network(network, strict=False) for network in keys.trusted_proxies)
        if not 0 <= keys.background_renders <= MAX_BACKGROUND_RENDERS:
            raise ValueError(f"background_renders takes a number from 0 to {MAX_BACKGROUND_RENDERS}")
        max_staleness = _duration_or_off("max_staleness", keys.max_staleness)
        audit_every: float | None = min(max_staleness or AUDIT_SECONDS, AUDIT_SECONDS)
        if keys.audit_every is not None:
            audit_every = _duration_or_off("audit_every", keys.audit_every)
        return Map(
            source=source,
            namespace=keys.namespace,
            origin=_origin(keys.origin) if keys.origin is not None else None,
            max_staleness=max_staleness,
            max_memory=None if keys.max_memory is None else _size("max_memory", keys.max_memory),
            audit_every=audit_every,
            background_renders=keys.background_renders if keys.origin else 0,
            reads=keys.reads,
            routes=_routes(keys, record),
            record=record,
            edge=edge,
            ignore_cookies=keys.ignore_cookies,
            ignore_query=ignore_query,
            sets_ignore_query=keys.ignore_query is not None,
            ignore_headers=tuple(name.lower() for name in keys.ignore_headers),
            trusted_proxies=proxies,
            replicas=keys.replicas,
        )


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # A pasted quote or space can look just like the plain one.
        place = re.search(r"line (\d+), column (\d+)", str(error))
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        if found == "`":
            raise ValueError(f"{error}: found a backtick. Take out any ``` line that Markdown left") from None
        name = "" if found.isascii() else unicodedata.name(found, ascii(found))
        raise ValueError(f"{error}: found a {name.lower()}" if name else error) from None


def _with_defaults(names: tuple[str, ...], defaults: tuple[str, ...]) -> tuple[str, ...]:
    # Editors turn three dots into one character.
    return tuple(found for name in names for found in (defaults if name in (DEFAULTS, "…") else [name]))


def _routes(keys: _MapKeys, record: Record) -> tuple[Route, ...]:
    routes: dict[str, Route] = {}
    for text, table in keys.routes.items():
        with _within(f'route "{text}"'):
            route = _route(text, _convert(table, _RouteKeys), keys, record)
            if (twin := routes.setdefault(route.pattern.regex.pattern, route)) is not route:
                raise ValueError(f'it matches the same URLs as "{twin.pattern}"')
            if route.on_change == "render" and not keys.origin:
                raise ValueError('on_change = "render" needs `origin`, the address of the site itself')
    return tuple(routes.values())


def _route(text: str, keys: _RouteKeys, shared: _MapKeys, record: Record) -> Route:
    pattern = parse_pattern(text)
    if keys.reads is None and not keys.record and not shared.reads:
        raise ValueError("it needs `reads` or `record = true`. A page that reads nothing has reads = []")
    if clash := keys.query.keys() & set(pattern.params):
        raise ValueError(f'"{clash.pop()}" is both in the path and in `query`')
    for name in (*keys.vary, *keys.vary_cookies):
        if not _TOKEN.fullmatch(name):
            raise ValueError(f'"{name}" is not the name of a header or a cookie')
    with _within("ttl"):
        ttl = parse_duration("1d" if keys.ttl is None else keys.ttl)
    with _within("ignore_text"):
        ignore_text = compile_ignored_text(keys.ignore_text)
    ignored = shared.ignore_cookies, shared.ignore_query is None
    definition = (text, keys, shared.reads, ignored, record if keys.record else None)
    return Route(
        pattern=pattern,
        reads=keys.reads or (),
        ttl=ttl,
        sets_ttl=keys.ttl is not None,
        on_change=keys.on_change or ("render" if shared.origin else "delete"),
        query={name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in keys.query.items()},
        vary=tuple(name.lower() for name in keys.vary),
        vary_cookies=keys.vary_cookies,
        record=keys.record,
        accept=frozenset(keys.accept),
        ignore_text=ignore_text,
        ignore_text_as_written=keys.ignore_text,
        id=digest(msgspec.json.encode(definition, order="deterministic").decode(), 16),
    )


def _origin(url: str) -> str:
    with _within("origin"):
        parts = urlsplit(url.rstrip("/"))
        extra = parts.path or parts.query or parts.fragment or parts.username
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or extra:
            raise ValueError('give a scheme, a host and a port alone, such as "http://127.0.0.1:8000"')
        return parts.geturl()


def _duration_or_off(key: str, text: str) -> float | None:
    with _within(key):
        return None if text == "off" else parse_duration(text)


def parse_duration(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*", text)
    if not found:
        raise ValueError(f'"{text}" is not a duration such as "30s", "15m", "12h" or "7d"')
    seconds = float(found[1]) * _SECONDS[found[2]]
    if not 1 <= seconds <= 3650 * _SECONDS["d"]:
        raise ValueError(f'"{text}" is not between "1s" and "3650d"')
    return seconds


def _size(key: str, given: object) -> int:
    with _within(key):
        found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt])i?b\s*", str(given).lower())
        if not found:
            raise ValueError(f'"{given}" is not a size such as "256MB" or "2GB"')
        size = float(found[1]) * _BYTES[found[2]]
        if not _BYTES["m"] <= size <= 100 * _BYTES["t"]:
            raise ValueError(f'"{given}" is not between "1MB" and "100TB"')
        return int(size)


def _convert(table: object, kind: type[Keys]) -> Keys:
    known = kind.__struct_fields__
    for key in table if isinstance(table, dict) else ():
        if key in known:
            continue
        if kind is not _MapKeys and key in _MapKeys.__struct_fields__:
            raise ValueError(f'unknown key "{key}". It belongs at the top of the file, above every [table]')
        close = get_close_matches(key, known, n=1)
        hint = f'Did you mean "{close[0]}"?' if close else f"The keys are {', '.join(known)}"
        raise ValueError(f'unknown key "{key}". {hint}')
    if isinstance(table, dict):
        _check_choices(table, kind)
    return msgspec.convert(table, kind)


def _check_choices(table: dict[str, Any], kind: type[Keys]) -> None:
    """For each key that takes one of a few words. msgspec's own error does not list them."""
    for field in msgspec.structs.fields(kind):
        types = field.type, *get_args(field.type)  # that of an optional key is a union
        choices = [word for each in types if get_origin(each) is Literal for word in get_args(each)]
        is_expected = field.required or field.name in table
        if choices and is_expected and table.get(field.name) not in choices:
            listed = ", ".join(f'"{choice}"' for choice in choices)
            raise ValueError(f"{field.name} takes one of {listed}")


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise MapError(f"{place}: nested too deeply") from None
    except (ValueError, MapError) as error:
        raise MapError(f"{place}: {str(error).replace('`$.', '`')}") from None
