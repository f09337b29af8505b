"""The map that `init` writes. What it knows of each package is a row of packages.toml."""

import json
from collections.abc import Collection, Iterable
from glob import escape
from importlib.resources import files

import msgspec

from unstale import capture
from unstale.errors import Problem
from unstale.postgres import Catalog
from unstale.postgres.connection import read
from unstale.postgres.templates import template
from unstale.query import resolve_ignore

_ALL_PAGES = """\
# Every page depends on whatever SQL its render ran.
[routes."/{rest:path}"]
record = true
"""
_VARY_COOKIES = "# Each value of these cookies gets its own copy of a page.\n"
_IGNORE_HEADERS = "# The site's own scripts send these with each request, and no page shows them.\n"
_RECORD = "[record]\n# Where `unstale install` puts triggers.\n"
_NO_TRIGGER = """\
# Writes to these tables pay for no trigger. A page that reads one is kept for 30 s at most,
# and `unstale explain` says so. Remove the table from here to keep it longer.
"""
_IGNORE = "# Likewise, and a page is stored even if its render writes to one. Its hits write nothing.\n"
_RECOMPUTE = "# A recorded render misses these keys of the site's own cache, so that their SQL is seen.\n"


class Package(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of packages.toml, whose head says what each field means."""

    name: str
    if_table: str = ""
    if_dependency: str = ""
    no_trigger: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    recompute: tuple[str, ...] = ()
    vary_cookies: tuple[str, ...] = ()
    ignore_headers: tuple[str, ...] = ()
    routes: str = ""


def known_packages() -> list[Package]:
    table = files("unstale.cli").joinpath("packages.toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, list[Package]])["package"]


def first_map(conn: capture.Connection, dependencies: Collection[str] = ()) -> str:
    """The map's text, without `origin`. `dependencies` come from the site's package.json or Gemfile."""
    schemas = sorted({row[1] for row in read(conn, template("install/recordable.sql")) if not row[4]})
    if not schemas:
        raise Problem(f'the database "{conn.info.dbname}" has no tables. Run the site\'s migrations first')
    catalog = Catalog(conn)
    packages = [package for package in known_packages() if _is_present(package, catalog, dependencies)]

    all_pages = _ALL_PAGES
    if cookies := [name for package in packages for name in package.vary_cookies]:
        all_pages += _VARY_COOKIES + _line("vary_cookies", cookies)

    record = _RECORD + _line("tables", (f"{escape(schema)}.*" for schema in schemas))
    record += _NO_TRIGGER + f"no_trigger = [{_table_lines('no_trigger', packages, catalog)}]\n"
    if ignored := _table_lines("ignore", packages, catalog):
        record += _IGNORE + f"ignore = [{ignored}]\n"
    if prefixes := [prefix for package in packages for prefix in package.recompute]:
        record += _RECOMPUTE + _line("recompute", prefixes)

    routes = [package.routes for package in packages if package.routes]
    headers = [name for package in packages for name in package.ignore_headers]
    top = [_IGNORE_HEADERS + _line("ignore_headers", headers)] if headers else []
    return "\n".join([*top, *routes, all_pages, record])


def _is_present(package: Package, catalog: Catalog, dependencies: Collection[str]) -> bool:
    if package.if_table and _names_tables(catalog, package.if_table):
        return True
    if package.if_dependency in dependencies:
        return True
    return not (package.if_table or package.if_dependency)


def _names_tables(catalog: Catalog, entry: str) -> bool:
    """Whether the entry matches any table. False for one that names only columns."""
    return bool(resolve_ignore(catalog, [entry]).tables)


def _table_lines(key: str, packages: Iterable[Package], catalog: Catalog) -> str:
    """What goes between a list's brackets: the packages' entries for that key, if their tables exist."""
    lines = []
    for package in packages:
        if present := [entry for entry in getattr(package, key) if _names_tables(catalog, entry)]:
            lines += [f"  # {package.name}\n", *(f'  "{entry}",\n' for entry in present)]
    return "\n" + "".join(lines) if lines else ""


def _line(key: str, values: Iterable[str]) -> str:
    return f"{key} = {json.dumps(list(dict.fromkeys(values)), ensure_ascii=False)}\n"
