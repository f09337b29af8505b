"""What a map needs watched: the tables of its queries, and those that recorded pages may read."""

import re
from fnmatch import fnmatchcase

from unstale.compiler import Watch, compile_map, merge_watches, watches
from unstale.config import Map, Record
from unstale.errors import MapError
from unstale.postgres import describe
from unstale.postgres.connection import Connection, read
from unstale.postgres.templates import template
from unstale.query import resolve_ignore

# Names of tables and columns whose values recording never logs. A false match only costs precision.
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


def map_watches(conn: Connection, config: Map) -> dict[str, Watch]:
    declared = declared_watches(conn, config)
    if not any(route.record for route in config.routes):
        return declared
    return merge_watches([*declared.values(), *record_watches(conn, config.record).values()])


def record_watches(conn: Connection, record: Record) -> dict[str, Watch]:
    """Recorded SQL is not known in advance, so watch every column and capture those it may search by."""
    ignore = resolve_ignore(conn, record.ignore)
    tables = {
        name: short for name, short in recorded_tables(conn, record).items() if name not in ignore.tables
    }
    found = {}
    for name, columns in sorted(describe(conn, tables).items()):
        ignored = ignore.columns_of(name)
        captured = frozenset(
            column
            for column, facts in columns.items()
            if facts.searchable
            and not (column in ignored or looks_secret(column) or looks_secret(tables[name]))
        )
        found[name] = Watch(name, None, captured, ignored)
    return found


def recorded_tables(conn: Connection, record: Record) -> dict[str, str]:
    """Qualified names, with the bare ones. Wildcards pass over partitions and extensions' tables."""
    candidates = read(conn, template("install/recordable.sql"))
    tables: dict[str, str] = {}
    for entry in record.tables:
        in_schema, _, pattern = entry.replace('"', "").rpartition(".")
        found = {
            name: short
            for name, schema, short, visible, only_by_name in candidates
            if (fnmatchcase(schema, in_schema) if in_schema else visible)
            and (short == pattern or (fnmatchcase(short, pattern) and not only_by_name))
        }
        if not found and "*" not in entry:
            raise MapError(f'[record] tables: there is no table "{entry}"')
        tables |= found
    return tables
