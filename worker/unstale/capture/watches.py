"""What a map needs watched: the tables of its queries, and those that recorded pages may read."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

from unstale.compiler import Watch, compile_map, merge_watches, watches
from unstale.compiler.fields import Form
from unstale.config import Map, Record
from unstale.errors import MapError
from unstale.postgres import Column, describe
from unstale.postgres.connection import Connection, read
from unstale.postgres.templates import template
from unstale.query import resolve_record
from unstale.query.tree import kind_of
from unstale.tags import DIGEST_KINDS

# Names of tables and columns whose values recording never logs. A key among them is logged as a short digest.
SECRET = re.compile(
    r"session|token|passw|passphrase|passcode|secret|credential|apikey|oauth|nonce|signature|encrypted"
    r"|verif|confirm|activation|invit|recovery|magic_?link"
    r"|(?<![a-z])(key|hash|hashed|digest|salt|pass|pwd|pin|[th]?otp|mfa|jwt|jti|sid|sess|reset|ssn)(e?s)?(?![a-z])"
)


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(SECRET.search(words.lower()) or SECRET.search(name.lower()))


def declared_watches(conn: Connection, config: Map) -> dict[str, Watch]:
    """Raises MapError with all that is wrong in the map's SQL."""
    compiled = compile_map(conn, config).values()
    if errors := [str(result) for result in compiled if isinstance(result, MapError)]:
        raise MapError("\n".join(errors))
    return watches(query for result in compiled if not isinstance(result, MapError) for query in result)


def map_watches(conn: Connection, config: Map, without: Collection[str] = ()) -> dict[str, Watch]:
    """`without` is tables that recording is to leave alone."""
    declared = declared_watches(conn, config)
    if not any(route.record for route in config.routes):
        return declared
    recorded = [watch for table, watch in record_watches(conn, config.record).items() if table not in without]
    return merge_watches([*declared.values(), *recorded])


def left_out(conn: Connection, config: Map) -> list[str]:
    """The tables that only a wildcard of `[record] tables` asks for, and that belong to another role."""
    if not any(route.record for route in config.routes):
        return []
    named = replace(config.record, tables=tuple(entry for entry in config.record.tables if "*" not in entry))
    others = {name for name, *_, ours in read(conn, template("install/recordable.sql")) if not ours}
    return sorted(
        others.intersection(record_watches(conn, config.record)).difference(recorded_tables(conn, named))
    )


def record_watches(conn: Connection, record: Record) -> dict[str, Watch]:
    """Recorded SQL is not known in advance, so watch every column, and capture those it may search by."""
    ignore = resolve_record(conn, record)
    tables = {
        name: short for name, short in recorded_tables(conn, record).items() if name not in ignore.tables
    }
    found = {}
    for name, columns in sorted(describe(conn, tables).items()):
        ignored = ignore.columns_of(name)
        fields = (_field(column, tables[name]) for column in columns.values() if column.name not in ignored)
        found[name] = Watch(name, None, frozenset(filter(None, fields)), ignored)
    return found


def _field(column: Column, table: str) -> str | None:
    if not (looks_secret(column.name) or looks_secret(table)):
        return Form.VALUE.field(column.name) if column.searchable else None
    return Form.DIGEST.field(column.name) if column.keyed and kind_of(column) in DIGEST_KINDS else None


def recorded_tables(conn: Connection, record: Record) -> dict[str, str]:
    """From each table's qualified name to its bare one. Wildcards skip partitions and extensions' tables."""
    candidates = read(conn, template("install/recordable.sql"))
    tables: dict[str, str] = {}
    for entry in record.tables:
        in_schema, _, pattern = entry.replace('"', "").rpartition(".")
        found = {
            name: short
            for name, schema, short, visible, only_by_name, _ in candidates
            if (fnmatchcase(schema, in_schema) if in_schema else visible)
            and (short == pattern or (fnmatchcase(short, pattern) and not only_by_name))
        }
        if not found and "*" not in entry:
            raise MapError(f'[record] tables: there is no table "{entry}"')
        tables |= found
    return tables
